"""Draws the shapes of annotation tools as masks.

Coordinates are in pixels from the image's top left corner, so the first pixel's centre is at (0.5, 0.5).
A shape covers the pixels whose centres it holds, which keeps its area however thin it is.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dpl_core.data.formats.masks import Drawn, Legend, Mask
from dpl_core.data.formats.problems import Fault, FileError, size_error
from dpl_core.limits import IGNORE, MAX_MASK_VALUES, MAX_PIXELS

Size = tuple[int, int]  # Width, height.

FARTHEST = 1e9  # No coordinate lies further from the image.
EDGES_AT_ONCE = 1024


class Patch(NamedTuple):
    """The pixels that a shape covers, within a window that may reach beyond the image."""

    left: int
    top: int
    covered: np.ndarray  # [h, w] bool


class Shape(NamedTuple):
    label: str | None  # None marks pixels that are ignored whatever the mapping says.
    kind: Drawn
    patches: Sequence[Patch] = ()


def paint(shapes: Iterable[Shape], size: Size, legend: Legend) -> Mask:
    """Draws the shapes in order, each over those before it."""
    width, height = size
    canvas = np.zeros((height, width), np.uint16)
    numbers: dict[str | None, int] = {None: 1}  # The canvas has 0 where no shape lies.
    drawn: Counter[Drawn] = Counter()
    for label, kind, patches in shapes:
        number = numbers.setdefault(label if label is None else legend.value_of(label), len(numbers) + 1)
        if number >= MAX_MASK_VALUES:
            raise FileError(Fault.MANY_VALUES)
        has_pixels = False
        for left, top, covered in patches:
            inside = covered[max(0, -top) : max(0, height - top), max(0, -left) : max(0, width - left)]
            if inside.size:
                canvas[max(0, top) :, max(0, left) :][: len(inside), : inside.shape[1]][inside] = number
                has_pixels |= bool(inside.any())
        drawn[kind if has_pixels or kind is Drawn.LINE else Drawn.NOTHING] += 1

    uncovered, *counts = np.bincount(canvas.ravel(), minlength=len(numbers) + 1).tolist()
    background = IGNORE if legend.background is None else legend.background
    classes = [IGNORE if value is None else legend.indexes.get(value, IGNORE) for value in numbers]
    values = {
        value: count for value, count in zip(numbers, counts, strict=True) if value is not None and count
    }
    return Mask(np.array([background, *classes], np.uint8)[canvas], values, uncovered=uncovered, drawn=drawn)


def polygon(points: ArrayLike, size: Size) -> Patch:
    """Fills a polygon by the even-odd rule, so that an outline which crosses itself leaves a hole."""
    starts = corners(points) - 0.5  # Pixel centres now lie at whole numbers.
    if len(starts) < 3:
        return Patch(0, 0, np.zeros((0, 0), bool))
    ends = np.roll(starts, -1, axis=0)
    (left, top), (right, bottom) = _window(starts.min(0), starts.max(0), size)
    flips = np.zeros((bottom - top, right - left + 1), np.uint8)
    for first in range(0, len(starts), EDGES_AT_ONCE):
        (x0, y0), (x1, y1) = starts[first : first + EDGES_AT_ONCE].T, ends[first : first + EDGES_AT_ONCE].T
        low, high = np.ceil(np.sort([y0, y1], axis=0)).clip(top, bottom).astype(int)
        crossings = high - low  # The number of rows that each edge crosses.
        edge = np.repeat(np.arange(len(low)), crossings)
        rows = np.arange(len(edge)) + (low - np.cumsum(crossings) + crossings)[edge]
        x = x0[edge] + (rows - y0[edge]) * (x1 - x0)[edge] / (y1 - y0)[edge]
        np.bitwise_xor.at(flips, (rows - top, np.ceil(x).clip(left, right).astype(int) - left), 1)
    return Patch(left, top, np.bitwise_xor.accumulate(flips, axis=1)[:, :-1].astype(bool))


def box(points: ArrayLike, size: Size, degrees: float = 0) -> Patch:
    """Fills the upright box around these points, turned clockwise about its centre."""
    given = corners(points)
    (left, top), (right, bottom) = given.min(0), given.max(0)
    outline = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
    if degrees:
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        outline = (outline - outline.mean(0)) @ np.array([(cos, sin), (-sin, cos)]) + outline.mean(0)
    return polygon(outline, size)


def ellipse(centre: ArrayLike, radii: ArrayLike, size: Size, degrees: float = 0) -> Patch:
    """Fills an ellipse that is turned clockwise about its centre."""
    [middle], [(across, down)] = corners(centre) - 0.5, np.abs(corners(radii))
    (left, top), (right, bottom) = _window(middle - max(across, down), middle + max(across, down), size)
    x, y = np.arange(left, right) - middle[0], np.arange(top, bottom)[:, None] - middle[1]
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    covered = np.hypot((x * cos + y * sin) * down, (y * cos - x * sin) * across) < across * down
    return Patch(left, top, covered)


def runs(lengths: ArrayLike, lines: int, line_length: int) -> tuple[int, np.ndarray]:
    """Decodes alternating runs of off and on. Gives the first line with any on, and the lines to the last."""
    counts = np.array(lengths, np.int64)
    if not 0 <= lines * line_length <= MAX_PIXELS or min(lines, line_length) < 1:
        raise ValueError("its size is impossible")
    if (
        counts.ndim != 1
        or (counts.clip(0, MAX_PIXELS) != counts).any()
        or counts.sum() != lines * line_length
    ):
        raise ValueError(f"its run lengths do not add up to its {lines * line_length:,} pixels")
    first = int(counts[0]) // line_length
    counts[0] -= first * line_length
    if len(counts) % 2:
        counts[-1] %= line_length
    return first, np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(-1, line_length)


def corners(points: ArrayLike) -> np.ndarray:
    """Returns [N, 2] from pairs of x and y, or from x and y in turn."""
    numbers = np.asarray(points, float)
    if numbers.size % 2 or (numbers.ndim > 1 and numbers.shape[-1] != 2):
        raise ValueError("its coordinates are not pairs of x and y")
    if not (np.abs(numbers) < FARTHEST).all():
        raise ValueError("a coordinate is not a usable number")
    return numbers.reshape(-1, 2)


def require_size(width: object, height: object, size: Size) -> None:
    """Refuses labels that say they were drawn on an image of another size."""
    with naming("the image's width and height"):
        drawn_on = int(float(str(width or 0))), int(float(str(height or 0)))
    if all(drawn_on) and drawn_on != size:
        raise size_error(size, drawn_on)


@contextmanager
def naming(shape: str) -> Iterator[None]:
    """Turns whatever a malformed shape raises into a `FileError` that names the shape."""
    try:
        yield
    except KeyError as error:
        raise FileError(Fault.SHAPE, f"{shape}: it has no {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise FileError(Fault.SHAPE, f"{shape}: {error}") from None


def _window(low: np.ndarray, high: np.ndarray, size: Size) -> list[list[int]]:
    """Returns the first pixel and the one after the last, of those within these bounds and the image."""
    return np.ceil([low, high]).clip(0, size).astype(int).tolist()
