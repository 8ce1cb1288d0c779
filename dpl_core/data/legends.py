"""Which class each mask value means, and what to say when the masks do not fit."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from dpl_core.data.cityscapes import CLASSES as CITYSCAPES_CLASSES
from dpl_core.data.cityscapes import ID_MAPS
from dpl_core.data.masks import Legend, Mask, read_mask
from dpl_core.data.problems import EXAMPLES, Fault, FileError
from dpl_core.limits import IGNORE
from dpl_core.plan.spec import Data

MAX_SUGGESTIONS = 300


def named_values(data: Data, table: dict[str, str]) -> dict[str, str] | None:
    """Value to name, from the table and the mapping over it. None leaves value i as class i."""
    if isinstance(data.mapping, str):
        return {**table, **ID_MAPS[data.mapping]}
    if data.mapping or table:
        return {**table, **(data.mapping or {})}
    return ID_MAPS.get(data.layout or "")


def class_indexes(names: dict[str, str] | None, classes: tuple[str, ...], binary: bool) -> dict[str, int]:
    if names is None:
        return {**{str(index): index for index in range(len(classes))}, "255": 1 if binary else IGNORE}
    indexes = {_plain(name): index for index, name in enumerate(classes)} | {"ignore": IGNORE}
    return {value: indexes[_plain(name)] for value, name in names.items() if _plain(name) in indexes}


def _plain(name: str) -> str:
    return " ".join(name.casefold().split())


def only_black_and_white(masks: Iterable[Path], channel: int | None) -> bool:
    """Whether the masks hold 0 and 255 alone. Unreadable ones are reported elsewhere."""
    legend = Legend({"0": 0, "255": 1}, channel)
    for path in masks:
        try:
            if read_mask(path, legend).values.keys() - legend.indexes.keys():
                return False
        except FileError:
            continue
    return True


@dataclass
class ValueTally:
    """What a data set's masks hold, in bounded memory."""

    legend: Legend
    pixels: Counter[str] = field(default_factory=Counter)
    unknown_in: list[str] = field(default_factory=list)
    unknown_files: int = 0
    palette: dict[str, str] = field(default_factory=dict)
    white_without_one: Path | None = None
    white_beside_one: bool = False

    def add(self, path: Path, mask: Mask) -> None:
        unknown = [value for value in mask.values if value not in self.legend.indexes]
        for value, count in mask.values.items():
            if value in self.legend.indexes or value in self.pixels or len(self.pixels) < MAX_SUGGESTIONS:
                self.pixels[value] += count
        self.unknown_files += bool(unknown)
        if unknown and len(self.unknown_in) < EXAMPLES:
            self.unknown_in.append(f"{path} ({'; '.join(unknown[:6])}{'; ...' * (len(unknown) > 6)})")
        if "255" in mask.values and "1" in mask.values:
            self.white_beside_one = True
        elif "255" in mask.values:
            self.white_without_one = self.white_without_one or path
        self._compare_palette(mask.palette)

    def _compare_palette(self, palette: dict[str, str]) -> None:
        for colour, index in palette.items():
            earlier = self.palette.setdefault(colour, index)
            if self.legend.indexes.get(earlier, IGNORE) != self.legend.indexes.get(index, IGNORE):
                raise FileError(Fault.PALETTES, f"{colour} is {index} here and {earlier} there")

    def class_pixels(self, classes: int) -> list[int]:
        totals = [0] * (IGNORE + 1)
        for value, count in self.pixels.items():
            totals[self.legend.indexes.get(value, IGNORE)] += count
        return totals[:classes]

    def unknown(self) -> list[str]:
        return sorted(self.pixels.keys() - self.legend.indexes.keys(), key=_numeric)

    def problems(self, classes: tuple[str, ...], names: dict[str, str] | None) -> Iterator[str]:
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
                    *self._suggested_mapping(classes, names or {}),
                ]
            )
        if names is not None:
            return
        ambiguous_white = self.white_without_one and not self.white_beside_one
        if len(classes) == 2 and self.legend.indexes["255"] == IGNORE and ambiguous_white:
            yield (
                f"255 could be '{classes[1]}' or a region to ignore in {self.white_without_one}, as other "
                f"masks use 1. Say which: mapping: {{0: {classes[0]}, 1: {classes[1]}, 255: {classes[1]}}}"
            )
        if classes == CITYSCAPES_CLASSES and {"21", "23", "26"} & self.pixels.keys():
            yield "the masks hold Cityscapes label ids, not class indexes. Set 'mapping: cityscapes'."

    def _suggested_mapping(self, classes: tuple[str, ...], names: dict[str, str]) -> Iterator[str]:
        yield "mapping:"
        for value in sorted(self.pixels, key=_numeric):
            index = self.legend.indexes.get(value, IGNORE)
            name = "ignore" if index == IGNORE else json.dumps(classes[index], ensure_ascii=False)
            called = f", called {names[value]}" if value in names and index == IGNORE else ""
            key = f'"{value}"' if "," in value else value
            yield f"  {key}: {name}  # {self.pixels[value]:,} pixels{called}"


def _numeric(value: str) -> list[int]:
    return [int(part) for part in value.split(",")]
