"""Reads every file of one data set, and collects what it finds."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dpl_core.background import pipelined
from dpl_core.data.check.near_copies import thumbnail
from dpl_core.data.formats import class_masks
from dpl_core.data.formats.bands import Bands, drops_bands
from dpl_core.data.formats.decoding import content_digest, read_raster
from dpl_core.data.formats.images import image_of, read_image, size_of
from dpl_core.data.formats.intensity import SampleRange, Scaling, joint_range, sample_range
from dpl_core.data.formats.labels import FORMATS, find_labels
from dpl_core.data.formats.layouts import Places, in_split, locate
from dpl_core.data.formats.legends import (
    ValueTally,
    background_index,
    class_indexes,
    class_pixels,
    legend_by_name,
    mapped_labels,
    named_values,
)
from dpl_core.data.formats.listing import (
    UNSUPPORTED,
    Listing,
    Roots,
    extension,
    list_all,
    list_pictures,
    passed_over,
    require_inside,
)
from dpl_core.data.formats.masks import Legend, Mask, Palette, read_mask
from dpl_core.data.formats.pairing import Origin
from dpl_core.data.formats.predictions import without_geotiff_twins, without_predictions
from dpl_core.data.formats.problems import Fault, Faults, FileError, size_error
from dpl_core.data.formats.tables import read_table
from dpl_core.data.sets import File, Images, Labels, joint_digest
from dpl_core.errors import InputError
from dpl_core.spec.data import Data

Progress = Callable[[int, int], None]  # Files done, files in all.
Pair = tuple[str, Origin | None]  # An image's name, and where its labels are if they are to be read.


@dataclass
class Survey:
    """What was found in one data set. If it has problems, its other fields may be incomplete."""

    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    classes: tuple[str, ...] = ()
    pixels: list[int] | None = None
    ranges: list[SampleRange] = field(default_factory=list)  # One for each image that is not 8-bit.
    image_folder: Path = Path()
    mask_folder: Path = Path()
    format: str = ""
    legend: Legend = field(default_factory=lambda: Legend({}))
    palettes: Palette = field(default_factory=Palette)
    image_files: list[File] = field(default_factory=list)
    mask_files: list[File] = field(default_factory=list)
    bands: Bands = None
    thumbnails: list[bytes] = field(default_factory=list)  # One for each image, if they were asked for.

    @property
    def sample_range(self) -> SampleRange | None:
        return joint_range(self.ranges)

    def read(self, index: int) -> np.ndarray:
        return read_image(self.image_folder / self.image_files[index].name, self.bands)

    def _order(self) -> list[int]:
        return sorted(range(len(self.image_files)), key=lambda index: self.image_files[index].digest)

    def images(self, scaling: Scaling) -> Images:
        files = tuple(self.image_files[index] for index in self._order())
        digest = joint_digest(files)
        return Images(
            digest,
            None,
            scaling.white_level,
            self.image_folder,
            files,
            window=scaling.window,
            bands=self.bands,
        )

    def labels[Kind: Labels](self, kind: type[Kind], scaling: Scaling) -> Kind:
        files = tuple(self.mask_files[index] for index in self._order())
        return kind(
            joint_digest(files), self.images(scaling), self.legend, self.mask_folder, files, self.format
        )


@dataclass
class _Sample:
    """One image and its mask as they were read. A file that could not be read is left None."""

    image: File | None = None
    sample_range: SampleRange | None = None
    drops_bands: bool = False
    thumbnail: bytes = b""
    mask: File | None = None
    content: Mask | None = None
    errors: list[tuple[Path, FileError]] = field(default_factory=list)


def survey(
    data: Data,
    classes: tuple[str, ...] | None,
    *,
    binary: bool | None = None,
    bands: Bands = None,
    is_partial: bool = False,
    thumbnails: bool = False,
    roots: Roots = None,
    progress: Progress = lambda done, total: None,
) -> Survey:
    """Reads a data block. `classes` is None for unlabelled data.

    `binary` says whether 255 is the second class, or is None to find that out. `bands` applies unless the
    block has its own. `is_partial` says that only some images are labelled, even in YOLO's format.
    """
    found, faults = Survey(classes=classes or (), bands=data.bands or bands), Faults(data.skip_invalid)
    try:
        places = locate(data, roots)
        images, masks = _list_files(found, data, places, roots)
        pairs: list[Pair] = [(name, None) for name in images.names]
        tally = None
        if masks:
            tally = _choose_legend(found, data, places, masks, binary, roots)
            pairs = _pair(found, data, images, masks, faults, is_partial)
        _read_all(found, data, pairs, faults, tally, thumbnails, is_partial, progress)
        if tally:
            found.pixels = class_pixels(tally.pixels, tally.uncovered, found.legend, len(found.classes))
            found.palettes = tally.palettes
            found.problems += tally.problems()
            found.notes += tally.notes()
            if found.mask_files and not found.problems and not any(found.pixels):
                held = "; ".join(list(tally.pixels)[:12])
                raise InputError(f"no pixel has a class: the masks hold {held}. Check 'mapping' or 'table'.")
    except InputError as error:
        found.problems += error.problems
    found.problems[:0], found.skipped = faults.problems(), faults.skipped
    if not found.problems and not found.image_files:
        found.problems.append("no usable images are left; remove 'skip_invalid' to see why")
    return found


def _list_files(found: Survey, data: Data, places: Places, roots: Roots) -> tuple[Listing, Listing | None]:
    """Returns the images and, for labelled data, the label files, whose format it records."""
    listed, masks = list_pictures(places.images, roots), None
    found.notes += filter(None, [passed_over(listed)])
    if found.classes and places.labels:
        found.format, masks = find_labels(places.labels, list_all(places.labels, roots), listed, roots)
        found.mask_folder = masks.folder
    listed, masks = in_split(places, listed, masks, roots)
    images = without_predictions(listed)
    if predictions := len(listed.names) - len(images.names):
        found.notes.append(f"{predictions:,} files that `dpl predict` wrote are passed over")
    found.image_folder = images.folder
    if masks and found.format == "masks":
        masks, renamed = without_geotiff_twins(masks), mapped_labels(data)
        has_values = data.layout or data.table or len(data.mapping or ()) > len(renamed)
        legend, is_hinted = legend_by_name(data, found.classes, {}), bool(renamed or data.background)
        if not has_values and class_masks.are_meant(images, masks, legend, len(found.classes), is_hinted):
            found.format = "class masks"
    return images, masks


def _choose_legend(
    found: Survey, data: Data, places: Places, masks: Listing, binary: bool | None, roots: Roots
) -> ValueTally:
    """Decides which class each value or label has, and returns an empty tally of them."""
    table, is_yolo = {}, found.format == "YOLO"
    if places.table and (is_yolo or found.format == "masks"):
        require_inside(places.table, roots)
        table = read_table(places.table, fewest=1 if is_yolo else 2)
    elif places.table:
        found.notes.append(f"'table' is not used, since {found.format} files name their labels themselves")
    if is_yolo and not (table or data.mapping):
        raise InputError("YOLO's class ids need names; give its data.yaml or classes.txt as 'table'")
    if found.format != "masks":
        found.legend = legend_by_name(data, found.classes, table or FORMATS[found.format].label_names(masks))
        return ValueTally(found.legend, found.classes, {})

    names = named_values(data, table)
    if binary is None and names is None and len(found.classes) == 2:
        binary = _only_black_and_white((masks.folder / name for name in masks.names), places.channel)
    found.legend = Legend(
        class_indexes(names, found.classes, bool(binary)),
        places.channel,
        data.unmapped == "ignore",
        names is not None,
        background_index(data, found.classes),
    )
    return ValueTally(found.legend, found.classes, names or {})


def _only_black_and_white(masks: Iterable[Path], channel: int | None) -> bool:
    """Whether the masks hold 0 and 255 alone, soft edges apart. Unreadable ones are reported later."""
    legend = Legend({"0": 0, "255": 1}, channel)
    for path in masks:
        with suppress(FileError):
            if read_mask(path, legend).values.keys() - legend.indexes.keys():
                return False
    return True


def _pair(
    found: Survey, data: Data, images: Listing, masks: Listing, faults: Faults, is_partial: bool
) -> list[Pair]:
    origins, notes = FORMATS[found.format].pair(images, masks, faults)
    found.notes += notes
    unlabelled = [name for name, origin in origins.items() if not origin.files]
    # YOLO's tools write no file for an image without objects. If none has one, the names are at fault.
    usual = "background" if found.format == "YOLO" and not is_partial else "error"
    is_background = (data.missing_labels or usual) == "background"
    if not is_background or len(unlabelled) == len(origins):
        for name in unlabelled:
            faults.add(images.folder / name, FileError(Fault.NO_MASK))
            del origins[name]
    # Unpaired images are read too, so that one check shows every problem.
    return [(name, origins.get(name)) for name in images.names if name in origins or not data.skip_invalid]


def _read_all(
    found: Survey,
    data: Data,
    pairs: Sequence[Pair],
    faults: Faults,
    tally: ValueTally | None,
    thumbnails: bool,
    is_partial: bool,
    progress: Progress,
) -> None:
    resized, fewer_bands, blank = 0, [], []
    samples = pipelined(lambda pair: _read(found, data, *pair, thumbnails), pairs)
    for done, sample in enumerate(samples, start=1):
        progress(done, len(pairs))
        image, mask, errors = sample.image, sample.mask, sample.errors
        # CVAT lists every frame of a task, so an image without shapes may be one that nobody has labelled.
        is_blank = bool(sample.content and sample.content.uncovered == sample.content.stored.size)
        if is_blank and is_partial:
            continue
        if tally and mask and sample.content and not (errors and data.skip_invalid):
            try:
                tally.add(found.mask_folder / mask.name, sample.content)
            except FileError as error:
                errors.append((found.mask_folder / mask.name, error))
        for path, fault in errors:
            faults.add(path, fault)
        if image and not errors and (mask or tally is None):
            found.image_files.append(image)
            found.mask_files += [mask] if mask else []
            found.ranges += [sample.sample_range] if sample.sample_range else []
            found.thumbnails += [sample.thumbnail] if thumbnails else []
            fewer_bands += [image.name] if sample.drops_bands else []
            blank += [image.name] if is_blank else []
            resized += bool(mask and mask.size != image.size)
    if blank:
        found.notes.append(
            f"{len(blank):,} images (such as {blank[0]}) have no labels, and are all background"
        )
    if resized:
        found.notes.append(f"{resized:,} masks differ in size from their images, and are resized to fit")
    if fewer_bands:
        used = (
            f"Only the bands {list(found.bands)} are used"
            if found.bands
            else "Only their grey, or their red, green and blue, is used; 'bands' chooses others"
        )
        found.notes.append(
            f"{len(fewer_bands):,} images (such as {fewer_bands[0]}) have further bands with data, such as "
            f"infrared. {used}"
        )


def _read(found: Survey, data: Data, image_name: str, origin: Origin | None, thumbnails: bool) -> _Sample:
    sample, image_path, orientation = _Sample(), found.image_folder / image_name, 1
    try:
        if extension(image_name) in UNSUPPORTED:
            raise FileError(Fault.UNSUPPORTED)
        raster = read_raster(image_path, pages_are_bands=bool(found.bands))
        pixels, orientation = image_of(raster, found.bands), raster.orientation
        sample.image = File(image_name, content_digest(pixels), size_of(pixels))
        sample.sample_range, sample.drops_bands = sample_range(pixels), drops_bands(raster, found.bands)
        sample.thumbnail = thumbnail(pixels) if thumbnails else b""
    except FileError as error:
        sample.errors.append((image_path, error.with_traceback(None)))
    # Only a mask's own file can be read without knowing the image's size.
    if origin is not None and (sample.image or (origin.files and found.format == "masks")):
        _read_labels(sample, found, data, image_path, origin, orientation)
    return sample


def _read_labels(
    sample: _Sample, found: Survey, data: Data, image_path: Path, origin: Origin, orientation: int
) -> None:
    label_format, (name, *more) = FORMATS[found.format], origin.files or ("",)
    size = sample.image.size if sample.image else (0, 0)
    turn = orientation if data.masks_match == "stored" else None
    try:
        mask = sample.content = label_format.mask(found.mask_folder, origin, size, found.legend, turn)
    except FileError as error:
        at_fault = image_path if error.fault is Fault.SIZES or more else found.mask_folder / name
        sample.errors.append((at_fault, error.with_traceback(None)))
        return
    counts = np.array(class_pixels(mask.values, mask.uncovered, found.legend, len(found.classes)), np.uint32)
    digest, own_size = content_digest(mask.labels), size_of(mask.labels)
    sample.mask = File(name, digest, own_size, counts.tobytes(), turn, origin.entry, tuple(more))
    if not sample.image:
        return
    is_settled = data.masks_match or label_format.is_shown or mask.uncovered == mask.stored.size
    if size != own_size:
        if data.layout != "gta5":  # Some of GTA5's published masks differ in size from their images.
            sample.errors.append((image_path, size_error(size, own_size)))
    elif not is_settled and _could_lie_either_way(mask, orientation):
        detail = f"image {orientation}, mask {mask.orientation}"
        sample.errors.append((image_path, FileError(Fault.ORIENTATION, detail)))


def _could_lie_either_way(mask: Mask, image_orientation: int) -> bool:
    """Whether the mask, which fits its image as both are shown, would also fit as both are stored."""
    width, height = size_of(mask.labels)
    transposed_alike = (mask.orientation > 4) == (image_orientation > 4)
    return mask.orientation != image_orientation and (transposed_alike or width == height)
