"""Reading every file of one data set."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from dpl_core.data.formats.bands import drops_bands, shown_samples
from dpl_core.data.formats.decoding import content_digest, read_raster
from dpl_core.data.formats.images import as_rgb, size_of
from dpl_core.data.formats.intensity import SampleRange, Scaling, joint_range, sample_range
from dpl_core.data.formats.layouts import list_files, locate
from dpl_core.data.formats.legends import (
    Palettes,
    ValueTally,
    class_indexes,
    named_values,
    only_black_and_white,
)
from dpl_core.data.formats.listing import UNSUPPORTED, Listing, Roots, extension, require_inside
from dpl_core.data.formats.masks import Legend, Mask, read_mask
from dpl_core.data.formats.pairing import pair
from dpl_core.data.formats.predictions import without_predictions
from dpl_core.data.formats.problems import Fault, Faults, FileError
from dpl_core.data.formats.tables import read_table
from dpl_core.data.sets import File, Images, Labels, joint_digest
from dpl_core.errors import InputError
from dpl_core.limits import IGNORE
from dpl_core.spec.job import Data

Progress = Callable[[int, int], None]  # Files done, files in all.
Kind = TypeVar("Kind", bound=Labels)
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

THREADS = min(8, os.cpu_count() or 1)


@dataclass
class Survey:
    """What was found in one data set. With problems, it is good for reporting them and nothing else."""

    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    classes: int = 0
    pixels: list[int] | None = None
    binary: bool = False
    ranges: list[SampleRange] = field(default_factory=list)  # Of the images that are not 8-bit.
    image_folder: Path = Path()
    mask_folder: Path = Path()
    legend: Legend = field(default_factory=lambda: Legend({}))
    palettes: Palettes = field(default_factory=Palettes)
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
        return kind(joint_digest(files), self.images(scaling), self.legend, self.mask_folder, files)


@dataclass(frozen=True)
class _Reading:
    image: File | None
    sample_range: SampleRange | None
    mask: File | None
    content: Mask | None
    errors: list[tuple[Path, FileError]]
    orientation: int  # The image's EXIF orientation.
    drops_bands: bool


def survey(
    data: Data,
    classes: tuple[str, ...] | None,
    *,
    binary: bool | None = None,
    roots: Roots = None,
    progress: Progress = lambda done, total: None,
) -> Survey:
    """`classes` is None for unlabelled data. `binary` (255 is the second class) is None to find that out."""
    found, faults = Survey(classes=len(classes or ())), Faults(data.skip_invalid)
    try:
        places = locate(data, roots)
        images, masks = list_files(places, roots, labelled=classes is not None)
        listed, images = len(images.names), without_predictions(images)
        if len(images.names) < listed:
            found.notes.append(
                f"{listed - len(images.names):,} files that `dpl predict` wrote are passed over"
            )
        found.image_folder = images.folder
        if classes is None or masks is None:
            unpaired = [(name, None) for name in images.names]
            _read_all(found, unpaired, faults, None, progress, data)
        else:
            if places.table:
                require_inside(places.table, roots)
            names = named_values(data, read_table(places.table) if places.table else {})
            if binary is None:
                paths = (masks.folder / name for name in masks.names)
                binary = names is None and len(classes) == 2 and only_black_and_white(paths, places.channel)
            found.binary, found.mask_folder = binary, masks.folder
            indexes = class_indexes(names, classes, binary)
            found.legend = Legend(indexes, places.channel, data.unmapped == "ignore", names is not None)
            tally = ValueTally(found.legend)
            pairs = _pairs_and_leftovers(images, masks, faults)
            _read_all(found, pairs, faults, tally, progress, data)
            _add_tally(found, tally, classes, names)
    except InputError as error:
        found.problems += error.problems
    found.problems[:0], found.skipped = faults.problems(), faults.skipped
    if not found.problems and not found.image_files:
        found.problems.append("no usable images are left; remove 'skip_invalid' to see why")
    return found


def _pairs_and_leftovers(images: Listing, masks: Listing, faults: Faults) -> list[tuple[str, str | None]]:
    """Unpaired images are read too, so that one check shows every problem."""
    pairs = dict(pair(images, masks, faults))
    return [(name, pairs.get(name)) for name in images.names if name in pairs or not faults.skip_invalid]


def _add_tally(
    found: Survey, tally: ValueTally, classes: tuple[str, ...], names: dict[str, str] | None
) -> None:
    found.pixels = tally.class_pixels(len(classes))
    found.problems += tally.problems(classes, names)
    found.notes += tally.notes(classes)
    found.palettes = tally.palettes
    if found.legend.ignore_unmapped and (unknown := tally.unknown()):
        share = 1 - sum(tally.pixels[value] for value in tally.pixels.keys() - unknown) / tally.pixels.total()
        listed = "; ".join(unknown[:12]) + "; ..." * (len(unknown) > 12)
        found.notes.append(f"{share:.1%} of the pixels get no class and are ignored (values {listed})")
    if found.mask_files and not found.problems and not any(found.pixels):
        held = "; ".join(list(tally.pixels)[:12])
        found.problems.append(f"no pixel has a class: the masks hold {held}. Check 'mapping' or 'table'.")


def _read_all(
    found: Survey,
    pairs: Sequence[tuple[str, str | None]],
    faults: Faults,
    tally: ValueTally | None,
    progress: Progress,
    data: Data,
) -> None:
    resized, same_size, fewer_bands = 0, data.layout != "gta5", []
    readings = in_threads(lambda names: _read(found, *names, as_stored=data.masks_match == "stored"), pairs)
    for done, reading in enumerate(readings, start=1):
        progress(done, len(pairs))
        image, mask, errors = reading.image, reading.mask, reading.errors
        if image and mask and image.size != mask.size:
            resized += 1
            if same_size:
                errors.append((found.image_folder / image.name, _size_error(image, mask)))
        elif image and reading.content and not data.masks_match and _could_lie_either_way(reading):
            detail = f"image {reading.orientation}, mask {reading.content.orientation}"
            errors.append((found.image_folder / image.name, FileError(Fault.ORIENTATION, detail)))
        if tally and mask and reading.content and not (errors and faults.skip_invalid):
            try:
                tally.add(found.mask_folder / mask.name, reading.content)
            except FileError as error:
                errors.append((found.mask_folder / mask.name, error))
        for path, fault in errors:
            faults.add(path, fault)
        if image and not errors and (mask or tally is None):
            found.image_files.append(image)
            found.mask_files += [mask] if mask else []
            fewer_bands += [image.name] * reading.drops_bands
            if mask and data.masks_match == "stored":
                found.legend.orientations[found.mask_folder / mask.name] = reading.orientation
            found.ranges += [reading.sample_range] if reading.sample_range else []
    if resized and not same_size:
        found.notes.append(f"{resized:,} masks differ in size from their images, and are resized to fit")
    if fewer_bands:
        found.notes.append(
            f"{len(fewer_bands):,} images (such as {fewer_bands[0]}) have further bands with data, such as "
            "infrared. Only their grey, or their red, green and blue, is used"
        )


def _could_lie_either_way(reading: _Reading) -> bool:
    """Whether the mask, which fits its image as both are shown, would also fit as both are stored."""
    assert reading.mask
    assert reading.content
    own, (width, height) = reading.content.orientation, reading.mask.size
    transposed_alike = (own > 4) == (reading.orientation > 4)
    return own != reading.orientation and (transposed_alike or width == height)


def _read(found: Survey, image_name: str, mask_name: str | None, *, as_stored: bool) -> _Reading:
    image = samples = mask = content = None
    errors, orientation, fewer_bands = [], 1, False
    try:
        if extension(image_name) in UNSUPPORTED:
            raise FileError(Fault.UNSUPPORTED)
        raster = read_raster(found.image_folder / image_name)
        pixels, orientation, fewer_bands = (
            as_rgb(shown_samples(raster)),
            raster.orientation,
            drops_bands(raster),
        )
        image = File(image_name, content_digest(pixels), size_of(pixels))
        samples = sample_range(pixels)
    except FileError as error:
        errors.append((found.image_folder / image_name, error.with_traceback(None)))
    if mask_name:
        try:
            path = found.mask_folder / mask_name
            legend = replace(found.legend, orientations={path: orientation}) if as_stored else found.legend
            content = read_mask(path, legend)
            mask = File(
                mask_name, content_digest(content.labels), size_of(content.labels), _counts(found, content)
            )
        except FileError as error:
            errors.append((found.mask_folder / mask_name, error.with_traceback(None)))
    return _Reading(image, samples, mask, content, errors, orientation, fewer_bands)


def _counts(found: Survey, mask: Mask) -> bytes:
    counts = np.zeros(IGNORE + 1, np.uint32)
    for value, count in mask.values.items():
        counts[found.legend.indexes.get(value, IGNORE)] += count
    return counts[: found.classes].tobytes()


def _size_error(image: File, mask: File) -> FileError:
    detail = "image {}x{}, mask {}x{}".format(*image.size, *mask.size)
    turned = (
        "; if EXIF turns the image alone, set 'masks_match: stored'" if image.size == mask.size[::-1] else ""
    )
    return FileError(Fault.SIZES, detail + turned)


def in_threads(work: Callable[[Item], Outcome], items: Sequence[Item]) -> Iterator[Outcome]:
    """In order, and a few at a time: `map` alone would hold every decoded mask."""
    with ThreadPoolExecutor(THREADS) as pool:
        for start in range(0, len(items), 4 * THREADS):
            yield from pool.map(work, items[start : start + 4 * THREADS])
