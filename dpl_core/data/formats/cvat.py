"""The XML of "CVAT for images 1.1". Shapes are drawn by their `z_order`, and then in the file's order."""

import io
from collections import defaultdict
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from dpl_core.data.formats import annotations
from dpl_core.data.formats.annotations import Entry, Shared, entry_of
from dpl_core.data.formats.masks import Drawn, Legend, Mask
from dpl_core.data.formats.pairing import Origin
from dpl_core.data.formats.problems import Fault, FileError
from dpl_core.data.formats.shapes import (
    Patch,
    Shape,
    Size,
    box,
    ellipse,
    naming,
    paint,
    polygon,
    require_size,
    runs,
)

WITHOUT_AREA = ("polyline", "points", "skeleton", "cuboid")


def recognises(content: bytes) -> bool:
    return b"<annotations" in content and b"<image " in content and b"<track " not in content


def parse(content: bytes) -> Shared:
    if b"<!ENTITY" in content.replace(b"\0", b""):  # A few can expand to gigabytes.
        raise FileError(Fault.UNREADABLE, "it defines entities, which CVAT never does")
    found = []
    try:
        for _, image in ElementTree.iterparse(io.BytesIO(content)):
            if image.tag == "image":
                shapes = [(each.tag, each.attrib) for each in image if each.tag != "tag"]
                entry = Entry(image.get("width"), image.get("height"), shapes)
                found.append((image.get("subset", ""), image.get("name", ""), entry))
                image.clear()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise FileError(Fault.UNREADABLE, f"it is not valid XML: {error}") from None
    has_subsets = len({subset for subset, _, _ in found}) > 1  # A project's export gives each a folder.
    entries = defaultdict(list)
    for subset, name, entry in found:
        entries[f"{subset}/{name}" if has_subsets else name].append(entry)
    return Shared(dict(entries), {})


pair = partial(annotations.pair_entries, parse=parse)


def read(folder: Path, origin: Origin, size: Size, legend: Legend) -> Mask:
    entry = entry_of(folder, origin, parse)
    require_size(entry.width, entry.height, size)
    with naming(f"a z_order in {origin.entry}"):
        ordered = sorted(entry.shapes, key=lambda shape: int(shape[1].get("z_order", 0)))
    shown = ((tag, given) for tag, given in ordered if given.get("outside") != "1")
    return paint((_shape(tag, given, origin.entry, size) for tag, given in shown), size, legend)


def _shape(tag: str, given: dict[str, str], image: str, size: Size) -> Shape:
    def numbers(*keys: str) -> list[float]:
        return [float(given[key]) for key in keys]

    with naming(f"a {tag} in {image}"):
        label, degrees = given["label"], float(given.get("rotation", 0))
        if tag in WITHOUT_AREA:
            return Shape(label, Drawn.LINE)
        if tag == "box":
            return Shape(label, Drawn.BOX, [box(numbers("xtl", "ytl", "xbr", "ybr"), size, degrees)])
        if tag == "polygon":
            patch = polygon(list(map(float, given["points"].replace(";", ",").split(","))), size)
        elif tag == "ellipse":
            patch = ellipse(numbers("cx", "cy"), numbers("rx", "ry"), size, degrees)
        elif tag == "mask":
            patch = _brushed(given["rle"], *map(int, numbers("left", "top", "width", "height")))
        else:
            raise ValueError("CVAT has no such shape")
        return Shape(label, Drawn.AREA, [patch])


def _brushed(rle: str, left: int, top: int, width: int, height: int) -> Patch:
    """Decodes runs that go along each row of the mask's own box."""
    lengths = list(map(int, rle.split(",")))
    if sum(lengths) == (width + 1) * (height + 1):  # The size was taken from first to last pixel.
        width, height = width + 1, height + 1
    first, rows = runs(lengths, height, width)
    return Patch(left, top + first, rows)
