"""Decides which class each mask value means, and explains masks that do not fit the classes."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from dpl_core.data.formats.masks import Drawn, Legend, Mask, Palette, loose, plain, unnamed
from dpl_core.data.formats.problems import EXAMPLES
from dpl_core.errors import InputError
from dpl_core.limits import IGNORE
from dpl_core.spec.cityscapes import CLASSES as CITYSCAPES_CLASSES
from dpl_core.spec.cityscapes import ID_MAPS
from dpl_core.spec.data import Data

MAX_SUGGESTIONS = 300
_VALUE = re.compile(r"-?\d+|\d+,\d+,\d+")  # Any other key of a mapping is a label's name.
_REMARKS = {
    Drawn.BOUNDS: "objects have a box and no outline, so the pixels of their boxes are ignored",
    Drawn.BOX: "shapes are boxes, and are filled whole",
    Drawn.LINE: "shapes are lines or points, which have no area, and are left out",
    Drawn.NOTHING: "shapes cover no pixel, since they are too small or lie outside their image",
    Drawn.OVERLAP: "images have masks that overlap; there the class that is later in 'classes' is used",
}


def mapped_labels(data: Data) -> dict[str, str]:
    """Returns the part of the mapping whose keys are names, and not values or colours."""
    mapping = data.mapping if isinstance(data.mapping, dict) else {}
    return {plain(key): name for key, name in mapping.items() if not _VALUE.fullmatch(key)}


def named_values(data: Data, table: dict[str, str]) -> dict[str, str] | None:
    """Names each mask value; the mapping overrides the table. None means value i is class i."""
    if isinstance(data.mapping, str):
        return {**table, **ID_MAPS[data.mapping]}
    renamed = mapped_labels(data)
    if renamed and not table:
        raise InputError(
            f"mapping: '{min(renamed)}' is neither a mask value nor a quoted \"r,g,b\" colour. "
            "To map these masks by name, give the 'table' that names their values."
        )
    if data.mapping or table:
        by_value = {key: name for key, name in (data.mapping or {}).items() if plain(key) not in renamed}
        return {value: renamed.get(plain(name), name) for value, name in table.items()} | by_value
    return ID_MAPS.get(data.layout or "")


def class_indexes(names: dict[str, str] | None, classes: tuple[str, ...], binary: bool) -> dict[str, int]:
    if names is None:
        return {**{str(index): index for index in range(len(classes))}, "255": 1 if binary else IGNORE}
    indexes = {plain(name): index for index, name in enumerate(classes)} | {"ignore": IGNORE}
    indexes = {f"_{name}_": index for name, index in indexes.items()} | indexes  # labelme's `_background_`.
    return {value: indexes[plain(name)] for value, name in names.items() if plain(name) in indexes}


def legend_by_name(data: Data, classes: tuple[str, ...], labels: dict[str, str]) -> Legend:
    """Returns the legend for labels that have names. `labels` gives the name of each id, if there are ids."""
    exact = {plain(name): index for index, name in enumerate(classes)} | {"ignore": IGNORE}
    indexes = {loose(name): index for name, index in exact.items()} | exact
    mapping = ID_MAPS[data.mapping] if isinstance(data.mapping, str) else data.mapping or {}
    names = set(map(plain, labels.values()))
    by_id: dict[str, int] = {}
    by_name: dict[str, int] = {}
    for key, name in mapping.items():
        if (index := exact.get(plain(name))) is None:
            continue
        if key in labels and key not in names:
            if by_id.setdefault(plain(labels[key]), index) != index:
                raise InputError(
                    f"mapping: two ids are named '{labels[key]}', and get different classes; rename one"
                )
        else:
            by_name[plain(key)] = index
            by_id |= {unnamed(key): index} if key.isdecimal() and key not in labels else {}
    respelt = {loose(key): index for key, index in by_name.items() if loose(key) not in exact}
    return Legend(
        indexes | by_id | respelt | by_name,
        data.channel,
        data.unmapped == "ignore",
        is_named=True,
        background=background_index(data, classes),
        by_name=True,
        labels=labels,
    )


def background_index(data: Data, classes: tuple[str, ...]) -> int | None:
    """Returns the class of the pixels that no shape covers, or None if nothing says which it is."""
    if data.background is None:
        names = [plain(name).replace("_", "") for name in classes]
        return names.index("background") if "background" in names else None
    if (index := class_indexes({"": data.background}, classes, False).get("")) is None:
        raise InputError(f"background: '{data.background}' is not 'ignore' or one of {', '.join(classes)}")
    return index


def class_pixels(values: dict[str, int], uncovered: int, legend: Legend, classes: int) -> list[int]:
    """Turns pixels per mask value, and those that no shape covers, into pixels per class."""
    totals = [0] * (IGNORE + 1)
    totals[IGNORE if legend.background is None else legend.background] = uncovered
    for value, count in values.items():
        totals[legend.indexes.get(value, IGNORE)] += count
    return totals[:classes]


@dataclass
class ValueTally:
    """Counts the values in a data set's masks, in bounded memory."""

    legend: Legend
    classes: tuple[str, ...]
    names: dict[str, str]  # The name that a table or mapping gives to each value.
    pixels: Counter[str] = field(default_factory=Counter)
    unknown_in: list[str] = field(default_factory=list)
    unknown_files: int = 0
    palettes: Palette = field(default_factory=Palette)
    cut_files: int = 0
    nodata_class: str | None = None
    white_without_one: Path | None = None
    white_beside_one: bool = False
    uncovered: int = 0
    drawn: Counter[Drawn] = field(default_factory=Counter)

    def add(self, path: Path, mask: Mask) -> None:
        unknown = [value for value in mask.values if value not in self.legend.indexes]
        for value, count in mask.values.items():
            if value in self.legend.indexes or value in self.pixels or len(self.pixels) < MAX_SUGGESTIONS:
                self.pixels[value] += count
        self.unknown_files += bool(unknown)
        if unknown and len(self.unknown_in) < EXAMPLES:
            self.unknown_in.append(f"{path} ({_first(unknown, 6)})")
        if "255" in mask.values and "1" in mask.values:
            self.white_beside_one = True
        elif "255" in mask.values:
            self.white_without_one = self.white_without_one or path
        self.uncovered += mask.uncovered
        self.drawn += mask.drawn
        self.cut_files += mask.is_cut
        self.nodata_class = self.nodata_class or mask.nodata_class
        self.palettes.add(mask.palette, self.legend)

    def notes(self) -> Iterator[str]:
        yield from (f"{self.drawn[kind]:,} {text}" for kind, text in _REMARKS.items() if self.drawn[kind])
        if self.cut_files:
            yield (
                f"{self.cut_files:,} black-and-white masks have soft edges or lossy compression, "
                "and are cut at half: 128 and above is white"
            )
        if value := self.nodata_class:
            name = self.classes[self.legend.indexes[value]]
            yield (
                f"the masks declare {value} as nodata, but it is read as '{name}'. "
                "To leave it out, give a 'mapping' that calls it 'ignore'"
            )
        unknown = sorted(self.pixels.keys() - self.legend.indexes.keys(), key=_numeric)
        if unknown and self.legend.ignore_unmapped:
            share = sum(self.pixels[value] for value in unknown) / (self.pixels.total() + self.uncovered)
            yield f"{share:.1%} of the pixels get no class and are ignored (values {_first(unknown, 12)})"

    def problems(self) -> Iterator[str]:
        classes, has_unknown = self.classes, self.unknown_files and not self.legend.ignore_unmapped
        if self.drawn and not self.drawn[Drawn.AREA]:
            boxes = self.drawn[Drawn.BOX] + self.drawn[Drawn.BOUNDS]
            yield (
                f"the labels have {'boxes alone' if boxes else 'no shape that covers a pixel'}, and "
                "segmentation needs the objects' outlines. Draw or export polygons or masks."
            )
            return
        if self.uncovered and self.legend.background is None:
            yield (
                "some pixels have no label, and no class is named 'background'. Set 'background' to their "
                "class, or 'background: ignore' to leave them out."
            )
        if has_unknown and self.legend.by_name:
            yield "\n  ".join(
                [
                    f"{self.unknown_files:,} image{'s have' if self.unknown_files > 1 else ' has'} "
                    "labels that are not among 'classes'.",
                    *self.unknown_in,
                    "Set 'unmapped: ignore', or paste this and replace 'ignore' wherever a class is meant:",
                    *self._suggested_mapping(),
                ]
            )
        elif has_unknown and len(self.pixels) >= MAX_SUGGESTIONS:
            yield "\n  ".join(
                [
                    "the masks hold hundreds of values with no class, as photos and blurred masks do.",
                    *self.unknown_in,
                    "See whether 'images' and 'labels' are swapped. If these are ids, give a 'table'.",
                ]
            )
        elif has_unknown:
            yield "\n  ".join(
                [
                    f"{self.unknown_files:,} mask{'s have' if self.unknown_files > 1 else ' has'} "
                    "values that get no class.",
                    *self.unknown_in,
                    "Give a 'table' whose names are those of 'classes', or set 'unmapped: ignore',",
                    "or paste this and replace 'ignore' wherever a class is meant:",
                    *self._suggested_mapping(),
                ]
            )
        if self.legend.is_named:
            return
        ambiguous_white = self.white_without_one and not self.white_beside_one
        if len(classes) == 2 and self.legend.indexes["255"] == IGNORE and ambiguous_white:
            yield (
                f"255 could be '{classes[1]}' or a region to ignore in {self.white_without_one}, as other "
                f"masks use 1. Say which: mapping: {{0: {classes[0]}, 1: {classes[1]}, 255: {classes[1]}}}"
            )
        if self.legend.is_binary and self.white_beside_one:
            yield (
                f"a mask holds both 1 and 255, and in the source's masks 255 is '{classes[1]}'. "
                f"Say what it is here: mapping: {{0: {classes[0]}, 1: {classes[1]}, 255: ignore}}"
            )
        if classes == CITYSCAPES_CLASSES and {"21", "23", "26"} & self.pixels.keys():
            yield "the masks hold Cityscapes label ids, not class indexes. Set 'mapping: cityscapes'."

    def _suggested_mapping(self) -> Iterator[str]:
        yield "mapping:"
        for value in sorted(self.pixels, key=_numeric):
            index = self.legend.indexes.get(value, IGNORE)
            name = "ignore" if index == IGNORE else json.dumps(self.classes[index], ensure_ascii=False)
            called = f", called {self.names[value]}" if value in self.names and index == IGNORE else ""
            key = json.dumps(value, ensure_ascii=False) if "," in value or self.legend.by_name else value
            yield f"  {key}: {name}  # {self.pixels[value]:,} pixels{called}"


def _first(values: list[str], count: int) -> str:
    return "; ".join(values[:count]) + "; ..." * (len(values) > count)


def _numeric(value: str) -> tuple[list[int], str]:
    """Sorts values and colours by their numbers, and names by their letters."""
    return [int(part[:20]) for part in value.split(",")] if _VALUE.fullmatch(value) else [], value
