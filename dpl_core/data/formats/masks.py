"""Reads a mask file as class indexes.

A mask's *values* are spelt as users write them in a mapping: `7` or `128,64,128`. One file can have
two readings (a palette has indexes and colours), and the legend decides between them.
"""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from dpl_core.data.formats.decoding import read_raster
from dpl_core.data.formats.problems import Fault, FileError
from dpl_core.data.formats.raster import Raster, upright
from dpl_core.limits import IGNORE, MAX_MASK_VALUES

BLACK, WHITE = {"0", "0,0,0"}, {"255", "255,255,255"}
FLAT = 8  # Greys that differ by at most this much are one grey, as compression leaves it.


def plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def loose(name: str) -> str:
    return plain(re.sub(r"_|(?<=\w)-", " ", name))


def unnamed(class_id: str) -> str:
    """Returns the label of an id that no table names."""
    return f"class {class_id}"


class Drawn(Enum):
    """What a mask was drawn from, as far as the check has something to say about it."""

    AREA = auto()
    BOX = auto()  # A box that was drawn as a shape, and is filled.
    BOUNDS = auto()  # The box around an object that has no outline.
    LINE = auto()  # A line or points, which have no area.
    NOTHING = auto()  # A shape that holds no pixel's centre.
    OVERLAP = auto()  # Masks of two classes that have pixels in common.


@dataclass(frozen=True)
class Legend:
    """How one data set's masks are read."""

    indexes: dict[str, int]  # Value to class index, or to IGNORE.
    channel: int | None = None
    ignore_unmapped: bool = False
    is_named: bool = False  # Whether a mapping or table gave the indexes.
    background: int | None = None  # The class of pixels that no shape covers, if the job has one.
    by_name: bool = False  # Whether the values are the names of labels, as `value_of` spells them.
    labels: dict[str, str] = field(default_factory=dict)  # The label of each id, in files that have ids.

    def value_of(self, label: str) -> str:
        """Spells a label as `indexes` does. Underscores and hyphens count only if they tell two apart."""
        exact = plain(label)
        return loose(exact) if exact not in self.indexes and loose(exact) in self.indexes else exact

    @property
    def is_binary(self) -> bool:
        """Whether 255 is the second of two classes, though no mapping or table says so."""
        return not self.is_named and self.indexes.get("255") == 1

    @cached_property
    def is_black_and_white(self) -> bool:
        """Whether no grey between black and white has a meaning. 1 is only another way to write white."""
        values = self.indexes.keys()
        return bool(values & BLACK and values & WHITE) and values <= {*BLACK, *WHITE, "1"}

    @cached_property
    def has_colours(self) -> bool:
        return any("," in value for value in self.indexes)

    def best(self, *readings: list[str]) -> list[str]:
        """Returns the reading in which most values are known. The first wins a tie."""
        return max(readings, key=lambda values: sum(value in self.indexes for value in values))


@dataclass
class Palette:
    """The colours of one mask's palette, or of all a data set's, where masks are read by their indexes."""

    colours: dict[str, str] = field(default_factory=dict)  # Index to colour, where pixels have the index.
    # Colour to index, for the colours listed once: palettes pad with black, and GTA5's repeats that of cars.
    listed: dict[str, str] = field(default_factory=dict)
    used: dict[str, str] = field(default_factory=dict)  # The part of `listed` that pixels have.

    def moved_colour(self, other: "Palette", legend: Legend) -> str | None:
        """Describes a colour that pixels have, and that the other palettes give to another class."""
        for here, there in ((self.used, other.listed), (self.listed, other.used)):
            for colour in sorted(here.keys() & there.keys()):
                if legend.indexes.get(here[colour], IGNORE) != legend.indexes.get(there[colour], IGNORE):
                    return f"{colour} is {here[colour]} here and {there[colour]} there"
        return None

    def add(self, new: "Palette", legend: Legend) -> None:
        if moved := new.moved_colour(self, legend):
            raise FileError(Fault.PALETTES, moved)
        # A palette made for one file lists only that file's colours, so they need not meet any other's.
        for index, colour in new.colours.items():
            earlier = self.colours.get(index, colour)
            if earlier != colour and legend.indexes.get(index, IGNORE) != IGNORE:
                raise FileError(Fault.PALETTES, f"{index} is {colour} here and {earlier} there")
        self.colours |= new.colours
        self.used |= new.used
        if len(self.listed) < MAX_MASK_VALUES:
            self.listed |= new.listed


@dataclass(frozen=True)
class Mask:
    stored: np.ndarray  # [H, W] uint8: class indexes and IGNORE, before the EXIF orientation is applied.
    values: dict[str, int]  # Pixels per value, without those that hold no data.
    palette: Palette = field(default_factory=Palette)
    orientation: int = 1
    is_cut: bool = False  # Whether soft edges were cut at half.
    nodata_class: str | None = None  # The declared nodata value, if pixels have it and it is read as a class.
    uncovered: int = 0  # The number of pixels that no shape covers, which are not among `values`.
    drawn: Counter[Drawn] = field(default_factory=Counter)

    @cached_property
    def labels(self) -> np.ndarray:
        return upright(self.stored, self.orientation)


