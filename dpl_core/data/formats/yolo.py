"""YOLO's text files, one for each image. A line is a class id and a polygon, in shares of the image's size.

Smaller shapes lie over larger ones, as they do when Ultralytics trains on such files.
"""

import re
from pathlib import Path

import numpy as np

from dpl_core.data.formats.annotations import content_of
from dpl_core.data.formats.masks import Drawn, Legend, Mask, unnamed
from dpl_core.data.formats.pairing import Origin
from dpl_core.data.formats.problems import Fault, FileError
from dpl_core.data.formats.shapes import Shape, Size, box, corners, naming, paint, polygon

OVERHANG = 0.5  # A shape may reach this share of the image beyond its edge.


def recognises(content: bytes) -> bool:
    return bool(re.search(rb"(?m)^\W{0,8}\d+(\.0*)?([ \t,;]+-?[\d.][\d.eE+-]*){4}", content))


def read(folder: Path, origin: Origin, size: Size, legend: Legend) -> Mask:
    try:
        lines = content_of(folder / origin.files[0]).decode("utf-8-sig").splitlines()
    except UnicodeError:
        raise FileError(Fault.UNREADABLE, "it is not UTF-8 text") from None
    shapes = [_shape(number, line, size, legend) for number, line in enumerate(lines, 1) if line.strip()]
    shapes.sort(key=lambda shape: (shape.kind is Drawn.AREA, -np.count_nonzero(shape.patches[0].covered)))
    return paint(shapes, size, legend)


def _shape(number: int, line: str, size: Size, legend: Legend) -> Shape:
    with naming(f"line {number}"):
        try:
            class_id, *numbers = map(float, line.split())
        except ValueError:
            raise ValueError("it should hold only numbers such as 0.25, with spaces between them") from None
        if not class_id.is_integer() or class_id < 0 or len(numbers) < 4 or len(numbers) % 2:
            raise ValueError("it should be a class id and then pairs of x and y, with no confidence")
        points = corners(numbers)
        if (np.abs(points - 0.5) > 0.5 + OVERHANG).any():
            raise ValueError("its coordinates should be shares of the image's size, from 0 to 1")
        points = points * size
        if len(points) == 2:
            centre, extent = points
            return Shape(None, Drawn.BOUNDS, [box([centre - extent / 2, centre + extent / 2], size)])
        value = str(int(class_id))
        return Shape(legend.labels.get(value, unnamed(value)), Drawn.AREA, [polygon(points, size)])
