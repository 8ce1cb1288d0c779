"""labelme's JSON, one file for each image. Shapes are drawn in the order of the file."""

import base64
import io
import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dpl_core.data.formats.annotations import content_of, parse_json
from dpl_core.data.formats.masks import Drawn, Legend, Mask
from dpl_core.data.formats.pairing import Origin
from dpl_core.data.formats.problems import Fault, FileError
from dpl_core.data.formats.shapes import (
    Patch,
    Shape,
    Size,
    box,
    corners,
    ellipse,
    naming,
    paint,
    polygon,
    require_size,
)

WITHOUT_AREA = ("line", "linestrip", "point", "points")
TURNED_BOXES = ("oriented_rectangle", "rotation")  # The second is X-AnyLabeling's name.


def recognises(content: bytes) -> bool:
    return b'"shapes"' in content and (b'"imagePath"' in content or b'"imageHeight"' in content)


def read(folder: Path, origin: Origin, size: Size, legend: Legend) -> Mask:
    document = parse_json(content_of(folder / origin.files[0]))
    if not (isinstance(document, dict) and isinstance(document.get("shapes"), list)):
        raise FileError(Fault.UNREADABLE, "it has no list of 'shapes', so labelme did not write it")
    require_size(document.get("imageWidth"), document.get("imageHeight"), size)
    shapes = (_shape(number, each, size) for number, each in enumerate(document["shapes"], start=1))
    return paint(shapes, size, legend)


def _shape(number: int, given: Any, size: Size) -> Shape:
    with naming(f"shape {number}"):
        label, kind = str(given["label"]), given.get("shape_type") or "polygon"
        if kind in WITHOUT_AREA:
            return Shape(label, Drawn.LINE)
        points = corners(given["points"])
        if kind == "rectangle":
            return Shape(label, Drawn.BOX, [box(points, size)])
        if kind in TURNED_BOXES:
            return Shape(label, Drawn.BOX, [polygon(points, size)])
        if kind == "polygon":
            patch = polygon(points, size)
        elif kind == "circle":
            centre, on_edge = points
            patch = ellipse(centre, [math.dist(centre, on_edge)] * 2, size)
        elif kind == "mask":
            patch = Patch(int(points[0, 0]), int(points[0, 1]), _embedded(given["mask"]))
        else:
            raise ValueError(f"labelme has no shape '{kind}'")
        return Shape(label, Drawn.AREA, [patch])


def _embedded(text: str) -> np.ndarray:
    """Decodes the PNG that a `mask` shape carries, which covers the shape's own box."""
    try:
        with Image.open(io.BytesIO(base64.b64decode(text)), formats=["PNG"]) as file:
            return np.asarray(file.convert("L")) > 0
    except (OSError, SyntaxError, Image.DecompressionBombError):
        raise ValueError("its mask is not a readable PNG") from None
