"""The formats that labels can have. A new format is a module of functions, and a line in `FORMATS`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from dpl_core.data.formats.listing import Listing, Roots, list_pictures
from dpl_core.data.formats.masks import Legend, Mask, read_mask
from dpl_core.data.formats.pairing import pair
from dpl_core.data.formats.problems import Faults


@dataclass(frozen=True)
class LabelFormat:
    # Lists the label files at a data block's `labels`, or returns None if they have another format.
    find: Callable[[Path, Roots], Listing | None]
    # Gives (image, label file) names. Images may share a file. What cannot be paired goes to the faults.
    pair: Callable[[Listing, Listing, Faults], list[tuple[str, str]]]
    # Reads an image's mask, given the paths of its label file and of the image. It may raise `FileError`.
    read: Callable[[Path, Path, Legend], Mask]
    # Gives the class name of each mask value, if the label files say that themselves.
    class_table: Callable[[Listing], dict[str, str]] = lambda files: {}
    # Lists all the files that `read` opens for a label file, so that a change in any of them is noticed.
    files: Callable[[Path], list[Path]] = lambda file: [file]

    def mask(self, file: Path, image: Path, legend: Legend, orientation: int | None = None) -> Mask:
        """Reads a mask. An EXIF `orientation`, if given, replaces the mask's own."""
        mask = self.read(file, image, legend)
        return replace(mask, orientation=orientation) if orientation else mask


# Formats are tried in this order. Mask files come last, since they take any path and explain a wrong one.
FORMATS = {
    "masks": LabelFormat(list_pictures, pair, lambda file, image, legend: read_mask(file, legend)),
}


def find_labels(path: Path, roots: Roots) -> tuple[str, Listing]:
    """Returns the name of the format that the labels at `path` have, and their files."""
    return next((name, files) for name, each in FORMATS.items() if (files := each.find(path, roots)))
