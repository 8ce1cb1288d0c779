"""Cuts a large image into tiles that a network can take."""

import math
from collections.abc import Iterator
from itertools import product

WHOLE_PIXELS = 2048 * 1024  # Larger working images go through the network in tiles.
TILE = 1024
MARGIN = 128  # Context on each side of a tile.

Box = tuple[slice, slice]  # Rows, columns.


def tiles(size: tuple[int, int]) -> Iterator[tuple[tuple[slice, slice], ...]]:
    """Yields each tile's rows and columns, both as (the span it predicts, the wider span it is given)."""
    step = max(size) if size[0] * size[1] <= WHOLE_PIXELS else TILE

    def spans(length: int) -> list[tuple[slice, slice]]:
        return [
            (
                slice(start, min(start + step, length)),
                slice(max(0, start - MARGIN), min(start + step + MARGIN, length)),
            )
            for start in range(0, length, step)
        ]

    return product(spans(size[1]), spans(size[0]))


def may_be_mosaic(size: tuple[int, int], usual: tuple[int, int]) -> bool:
    """Whether an image is so much larger than the usual ones that it may show far more than they do."""
    area = math.prod(size)
    # Up to full HD, a finer camera is far more likely than a wider scene.
    return area > math.prod(usual) * (16 if area > 1920 * 1080 else 100)