def read_mask(path: Path, legend: Legend) -> Mask:
    raster = read_raster(path)
    nodata_class = _nodata_with_class(raster, legend)
    missing = raster.is_nodata().all(2) if raster.nodata is not None and nodata_class is None else None
    if raster.valid is not None:
        missing = ~raster.valid if missing is None else missing | ~raster.valid
    pixels = _one_plane_or_colours(raster, legend)
    palette = raster.palette if legend.channel is None else None

    greys = _soft_greys(pixels, palette, bool(raster.lossy)) if legend.is_black_and_white else None
    # Compression also hides a third value, such as 1 beside 0 and 255, so only the user can rule that out.
    if raster.lossy and (greys is None or not legend.is_named):
        raise FileError(Fault.LOSSY, raster.lossy)
    if greys is not None:
        pixels, palette = np.uint8(255) * (greys >= 128), None

    codes = _packed(pixels if missing is None else pixels[~missing][None])
    distinct, positions, counts = _distinct(codes)
    if palette is not None:
        values = _palette_values(distinct, palette, legend)
    elif pixels.ndim == 3:
        values = [_spelt((code >> 32, code >> 16 & 0xFFFF, code & 0xFFFF)) for code in distinct]
    else:
        mode = "1" if raster.highest == 1 else "RGB" if raster.is_rgb else "L"
        values = _grey_values(distinct, mode, legend)

    labels = np.array([legend.indexes.get(value, IGNORE) for value in values], np.uint8)[positions]
    if missing is not None:
        known, labels = labels[0], np.full(missing.shape, IGNORE, np.uint8)
        labels[~missing] = known
    totals: dict[str, int] = {}
    for value, count in zip(values, counts, strict=True):
        totals[value] = totals.get(value, 0) + count
    by_index = values == list(map(str, distinct))
    return Mask(
        labels,
        totals,
        _described(palette, distinct) if palette is not None and by_index else Palette(),
        raster.orientation,
        greys is not None,
        nodata_class if nodata_class in totals else None,
    )


def _nodata_with_class(raster: Raster, legend: Legend) -> str | None:
    """Returns the nodata value if it has a class: GIS tools declare 0 as nodata even for background."""
    if raster.nodata is None or not raster.nodata.is_integer():
        return None
    number = int(raster.nodata)
    colour = [number] * 3
    if raster.palette is not None and 0 <= number < len(raster.palette):
        colour = raster.palette[number].tolist()
    spellings = (str(number), _spelt(colour))
    return next((value for value in spellings if legend.indexes.get(value, IGNORE) != IGNORE), None)


def _one_plane_or_colours(raster: Raster, legend: Legend) -> np.ndarray:
    """Gives [H, W] values or palette indexes, or [H, W, 3] colours."""
    bands = raster.bands
    # In a 16-bit or wider mask the tag cannot be meant: ids would count down from 65535.
    if raster.white_is_zero == "unknown" and raster.highest <= 255:
        raise FileError(Fault.WHITE_IS_ZERO)
    if raster.white_is_zero == "picture":
        bands = raster.highest - bands
    if legend.channel is not None:
        return _channel(bands, raster, legend.channel)

    if _is_one_hot(raster, legend):
        raise FileError(Fault.ONE_HOT)
    bands = bands[..., :3] if raster.is_rgb else bands
    if bands.shape[2] == 1 or np.array_equal(
        bands[..., :-1], bands[..., 1:], equal_nan=bands.dtype.kind == "f"
    ):
        bands = bands[..., 0]
    elif bands.shape[2] != 3:
        raise FileError(Fault.ONE_HOT, f"{bands.shape[2]} bands")
    if raster.alpha is not None and (transparent := raster.alpha == 0).any():
        codes = _packed(bands)
        if np.isin(np.unique(codes[transparent]), codes[~transparent]).any():
            raise FileError(Fault.ALPHA)
        if legend.is_black_and_white and bands.ndim == 2 and len(np.unique(raster.alpha)) > 4:
            return np.rint(bands * (raster.alpha / raster.alpha.max())).astype(bands.dtype)  # A soft brush.
    return bands


def _is_one_hot(raster: Raster, legend: Legend) -> bool:
    """Whether each class has its own band. Alpha counts, since libraries tag a second or fourth band so."""
    planes = [*np.moveaxis(raster.bands, 2, 0), *([] if raster.alpha is None else [raster.alpha])]
    if len(planes) == 1 or legend.has_colours or any(plane.max() > 1 for plane in planes):
        return False
    return bool(np.sum(planes, axis=0).max() == 1)


def _channel(bands: np.ndarray, raster: Raster, channel: int) -> np.ndarray:
    if channel == 3 and raster.alpha is not None:
        return raster.alpha
    if raster.palette is not None:
        bands = raster.palette[bands[..., 0]]
    if bands.shape[2] == 1 and channel < 3:  # Grey stands for all three colours.
        return bands[..., 0]
    if channel >= bands.shape[2]:
        raise FileError(Fault.NO_CHANNEL, "it has no alpha" if channel == 3 else "it has two bands")
    return bands[..., channel]


