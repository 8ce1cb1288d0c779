"""Draws the overlays and contact sheets that people look at."""

import colorsys
import io
from collections.abc import Iterable

import cv2
import numpy as np
from PIL import Image, ImageOps

from dpl_core.data.formats.images import resize_labels, size_of
from dpl_core.limits import IGNORE

CELL = (320, 320)
GAP = 4

_DISTINCT = "4e9de6 e69f00 d9d93a 8a4fa8 f08cc0 2e9e4f e8503a 8c5a2b 2743c9 00d0c4 b6f27a 9c1f4b c9c9c9"


def _palette() -> np.ndarray:
    chosen = [tuple(bytes.fromhex(code)) for code in _DISTINCT.split()]
    hues = (
        colorsys.hsv_to_rgb(index * 0.618 % 1, 0.5 + index % 2 * 0.4, 255 - index % 3 * 50)
        for index in range(256)
    )
    palette = np.array([*chosen, *hues][:256]).astype(np.uint8)
    palette[IGNORE] = 0
    return palette


PALETTE = _palette()  # [256, 3]: a colour for each class index; black for ignored pixels.


def examples(count: int, wanted: int = 4) -> list[int]:
    """Returns indexes that are spread evenly over a set of `count` images."""
    wanted = min(count, wanted)
    return [index * count // wanted for index in range(wanted)]


def viewable(pixels: np.ndarray, white_level: int | None) -> np.ndarray:
    return (
        pixels
        if pixels.dtype == np.uint8
        else cv2.convertScaleAbs(pixels, alpha=255 / (white_level or 65535))
    )


def overlay(image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return cv2.addWeighted(image, 0.35, PALETTE[resize_labels(labels, size_of(image))], 0.65, 0)


def contact_sheet(columns: Iterable[list[np.ndarray]]) -> bytes:
    """Returns a JPEG of the pictures in a grid, with a column for each example."""
    grid = [[ImageOps.contain(Image.fromarray(pixels), CELL) for pixels in column] for column in columns]
    width, height = (max(cell.size[side] for column in grid for cell in column) + GAP for side in (0, 1))
    page = Image.new("RGB", (width * len(grid) - GAP, height * len(grid[0]) - GAP), "white")
    for x, column in enumerate(grid):
        for y, cell in enumerate(column):
            page.paste(cell, (x * width, y * height))
    encoded = io.BytesIO()
    page.save(encoded, "JPEG", quality=88)
    return encoded.getvalue()
