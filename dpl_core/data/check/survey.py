"""Reads every file of one data set, and collects what it finds."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np

from dpl_core.data.formats.bands import drops_bands, shown_samples
from dpl_core.data.formats.decoding import content_digest, read_raster
from dpl_core.data.formats.images import as_rgb, size_of
from dpl_core.data.formats.intensity import SampleRange, Scaling, joint_range, sample_range
from dpl_core.data.formats.labels import FORMATS, find_labels
from dpl_core.data.formats.layouts import list_files, locate
from dpl_core.data.formats.legends import ValueTally, class_indexes, class_pixels, named_values
from dpl_core.data.formats.listing import UNSUPPORTED, Roots, extension, require_inside
from dpl_core.data.formats.masks import Legend, Mask, Palette
from dpl_core.data.formats.predictions import without_predictions
from dpl_core.data.formats.problems import Fault, Faults, FileError
from dpl_core.data.formats.tables import read_table
from dpl_core.data.sets import File, Images, Labels, joint_digest
from dpl_core.errors import InputError
from dpl_core.spec.data import Data

Progress = Callable[[int, int], None]  # Files done, files in all.
Kind = TypeVar("Kind", bound=Labels)
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

THREADS = min(8, os.cpu_count() or 1)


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

    @property
    def sample_range(self) -> SampleRange | None:
        return joint_range(self.ranges)

    def _order(self) -> list[int]:
        return sorted(range(len(self.image_files)), key=lambda index: self.image_files[index].digest)

    def images(self, scaling: Scaling) -> Images:
        files = tuple(self.image_files[index] for index in self._order())
        digest = joint_digest(files)
        return Images(digest, None, scaling.white_level, self.image_folder, files, window=scaling.window)

    def labels(self, kind: type[Kind], scaling: Scaling) -> Kind:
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
    mask: File | None = None
    content: Mask | None = None
    errors: list[tuple[Path, FileError]] = field(default_factory=list)


def survey(
    data: Data,
    classes: tuple[str, ...] | None,
    *,
    binary: bool | None = None,
    roots: Roots = None,
    progress: Progress = lambda done, total: None,
) -> Survey:
    """`classes` is None for unlabelled data. `binary` (255 is the second class) is None to find that out."""
    found, faults = Survey(classes=classes or ()), Faults(data.skip_invalid)
    try:
        pairs, tally = _find_files(found, data, faults, binary, roots)
        _read_all(found, data, pairs, faults, tally, progress)
        if tally:
            found.pixels = class_pixels(tally.pixels, found.legend, len(found.classes))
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


def _find_files(
    found: Survey, data: Data, faults: Faults, binary: bool | None, roots: Roots
) -> tuple[list[tuple[str, str | None]], ValueTally | None]:
    """Returns the (image, label file) names to read and, for labelled data, an empty tally of mask values."""
    places, masks = locate(data, roots), None
    if found.classes and places.labels:
        found.format, masks = find_labels(places.labels, roots)
    listed, masks = list_files(places, masks, roots)
    images = without_predictions(listed)
    if predictions := len(listed.names) - len(images.names):
        found.notes.append(f"{predictions:,} files that `dpl predict` wrote are passed over")
    found.image_folder = images.folder
    if masks is None:
        return [(name, None) for name in images.names], None

    found.mask_folder, label_format = masks.folder, FORMATS[found.format]
    if places.table:
        require_inside(places.table, roots)
    names = named_values(data, read_table(places.table) if places.table else label_format.class_table(masks))
    pairs = dict(label_format.pair(images, masks, faults))
    if binary is None and names is None and len(found.classes) == 2:
        unpaired = [("", file) for file in set(masks.names) - set(pairs.values())]
        binary = _only_black_and_white(found, [*pairs.items(), *unpaired], places.channel)
    indexes = class_indexes(names, found.classes, bool(binary))
    found.legend = Legend(indexes, places.channel, data.unmapped == "ignore", names is not None)
    # Unpaired images are read too, so that one check shows every problem.
    to_read = [(name, pairs.get(name)) for name in images.names if name in pairs or not data.skip_invalid]
    return to_read, ValueTally(found.legend, found.classes, names or {})


def _only_black_and_white(found: Survey, pairs: list[tuple[str, str]], channel: int | None) -> bool:
    """Whether the masks hold 0 and 255 alone, soft edges apart. Unreadable ones are reported later."""
    legend = Legend({"0": 0, "255": 1}, channel)
    for image, file in pairs:
        with suppress(FileError):
            mask = FORMATS[found.format].mask(found.mask_folder / file, found.image_folder / image, legend)
            if mask.values.keys() - legend.indexes.keys():
                return False
    return True


def _read_all(
    found: Survey,
    data: Data,
    pairs: Sequence[tuple[str, str | None]],
    faults: Faults,
    tally: ValueTally | None,
    progress: Progress,
) -> None:
    resized, fewer_bands = 0, []
    for done, sample in enumerate(in_threads(lambda names: _read(found, data, *names), pairs), start=1):
        progress(done, len(pairs))
        image, mask, errors = sample.image, sample.mask, sample.errors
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
            fewer_bands += [image.name] if sample.drops_bands else []
            resized += bool(mask and mask.size != image.size)
    if resized:
        found.notes.append(f"{resized:,} masks differ in size from their images, and are resized to fit")
    if fewer_bands:
        found.notes.append(
            f"{len(fewer_bands):,} images (such as {fewer_bands[0]}) have further bands with data, such as "
            "infrared. Only their grey, or their red, green and blue, is used"
        )


def _read(found: Survey, data: Data, image_name: str, mask_name: str | None) -> _Sample:
    sample, image_path, orientation = _Sample(), found.image_folder / image_name, 1
    try:
        if extension(image_name) in UNSUPPORTED:
            raise FileError(Fault.UNSUPPORTED)
        raster = read_raster(image_path)
        pixels, orientation = as_rgb(shown_samples(raster)), raster.orientation
        sample.image = File(image_name, content_digest(pixels), size_of(pixels))
        sample.sample_range, sample.drops_bands = sample_range(pixels), drops_bands(raster)
    except FileError as error:
        sample.errors.append((image_path, error.with_traceback(None)))
    if mask_name is None:
        return sample

    mask_path, turn = found.mask_folder / mask_name, orientation if data.masks_match == "stored" else None
    try:
        mask = sample.content = FORMATS[found.format].mask(mask_path, image_path, found.legend, turn)
    except FileError as error:
        sample.errors.append((mask_path, error.with_traceback(None)))
        return sample
    counts = np.array(class_pixels(mask.values, found.legend, len(found.classes)), np.uint32)
    sample.mask = File(mask_name, content_digest(mask.labels), size_of(mask.labels), counts.tobytes(), turn)
    if sample.image and sample.image.size != sample.mask.size:
        if data.layout != "gta5":  # Some of GTA5's published masks differ in size from their images.
            sample.errors.append((image_path, _size_error(sample.image, sample.mask)))
    elif sample.image and not data.masks_match and _could_lie_either_way(mask, orientation):
        detail = f"image {orientation}, mask {mask.orientation}"
        sample.errors.append((image_path, FileError(Fault.ORIENTATION, detail)))
    return sample


def _could_lie_either_way(mask: Mask, image_orientation: int) -> bool:
    """Whether the mask, which fits its image as both are shown, would also fit as both are stored."""
    width, height = size_of(mask.labels)
    transposed_alike = (mask.orientation > 4) == (image_orientation > 4)
    return mask.orientation != image_orientation and (transposed_alike or width == height)


def _size_error(image: File, mask: File) -> FileError:
    detail = "image {}x{}, mask {}x{}".format(*image.size, *mask.size)
    turned = (
        "; if EXIF turns the image alone, set 'masks_match: stored'" if image.size == mask.size[::-1] else ""
    )
    return FileError(Fault.SIZES, detail + turned)


def in_threads(work: Callable[[Item], Outcome], items: Sequence[Item]) -> Iterator[Outcome]:
    """Maps `work` over the items in order, a few at a time, so that few decoded masks are in memory."""
    with ThreadPoolExecutor(THREADS) as pool:
        for start in range(0, len(items), 4 * THREADS):
            yield from pool.map(work, items[start : start + 4 * THREADS])
