"""One mask for each class of an image, named `STEM_CLASS.png`. Later classes lie over earlier ones."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from dpl_core.data.formats.listing import Listing
from dpl_core.data.formats.masks import BLACK, WHITE, Drawn, Legend, Mask, read_mask
from dpl_core.data.formats.pairing import Matches, Origin, by_stem, splits, stem_of
from dpl_core.data.formats.problems import Fault, Faults, FileError
from dpl_core.data.formats.shapes import Patch, Shape, Size, paint
from dpl_core.errors import InputError
from dpl_core.limits import IGNORE

_ON_OR_OFF = dict.fromkeys(BLACK, 0) | dict.fromkeys([*WHITE, "1"], 1)


def are_meant(images: Listing, masks: Listing, legend: Legend, classes: int, is_hinted: bool) -> bool:
    """Whether these are masks of one class each, and not ordinary ones whose suffix names a class.

    `is_hinted` says that the data block has a key that only such masks need.
    """
    stems = by_stem(images.names)
    owned = {name: owner for name in masks.names if (owner := _owner(name, stems))}
    values = {name: legend.value_of(_label(name, stem)) for name, stem in owned.items()}
    if "" in values.values() or not any(value in legend.indexes for value in values.values()):
        return False
    if len(set(owned.values())) < len(owned):  # An image has several masks.
        return True
    if not set(values.values()) <= legend.indexes.keys():
        return False

    held: dict[str, str] = {}  # The one value of each mask that is not black.
    for name in values:
        with suppress(FileError):  # It is reported when the masks are read.
            shown = _read(masks.folder / name, legend.channel).values.keys() - BLACK
            if len(shown) > 1:
                return False
            if shown:
                held[name] = shown.pop()
    if is_hinted:
        return True
    if len(set(values.values())) == 1:
        if classes > 2 and set(held.values()) <= WHITE:
            return True
        [label], shown = set(values.values()), {"1" if value in WHITE else value for value in held.values()}
        if len(shown) == 1 and shown != {str(legend.indexes[label])}:
            raise InputError(
                f"the masks are named after '{label}', but their value is that of another class. Set "
                "'background' to read them by their names, or give a 'mapping' of their values."
            )
        return False
    return any(value != str(legend.indexes[values[name]]) for name, value in held.items())


def pair(images: Listing, masks: Listing, faults: Faults) -> Matches:
    stems, files = by_stem(images.names), defaultdict(list)
    for name in masks.names:
        if stem := _owner(name, stems):
            files[stem].append(name)
        else:
            faults.add(masks.folder / name, FileError(Fault.NO_IMAGE))
    origins = {}
    for stem, (name, *twins) in stems.items():
        if twins:
            faults.add(images.folder / name, FileError(Fault.SAME_NAME, ", ".join(twins)))
        else:
            origins[name] = Origin(tuple(files[stem]), stem)
    return Matches(origins)


def read(folder: Path, origin: Origin, size: Size, legend: Legend) -> Mask:
    def depth(name: str) -> tuple[bool, int]:
        index = legend.indexes.get(legend.value_of(_label(name, origin.entry)), IGNORE)
        return index != legend.background or index == IGNORE, index

    shapes, frames = [], set()
    for name in sorted(origin.files, key=depth):
        try:
            mask = _read(folder / name, legend.channel)
            if len(mask.values) > 1 and not mask.values.keys() & BLACK:
                raise FileError(Fault.NOT_BLACK)
        except FileError as error:
            raise FileError(error.fault, ": ".join(filter(None, [name, error.detail]))) from None
        frames.add((mask.stored.shape, mask.orientation))
        if (covered := mask.stored == 1).any():
            shapes.append(Shape(_label(name, origin.entry), Drawn.AREA, [Patch(0, 0, covered)]))
    if len(frames) > 1:
        raise FileError(Fault.SIZES, f"{', '.join(origin.files[:5])} differ from each other")
    [((height, width), orientation)] = frames
    whole = paint(shapes, (width, height), legend)
    if sum(np.count_nonzero(shape.patches[0].covered) for shape in shapes) > sum(whole.values.values()):
        whole.drawn[Drawn.OVERLAP] += 1
    return replace(whole, orientation=orientation)


def _read(path: Path, channel: int | None) -> Mask:
    """Reads black as 0, and as 1 any other value, such as the number of an instance."""
    mask = read_mask(path, Legend(_ON_OR_OFF, channel, is_named=True))
    if others := mask.values.keys() - _ON_OR_OFF.keys():
        return read_mask(path, Legend(_ON_OR_OFF | dict.fromkeys(others, 1), channel, is_named=True))
    return mask


def _owner(mask: str, stems: dict[str, list[str]]) -> str | None:
    """Returns the longest image's stem that the mask's name starts with."""
    return next((stem for stem, _ in splits(stem_of(mask)) if stem in stems), None)


def _label(mask: str, stem: str) -> str:
    return stem_of(mask)[len(stem) + 1 :]
