"""From a mask file to class indexes.

A mask's *values* are spelt as users write them in a mapping: `7` or `128,64,128`. One file can have
two readings (a palette has indexes and colours), and the legend decides between them.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from dpl_core.data.decoding import opened, samples
from dpl_core.data.problems import Fault, FileError
from dpl_core.limits import IGNORE, MAX_MASK_VALUES


@dataclass(frozen=True)
class Legend:
    """How one data set's masks are read."""

    indexes: dict[str, int]  # Value to class index, or to IGNORE.
    channel: int | None = None
    ignore_unmapped: bool = False

    @cached_property
    def has_colours(self) -> bool:
        return any("," in value for value in self.indexes)

    def best(self, *readings: list[str]) -> list[str]:
        """The reading of which most values are known; the first, on a tie."""
        return max(readings, key=lambda values: sum(value in self.indexes for value in values))


@dataclass(frozen=True)
class Mask:
    labels: np.ndarray  # [H, W] uint8: class indexes, and IGNORE.
    values: dict[str, int]  # Pixels per value.
    palette: dict[str, str]  # Colour to index, where a palette was read by its indexes.


def read_mask(path: Path, legend: Legend) -> Mask:
    with opened(path) as file:
        _refuse_lossy(file, path)
        pixels = samples(file, path)
        mode, palette = file.mode, file.getpalette() if file.mode in ("P", "PA") else None
    colours = np.array(palette or [], np.uint8).reshape(-1, 3)
    if palette:
        pixels = np.atleast_3d(pixels)[..., 0]
        colours = np.pad(colours, ((0, max(0, int(pixels.max()) + 1 - len(colours))), (0, 0)))
    if legend.channel is not None:
        pixels, palette = _channel(colours[pixels] if palette else pixels, legend.channel), None
    pixels = _without_alpha(pixels) if mode != "CMYK" else _cmyk_to_rgb(pixels)
    if pixels.ndim == 3 and (pixels[..., :1] == pixels[..., 1:]).all():
        pixels = pixels[..., 0]

    distinct, positions, counts = _distinct(_packed(pixels))
    if palette:
        values = _palette_values(distinct, colours, legend)
    elif pixels.ndim == 3:
        values = [_spelt((code >> 32, code >> 16 & 0xFFFF, code & 0xFFFF)) for code in distinct]
    else:
        values = _grey_values(distinct, mode, legend)

    indexes = np.array([legend.indexes.get(value, IGNORE) for value in values], np.uint8)
    totals: dict[str, int] = {}
    for value, count in zip(values, counts, strict=True):
        totals[value] = totals.get(value, 0) + count
    by_index = bool(palette) and values == list(map(str, distinct))
    return Mask(indexes[positions], totals, _telling_colours(distinct, colours) if by_index else {})


def _telling_colours(used: list[int], colours: np.ndarray) -> dict[str, str]:
    """Those that the palette has once: palettes pad with black, and GTA5's repeats the colour of cars."""
    once = [index for index in used if (colours == colours[index]).all(1).sum() == 1]
    return {_spelt(colours[index]): str(index) for index in once}


def _refuse_lossy(file: Image.Image, path: Path) -> None:
    if file.format in ("JPEG", "MPO") or "jpeg" in str(file.info.get("compression")):
        raise FileError(Fault.LOSSY, "JPEG")
    if file.format == "WEBP":
        content = path.read_bytes()
        position = 12  # RIFF chunks follow the header: a name, a length, and data padded to even.
        while position < len(content) and content[position : position + 3] + b"L" != b"VP8L":
            length = int.from_bytes(content[position + 4 : position + 8], "little")
            position += 8 + length + length % 2
        if content[position : position + 4] == b"VP8 ":
            raise FileError(Fault.LOSSY, "lossy WebP")


def _channel(pixels: np.ndarray, channel: int) -> np.ndarray:
    pixels = np.atleast_3d(pixels)
    if pixels.shape[2] <= 2:  # Grey stands for all three colours.
        pixels = pixels[..., [0, 0, 0, 1][: pixels.shape[2] + 2]]
    if channel >= pixels.shape[2]:
        raise FileError(Fault.NO_CHANNEL, "it has no alpha")
    return pixels[..., channel]


def _cmyk_to_rgb(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 2:
        return pixels
    size = pixels.shape[1], pixels.shape[0]
    return np.asarray(Image.frombytes("CMYK", size, pixels.tobytes()).convert("RGB"))


def _without_alpha(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 2 or pixels.shape[2] == 3:
        return pixels
    colour = pixels[..., :3] if pixels.shape[2] == 4 else pixels[..., 0]
    transparent = pixels[..., -1] == 0
    if transparent.any():
        codes = _packed(colour)
        if np.isin(np.unique(codes[transparent]), codes[~transparent]).any():
            raise FileError(Fault.ALPHA)
    return colour


def _packed(pixels: np.ndarray) -> np.ndarray:
    """One integer per pixel."""
    if pixels.ndim == 3:
        red, green, blue = (pixels[..., channel].astype(np.int64) for channel in range(3))
        return red << 32 | green << 16 | blue
    if pixels.dtype.kind == "f":
        if not (np.isfinite(pixels).all() and (pixels == np.rint(pixels)).all()):
            raise FileError(Fault.FRACTIONS)
        return pixels.astype(np.int64)
    return pixels.astype(np.uint8) if pixels.dtype == bool else pixels


def _distinct(codes: np.ndarray) -> tuple[list[int], np.ndarray, list[int]]:
    """The distinct codes, each pixel's position among them, and their counts."""
    if codes.dtype == np.uint8:  # Counting is many times faster than sorting.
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
    return legend.best(colours, numbers) if mode.startswith("RGB") else legend.best(numbers, colours)


def _palette_values(used: list[int], colours: np.ndarray, legend: Legend) -> list[str]:
    indexes = list(map(str, used))
    is_grey = bool((colours[:, :1] == colours).all())
    if not is_grey:
        return [_spelt(colours[index]) for index in used] if legend.has_colours else indexes
    # A grey palette is either a grey mask that an optimiser or GIF has renumbered, or a ramp that
    # makes small indexes visible. Only a ramp rises through greys that mean nothing to the legend.
    greys = colours[: max(used) + 1, 0].astype(int)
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
