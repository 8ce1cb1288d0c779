"""Decides which class each mask value means, and explains masks that do not fit the classes."""

import json
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from dpl_core.data.formats.masks import Legend, Mask, Palette
from dpl_core.data.formats.problems import EXAMPLES
from dpl_core.limits import IGNORE
from dpl_core.spec.cityscapes import CLASSES as CITYSCAPES_CLASSES
from dpl_core.spec.cityscapes import ID_MAPS
from dpl_core.spec.data import Data

MAX_SUGGESTIONS = 300


def named_values(data: Data, table: dict[str, str]) -> dict[str, str] | None:
    """Names each mask value; the mapping overrides the table. None means value i is class i."""
    if isinstance(data.mapping, str):
        return {**table, **ID_MAPS[data.mapping]}
    if data.mapping or table:
        return {**table, **(data.mapping or {})}
    return ID_MAPS.get(data.layout or "")


def class_indexes(names: dict[str, str] | None, classes: tuple[str, ...], binary: bool) -> dict[str, int]:
    if names is None:
        return {**{str(index): index for index in range(len(classes))}, "255": 1 if binary else IGNORE}
    indexes = {_plain(name): index for index, name in enumerate(classes)} | {"ignore": IGNORE}
    indexes = {f"_{name}_": index for name, index in indexes.items()} | indexes  # labelme's `_background_`.
    return {value: indexes[_plain(name)] for value, name in names.items() if _plain(name) in indexes}


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def class_pixels(values: dict[str, int], legend: Legend, classes: int) -> list[int]:
    """Turns pixels per mask value into pixels per class."""
    totals = [0] * (IGNORE + 1)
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
        self.cut_files += mask.is_cut
        self.nodata_class = self.nodata_class or mask.nodata_class
        self.palettes.add(mask.palette, self.legend)

    def notes(self) -> Iterator[str]:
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
            share = sum(self.pixels[value] for value in unknown) / self.pixels.total()
            yield f"{share:.1%} of the pixels get no class and are ignored (values {_first(unknown, 12)})"

    def problems(self) -> Iterator[str]:
        classes = self.classes
        if len(self.pixels) >= MAX_SUGGESTIONS and not self.legend.ignore_unmapped and self.unknown_files:
            yield "\n  ".join(
                [
                    "the masks hold hundreds of values with no class, as photos and blurred masks do.",
                    *self.unknown_in,
                    "See whether 'images' and 'labels' are swapped. If these are ids, give a 'table'.",
                ]
            )
        elif self.unknown_files and not self.legend.ignore_unmapped:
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
            key = f'"{value}"' if "," in value else value
            yield f"  {key}: {name}  # {self.pixels[value]:,} pixels{called}"


def _first(values: list[str], count: int) -> str:
    return "; ".join(values[:count]) + "; ..." * (len(values) > count)


def _numeric(value: str) -> list[int]:
    return [int(part) for part in value.split(",")]
