"""Reads class tables, which are files that give a name to each mask value or colour."""

import csv
import re
from pathlib import Path

from dpl_core.errors import PATH_ERRORS, InputError
from dpl_core.limits import MAX_DOCUMENT_BYTES
from dpl_core.spec.documents import parse_document

# Headings, most specific first, in lower case and without spaces or punctuation.
NAME_HEADINGS = ("name", "classname", "classnames", "labelname", "class", "label", "category", "classes")
LIST_HEADINGS = (*NAME_HEADINGS, "names", "labels", "labelnames", "categories")
ID_HEADINGS = ("pixelvalue", "value", "pixel", "id", "classid", "labelid", "index", "class", "label")
COLOUR_HEADINGS = ("rgb", "color", "colour", "colorrgb", "colourrgb", "hex")
CHANNEL_HEADINGS = (("r", "g", "b"), ("red", "green", "blue"))
MAX_TITLE_LINES = 50

LABELMAP_LINE = re.compile(r"([^:]+):\s*(\d+)\s*[,;\t]\s*(\d+)\s*[,;\t]\s*(\d+)\s*(?::.*)?")
NUMBERED_NAME = re.compile(r"(\d{1,10}) ?[ :=] ?([^\W\d].*)")  # `0 road` or `0: road`.
COMMENT = re.compile(r"#(\s|$)")  # Not `#808080`, or a spreadsheet's `#N/A`.
WRAPPER = re.compile(r"sep=|```")  # What Excel and Markdown put around a table.
NUMBER = re.compile(r"-?\d{1,10}(?:[.,]0{1,2})?")  # 7.0 is 7, but 7.000 may be 7000.

Row = tuple[int, list[str]]  # Line number, cells.


def read_table(path: Path, fewest: int = 2) -> dict[str, str]:
    """Returns the name of each mask value, such as `7` or `128,64,128`.

    A plain list of names must have at least `fewest`.
    """
    try:
        if path.stat().st_size > MAX_DOCUMENT_BYTES:
            raise ValueError(f"it is larger than {MAX_DOCUMENT_BYTES:,} bytes")
        if path.suffix.lower() in (".yaml", ".yml"):
            return _unique(_yolo_names(path.read_bytes()))
        lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
        return _unique(_labelmap(lines) or _columns(_rows(lines), fewest))
    except PATH_ERRORS as error:
        raise InputError(f"{path}: {error.strerror}; give the path of a class table") from None
    except UnicodeError:
        raise InputError(f"{path}: it is not UTF-8 text; save it as 'CSV UTF-8'") from None
    except (ValueError, csv.Error, InputError) as error:
        raise InputError(f"{path}: {error}") from None


def _unique(entries: list[tuple[str, str]]) -> dict[str, str]:
    names: dict[str, str] = {}
    for value, name in entries:
        if not name:
            raise ValueError(f"{value} has no name; give it one, or 'ignore'")
        if names.setdefault(value, name).casefold() != name.casefold():
            raise ValueError(f"{value} is named both '{names[value]}' and '{name}'; keep one")
    return names


def _yolo_names(content: bytes) -> list[tuple[str, str]]:
    """Reads the `names` of YOLO's `data.yaml`, which are a list or have their ids as keys."""
    document = parse_document(content, expected="a YOLO data set has 'names'")
    if "kpt_shape" in document:
        raise ValueError("it describes key points, and segmentation needs polygons")
    names = document.get("names")
    pairs = list(
        enumerate(names) if isinstance(names, list) else names.items() if isinstance(names, dict) else []
    )
    if not pairs or not all(str(key).isdecimal() and isinstance(name, str) for key, name in pairs):
        raise ValueError("give 'names' as a list, such as [road, car], or by id, such as {0: road, 1: car}")
    return [(str(int(key)), name.strip()) for key, name in pairs]


