"""What can be wrong with a file, and how faults are grouped for the user."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from dpl_core.limits import MAX_MASK_VALUES, MAX_PIXELS

EXAMPLES = 5


class Fault(Enum):
    """What is wrong, the remedy, and whether `skip_invalid` may leave the file out."""

    UNREADABLE = "cannot be read", "Replace or remove them", True
    UNSUPPORTED = "in an unsupported format", "Convert them to PNG, JPEG, TIFF, BMP, PPM, GIF or WebP", True
    TOO_LARGE = f"larger than {MAX_PIXELS:,} pixels", "Cut them into tiles", True
    FRAMES = "with several frames or pages", "Save each frame as its own file", True
    BANDS = "with two bands, or more than three", "Choose one or three, as in 'bands: [2, 1, 0]'", False
    NO_BAND = (
        "without a band that 'bands' asks for",
        "Bands count from 0. A block of target images that has no 'bands' takes the target's",
        False,
    )
    SHAPE = "with a shape that cannot be drawn", "Correct it in the annotation tool, and export again", True
    SEVERAL_ENTRIES = (
        "with the name of several annotated images, or of one that another image has too",
        "Keep one entry for each image, and the folders that the annotations name",
        False,
    )
    NOT_BLACK = (
        "for one class, but with no black",
        "Save each class's mask with 0 wherever the class is not",
        False,
    )
    NO_MASK = (
        "with no mask",
        "Add masks or annotations of the same name, remove the images, or set 'missing_labels: background' "
        "if they show no object",
        True,
    )
    NO_IMAGE = "with no image to match", "Add images of the same name, or remove the masks", True
    SIZES = "whose mask has another size", "Export images and masks at the same size", True
    SEVERAL_MASKS = "with several masks", "Choose with a glob, such as 'labels/*_mask.png'", False
    SAME_NAME = "with the name of another image", "Rename them, or choose with a glob ('*.jpg')", False
    LOSSY = (
        "saved with lossy compression, which blurs class values",
        "Export the masks again as PNG. If they are black and white, name the two classes, "
        "as in 'mapping: {0: background, 255: object}', and they are cut at half",
        False,
    )
    ONE_HOT = (
        "with a band for each class (one-hot), or other bands that are no colours",
        "Save one band of class ids, which is the argmax of one-hot bands, or choose a band with 'channel'",
        False,
    )
    WHITE_IS_ZERO = (
        "tagged white-is-zero, so that the stored values and the shown ones give opposite classes",
        "Save the masks as PNG",
        False,
    )
    ORIENTATION = (
        "whose mask could lie either way, since image and mask differ in EXIF orientation",
        "Set 'masks_match: shown' if the masks fit the images as a viewer shows them, "
        "or 'masks_match: stored' if they were drawn on the stored pixels",
        False,
    )
    FRACTIONS = "with values that are not whole numbers", "Export class ids, not probabilities", False
    MANY_VALUES = f"with over {MAX_MASK_VALUES:,} values", "Check that 'labels' names the masks", False
    NO_CHANNEL = "without the channel asked for", "Correct or remove 'channel'", False
    ALPHA = (
        "where transparency alone tells regions apart",
        "Set 'channel: 3' to read the alpha channel, or save the masks without it",
        False,
    )
    PALETTE = (
        "whose grey palette could mean its greys or its indexes",
        "Save them as plain 8-bit grey, or give 'mapping' by colour (\"128,128,128\": road)",
        False,
    )
    PALETTES = (
        "whose palette disagrees with that of other masks",
        "Give 'mapping' by colour (\"128,0,0\": road), or a 'table' of colours",
        False,
    )

    def __init__(self, complaint: str, remedy: str, skippable: bool) -> None:
        self.complaint, self.remedy, self.skippable = complaint, remedy, skippable


class FileError(Exception):
    def __init__(self, fault: Fault, detail: str = "") -> None:
        super().__init__(fault, detail)
        self.fault, self.detail = fault, detail

    def example(self, path: Path) -> str:
        return f"{path} ({self.detail})" if self.detail else str(path)

    def explain(self, path: Path) -> str:
        return grouped(self.fault, 1, [self.example(path)])


def size_error(image: tuple[int, int], mask: tuple[int, int]) -> FileError:
    detail = "image {}x{}, mask {}x{}".format(*image, *mask)
    turned = "; if EXIF turns the image alone, set 'masks_match: stored'" * (image == mask[::-1])
    return FileError(Fault.SIZES, detail + turned)


def grouped(fault: Fault, count: int, examples: list[str]) -> str:
    lines = [f"{count:,} file{'s' * (count > 1)} {fault.complaint}. {fault.remedy}.", *examples]
    if count > len(examples):
        lines.append(f"and {count - len(examples):,} more")
    return "\n  ".join(lines)


@dataclass
class Faults:
    """One data set's faulty files: a count and a few examples for each kind of fault."""

    skip_invalid: bool = False
    skipped: list[str] = field(default_factory=list)
    counts: Counter[Fault] = field(default_factory=Counter)
    examples: dict[Fault, list[str]] = field(default_factory=dict)

    def add(self, path: Path, error: FileError) -> None:
        if self.skip_invalid and error.fault.skippable:
            self.skipped.append(f"{error.example(path)}: {error.fault.complaint}")
            return
        self.counts[error.fault] += 1
        if self.counts[error.fault] <= EXAMPLES:
            self.examples.setdefault(error.fault, []).append(error.example(path))

    def problems(self) -> list[str]:
        problems = [grouped(fault, count, self.examples[fault]) for fault, count in self.counts.items()]
        skippable = "\n  To go on without them, set 'skip_invalid: true'."
        return [text + skippable * fault.skippable for fault, text in zip(self.counts, problems, strict=True)]
