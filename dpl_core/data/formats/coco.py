"""COCO's JSON for instance segmentation: polygons and run lengths, drawn in the order of the file."""

from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dpl_core.data.formats import annotations
from dpl_core.data.formats.annotations import Entry, Shared, entry_of, parse_json
from dpl_core.data.formats.masks import Drawn, Legend, Mask
from dpl_core.data.formats.pairing import Origin
from dpl_core.data.formats.problems import Fault, FileError
from dpl_core.data.formats.shapes import Patch, Shape, Size, box, naming, paint, polygon, require_size, runs

MOST_BITS = 60  # Of one compressed run length.


class _Annotation(NamedTuple):
    id: Any
    image: str
    category: str
    segmentation: Any
    box: Any


def recognises(content: bytes) -> bool:
    return b'"images"' in content and b'"file_name"' in content and b'"segments_info"' not in content


def parse(content: bytes) -> Shared:
    document = parse_json(content, object_hook=_compact)
    try:
        names = {str(each["id"]): str(each["name"]) for each in document["categories"]}
        by_id: dict[str, Entry] = {}
        entries = defaultdict(list)
        for image in document["images"]:
            entry = Entry(image.get("width"), image.get("height"), [])
            if by_id.setdefault(str(image["id"]), entry) is not entry:
                raise FileError(Fault.UNREADABLE, f"two images have the id {image['id']}")
            entries[str(image["file_name"])].append(entry)
        orphans: list[_Annotation] = []
        for each in document["annotations"]:
            if not isinstance(each, _Annotation):
                raise FileError(Fault.UNREADABLE, "an annotation has no 'image_id' or no 'category_id'")
            (by_id[each.image].shapes if each.image in by_id else orphans).append(each)
    except KeyError as error:
        raise FileError(Fault.UNREADABLE, f"COCO's key {error} is missing") from None
    except (TypeError, AttributeError):
        raise FileError(Fault.UNREADABLE, "its images, categories or annotations are not COCO's") from None
    # Roboflow adds an unused category 0, often under a real one's name, which a mapping must not reach by it.
    used = {each.category for entry in by_id.values() for each in entry.shapes}
    taken = {names[key].casefold() for key in used & names.keys()}
    names = {key: name for key, name in names.items() if key in used or name.casefold() not in taken}
    return Shared(dict(entries), names, len(orphans))


pair = partial(annotations.pair_entries, parse=parse)
label_names = partial(annotations.label_names, parse=parse)


def read(folder: Path, origin: Origin, size: Size, legend: Legend) -> Mask:
    entry, names = entry_of(folder, origin, parse), annotations.shared(folder / origin.files[0], parse).names
    require_size(entry.width, entry.height, size)
    boxes_first = sorted(entry.shapes, key=lambda each: bool(each.segmentation))
    return paint((_shape(each, names, size) for each in boxes_first), size, legend)


def _compact(item: dict[str, Any]) -> Any:
    """Packs each annotation as it is parsed, since a list takes four times the memory of its numbers."""
    if "image_id" not in item or "category_id" not in item:
        return item
    segmentation = item.get("segmentation")
    if segmentation and isinstance(segmentation, list):
        parts = segmentation if isinstance(segmentation[0], list) else [segmentation]
        with suppress(ValueError, TypeError, OverflowError):  # It is reported when it is drawn.
            segmentation = [np.array(part, float) for part in parts if part]
    unoutlined = None if segmentation else item.get("bbox")
    return _Annotation(
        item.get("id"), str(item["image_id"]), str(item["category_id"]), segmentation, unoutlined
    )


def _shape(annotation: _Annotation, names: dict[str, str], size: Size) -> Shape:
    with naming(f"annotation {annotation.id}"):
        if annotation.category not in names:
            raise ValueError(f"there is no category {annotation.category}")
        label, segmentation = names[annotation.category], annotation.segmentation
        if isinstance(segmentation, dict) and segmentation:
            return Shape(label, Drawn.AREA, [_run_lengths(segmentation, size)])
        if segmentation:
            return Shape(label, Drawn.AREA, [polygon(part, size) for part in segmentation])
        if not annotation.box:
            return Shape(label, Drawn.LINE)
        left, top, width, height = map(float, annotation.box)
        return Shape(None, Drawn.BOUNDS, [box([left, top, left + width, top + height], size)])


def _run_lengths(segmentation: dict[str, Any], size: Size) -> Patch:
    """Decodes runs that go down each column in turn."""
    (height, width), counts = segmentation["size"], segmentation["counts"]
    if (width, height) != size:
        raise ValueError(f"its mask is {width}x{height}, and the image {size[0]}x{size[1]}")
    lengths = _decompressed(counts) if isinstance(counts, str) else list(counts)
    if len(lengths) % 2 == 0:  # The empty run at the end may be left out.
        lengths.append(max(0, width * height - sum(lengths)))
    left, columns = runs(lengths, *size)
    return Patch(left, 0, columns.T)


def _decompressed(text: str) -> list[int]:
    """Decodes signed numbers from characters that count from `0`.

    Each character has five bits of a number, lowest first, and a sixth that says whether more follow.
    From the fourth on, a number is the difference from the length two places earlier.
    """
    counts: list[int] = []
    number = bits = 0
    for character in text:
        digit = ord(character) - ord("0")
        if not 0 <= digit < 64 or bits > MOST_BITS:
            raise ValueError("its compressed run lengths are damaged")
        number, bits = number | (digit & 31) << bits, bits + 5
        if digit < 32:
            signed = number - (1 << bits) if digit & 16 else number
            counts.append(signed + counts[-2] if len(counts) > 2 else signed)
            number = bits = 0
    return counts