def _labelmap(lines: list[str]) -> list[tuple[str, str]]:
    """Reads CVAT's `name:r,g,b:parts:actions`. In grey masks a class's value is its place in this list."""
    entries: list[tuple[str, str]] = []
    for number, text in enumerate(lines, start=1):
        line = text.replace('"', "").strip(" \t\n,;")  # As a spreadsheet saves it.
        if not line or line.startswith("#"):
            continue
        if match := LABELMAP_LINE.fullmatch(line):
            name = match[1].strip()
            entries += [(_colour(list(match.groups()[1:]), number), name), (str(len(entries) // 2), name)]
        elif entries or line.endswith("::"):  # Taken for a title, it would shift every later class.
            raise ValueError(f"line {number} should read 'name:r,g,b::'")
    return entries


def _rows(lines: list[str]) -> list[Row]:
    """Splits the lines by the delimiter that gives most of them several cells."""

    def split(delimiter: str) -> list[Row]:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = [(reader.line_num, [" ".join(cell.split()) for cell in cells]) for cells in reader]
        return [(number, cells) for number, cells in rows if any(cells)]

    return max(map(split, "\t;|,"), key=lambda rows: sum(len(cells) > 1 for _, cells in rows))


def _columns(rows: list[Row], fewest: int) -> list[tuple[str, str]]:
    for position, (_, cells) in enumerate(rows[:MAX_TITLE_LINES]):
        body = [row for row in rows[position + 1 :] if row[1] != cells and not COMMENT.match(row[1][0])]
        if body and (entries := _under_headings(cells, body)):
            return entries
    return _without_headings(rows) or _name_list(rows, fewest)


def _under_headings(cells: list[str], body: list[Row]) -> list[tuple[str, str]]:
    headings = [_heading(cell) for cell in cells]

    def column(choices: tuple[str, ...], taken: int | None = None) -> int | None:
        found = (headings.index(choice) for choice in choices if choice in headings)
        return next((index for index in found if index != taken), None)

    name = column(NAME_HEADINGS)
    value, colour = column(ID_HEADINGS, taken=name), column(COLOUR_HEADINGS)
    channels = next(
        ([*map(headings.index, rgb)] for rgb in CHANNEL_HEADINGS if set(rgb) <= set(headings)), []
    )
    if name is None or (value is None and colour is None and not channels):
        return []
    entries = []
    for number, row in body:
        row = row + [""] * (len(headings) - len(row))
        if any(row[len(headings) :]):
            raise ValueError(f"line {number} has more cells than the headings; quote a name that has a comma")
        if channels or colour is not None:
            parts = [row[index] for index in channels] if colour is None else _colour_parts(row[colour])
            entries.append((_colour(parts, number), row[name]))
        if value is not None:
            entries.append((str(_whole(row[value], number)), row[name]))
    return entries


def _without_headings(rows: list[Row]) -> list[tuple[str, str]]:
    """Reads rows of a name with one number or three. Lines above the first such row are a title."""
    entries: list[tuple[str, str]] = []
    for number, cells in rows:
        cells = [part for cell in cells if cell for part in _split_numbers(cell)]
        numbers = [cell for cell in cells if NUMBER.fullmatch(cell)]
        names = [cell for cell in cells if not NUMBER.fullmatch(cell)]
        if len(names) == 1 and len(numbers) in (1, 3):
            value = _colour(numbers, number) if len(numbers) == 3 else str(_whole(numbers[0], number))
            entries.append((value, names[0]))
        elif entries:
            raise ValueError(f"line {number} should have a name, and either one value or r, g and b")
    return entries


def _name_list(rows: list[Row], fewest: int) -> list[tuple[str, str]]:
    """Reads one name a line, where the first name is value 0."""
    rows = [(number, [cell for cell in cells if cell]) for number, cells in rows]
    lines = [(number, ", ".join(cells)) for number, cells in rows]
    names = [(number, name) for number, name in lines if not (COMMENT.match(name) or WRAPPER.match(name))]
    headings = [place for place, (_, name) in enumerate(names) if _heading(name) in LIST_HEADINGS]
    # Further down, and with no gap above it, 'label' is the name of a class.
    if headings and (headings[0] == 0 or names[headings[0]][0] > names[headings[0] - 1][0] + 1):
        names = names[headings[0] + 1 :]
    if len(names) < fewest or 2 * sum(len(cells) > 1 for _, cells in rows) > len(rows):
        raise ValueError(
            "it names no classes; give one name a line, or the columns 'name,r,g,b' or 'name,value'"
        )
    numbered = [match for _, name in names if (match := NUMBERED_NAME.fullmatch(name))]
    if len(numbered) == len(names):
        return [(str(int(match[1])), match[2]) for match in numbered]
    if empty := set(range(names[0][0], names[-1][0])) - {number for number, _ in lines}:
        raise ValueError(
            f"line {min(empty)} is empty, so the values of the names below it are unclear; "
            "keep only the names, one a line, with 'ignore' for a value that has no class"
        )
    if names[0][1] == "__ignore__":  # labelme counts it as -1, which an 8-bit mask holds as 255.
        counted = [(str(value), name) for value, (_, name) in enumerate(names[1:])]
        return [("-1", "ignore"), ("255", "ignore"), *counted]
    return [(str(value), name) for value, (_, name) in enumerate(names)]


def _heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def _split_numbers(cell: str) -> list[str]:
    """Splits a cell such as `64 128 64`, which is how CamVid's own table gives a colour."""
    return cell.split() if re.fullmatch(r"\d+ \d+ \d+", cell) else [cell]


def _colour_parts(cell: str) -> list[str]:
    if re.fullmatch(r"#[0-9a-fA-F]{6}", cell):
        return [str(part) for part in bytes.fromhex(cell[1:])]
    return re.findall(r"[\d.]+", cell)


def _colour(parts: list[str], line: int) -> str:
    numbers = [_whole(part, line) for part in parts]
    if len(numbers) != 3 or not all(0 <= number <= 65535 for number in numbers):
        raise ValueError(f"line {line}: '{','.join(parts)}' is not an r,g,b colour")
    return ",".join(map(str, numbers))


def _whole(cell: str, line: int) -> int:
    if not NUMBER.fullmatch(cell.strip()):
        raise ValueError(f"line {line}: '{cell}' is not a whole number")
    return int(re.split("[.,]", cell)[0])