def _soft_greys(pixels: np.ndarray, palette: np.ndarray | None, is_lossy: bool) -> np.ndarray | None:
    """Gives the greys of a black-and-white mask whose edges are blurred, and None for any other mask.

    Blur leaves many greys, all on slopes. A third class is one grey, or fills a flat region.
    """
    shown = pixels if palette is None else palette[pixels]
    if shown.dtype != np.uint8:
        if not np.array_equal(shown, shown.clip(0, 255).round()):
            return None
        shown = shown.astype(np.uint8)
    if shown.ndim == 3 and np.ptp(shown, axis=2).max() > FLAT:
        return None
    greys = np.ascontiguousarray(shown[..., 1] if shown.ndim == 3 else shown)
    histogram = np.array(Image.fromarray(greys).histogram())
    if is_lossy:
        is_blurred = histogram[128:].any() or not histogram[1:].any()
    else:
        is_blurred = np.count_nonzero(histogram[1:255]) >= 3 and histogram[32:224].any()
    if not is_blurred or 2 * histogram[32:224].sum() > greys.size:
        return None
    is_flat = cv2.morphologyEx(greys, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)) <= FLAT
    return None if (is_flat & (greys >= 24) & (greys < 232)).any() else greys


def _described(palette: np.ndarray, used: list[int]) -> Palette:
    if all((palette[index] == index).all() for index in used):  # A grey mask, as GIF and BMP store one.
        return Palette()
    colours, indexes, counts = np.unique(palette, axis=0, return_index=True, return_counts=True)
    once = zip(colours[counts == 1].tolist(), indexes[counts == 1].tolist(), strict=True)
    listed = {_spelt(colour): str(index) for colour, index in once}
    shown = {str(index): _spelt(palette[index]) for index in used}
    return Palette(shown, listed, {colour: index for index, colour in shown.items() if colour in listed})


def _packed(pixels: np.ndarray) -> np.ndarray:
    """Packs each pixel's value or colour into one integer."""
    if pixels.dtype.kind == "f":
        if not (np.isfinite(pixels).all() and (pixels == np.rint(pixels)).all()):
            raise FileError(Fault.FRACTIONS)
        pixels = pixels.astype(np.int64)
    if pixels.ndim == 3:
        red, green, blue = (pixels[..., channel].astype(np.int64) for channel in range(3))
        return red << 32 | green << 16 | blue
    return pixels


def _distinct(codes: np.ndarray) -> tuple[list[int], np.ndarray, list[int]]:
    """Returns the distinct codes, each pixel's position among them, and their counts."""
    if codes.dtype == np.uint8 and codes.size:  # Counting is many times faster than sorting.
        histogram = np.array(Image.fromarray(codes).histogram())
        distinct = np.flatnonzero(histogram)
        positions = (np.cumsum(histogram > 0) - 1).astype(np.uint8)[codes]
        return distinct.tolist(), positions, histogram[distinct].tolist()
    distinct, counts = np.unique(codes, return_counts=True)
    if len(distinct) > MAX_MASK_VALUES:
        raise FileError(Fault.MANY_VALUES)
    return distinct.tolist(), np.searchsorted(distinct, codes), counts.tolist()


def _grey_values(greys: list[int], mode: str, legend: Legend) -> list[str]:
    numbers = list(map(str, greys))
    if mode == "1":  # White is 1 or 255, whichever the legend gives a class.
        as_bytes = [grey * 255 for grey in greys]
        return legend.best(numbers, list(map(str, as_bytes)), [_spelt([grey] * 3) for grey in as_bytes])
    colours = [_spelt([grey] * 3) for grey in greys]
    if not legend.has_colours:
        return numbers
    return legend.best(colours, numbers) if mode == "RGB" else legend.best(numbers, colours)


def _palette_values(used: list[int], colours: np.ndarray, legend: Legend) -> list[str]:
    indexes = list(map(str, used))
    is_grey = bool((colours[:, :1] == colours).all())
    if not is_grey:
        return [_spelt(colours[index]) for index in used] if legend.has_colours else indexes
    # A grey palette is either a grey mask that an optimiser or GIF has renumbered, or a ramp that
    # makes small indexes visible. Only a ramp rises through greys that mean nothing to the legend.
    greys = colours[: max(used, default=0) + 1, 0].astype(int)
    shown = _grey_values(greys[used].tolist(), "L", legend)
    between = [grey for grey in colours[:, 0].tolist() if 0 < grey < 255]
    meaningless = not any(value in legend.indexes for value in _grey_values(between, "L", legend))
    is_ramp = bool(between) and meaningless and bool((np.diff(greys) > 0).all())
    if not is_ramp or shown == indexes or not all(index in legend.indexes for index in indexes):
        return shown
    if legend.ignore_unmapped:
        raise FileError(Fault.PALETTE)
    return indexes


def _spelt(colour: np.ndarray | list[int] | tuple[int, ...]) -> str:
    return ",".join(str(int(part)) for part in colour)
