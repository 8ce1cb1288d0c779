"""A sweep's table as JSON, CSV, Markdown and LaTeX. Users' names stay text in each."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from dpl_core.spreadsheets import spreadsheet_text
from dpl_core.sweeps.table import Table

HEADINGS = {
    "source_path": "Source path",
    "target_path": "Target path",
    "accuracy": "Pseudo-label accuracy",
    "pixel_ratio": "Pixel ratio",
    "validation": "Validation",
    "source_only": "Source only",
    "source_only_long": "Control",
    "labelled_only": "Labels alone",
    "adapted": "Adapted",
    "dual": "Both paths",
}
STATES = {"waiting": "not started", "started": "unfinished", "stopped": "stopped early", "failed": "failed"}
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}
_LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}


class Sheet(NamedTuple):
    caption: str
    headings: list[str]
    rows: list[list[str]]


def overview(table: Table) -> Sheet:
    headings, seeds = ["Variant"], len(table["seeds"])
    for column in table["columns"]:
        headings += [HEADINGS[column], *["Paper"] * bool(table["paper_data"])]
    rows = []
    for row in table["rows"]:
        cells = [_name(table, row)]
        for column in table["columns"]:
            cells.append(_cell(row["scores"].get(column)))
            if table["paper_data"]:
                cells.append(f"{figure:.1f}" if (figure := row["paper"][column]) else "")
        rows.append(cells)
    caption = f"{table['title']}. Scores are mIoU unless named otherwise, in percent, " + (
        f"as mean ± standard deviation over {seeds} seeds." if seeds > 1 else "of one seed."
    )
    if table["paper_data"]:
        caption += f" The paper's figures are for {table['paper_data']}, with its own networks."
    return Sheet(" ".join([caption, *(f"Note: {note}." for note in table["notes"])]), headings, rows)


def as_markdown(table: Table) -> str:
    def text(value: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&#~$!]", r"\\\g<0>", value)

    def line(cells: list[str]) -> str:
        return f"| {' | '.join(map(text, cells))} |\n"

    return "\n".join(
        f"{text(sheet.caption)}\n\n{line(sheet.headings)}|---|{'---:|' * (len(sheet.headings) - 1)}\n"
        + "".join(map(line, sheet.rows))
        for sheet in _sheets(table)
    )


def as_latex(table: Table) -> str:
    def text(value: str) -> str:
        return value.translate(str.maketrans(_LATEX))

    def line(cells: list[str]) -> str:
        return " & ".join(map(text, cells)) + r" \\"

    lines = []
    for sheet in _sheets(table):
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{text(sheet.caption)}}}"]
        lines += [
            rf"\begin{{tabular}}{{l{'r' * (len(sheet.headings) - 1)}}}",
            r"\hline",
            line(sheet.headings),
            r"\hline",
        ]
        lines += [*map(line, sheet.rows), r"\hline", r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(lines)


def as_csv(table: Table) -> str:
    """Writes one figure on each line. The byte-order mark makes spreadsheets read the text as UTF-8."""
    stream = io.StringIO()
    writer = csv.writer(stream)
    writer.writerow(
        ["variant", "state", "measure", "class", "mean", "spread", "seeds", "paper_gta5_to_cityscapes"]
    )
    for row in table["rows"]:
        start = [spreadsheet_text(row["variant"]), row["state"]]
        for column, overall in row["scores"].items():
            writer.writerow([*start, column, "", *_numbers(overall), row.get("paper", {}).get(column)])
            for name, score in row["by_class"].get(column, {}).items():
                writer.writerow([*start, column, spreadsheet_text(name), *_numbers(score), None])
        if not row["scores"]:
            writer.writerow([*start, *[None] * 6])
    return "\ufeff" + stream.getvalue()


class Format(NamedTuple):
    suffix: str
    media_type: str
    write: Callable[[Table], str]


FORMATS = {
    "json": Format("json", "application/json", lambda table: json.dumps(table, indent=2) + "\n"),
    "csv": Format("csv", "text/csv", as_csv),
    "markdown": Format("md", "text/markdown", as_markdown),
    "latex": Format("tex", "text/x-tex", as_latex),
}


def _sheets(table: Table) -> Iterator[Sheet]:
    yield overview(table)
    for column in table["columns"]:
        rows = [row for row in table["rows"] if column in row["by_class"]]
        if names := list(dict.fromkeys(name for row in rows for name in row["by_class"][column])):
            cells = [
                [_name(table, row), *(_cell(row["by_class"][column].get(name)) for name in names)]
                for row in rows
            ]
            yield Sheet(f"{HEADINGS[column]}, by class.", ["Variant", *names], cells)


def _name(table: Table, row: dict[str, Any]) -> str:
    marks = ["best on validation"] * (row["variant"] == table["best"])
    for state, words in STATES.items():
        if seeds := [str(trial["seed"]) for trial in row["trials"] if trial["state"] == state]:
            marks.append(words if len(seeds) == len(row["trials"]) else f"seed {', '.join(seeds)} {words}")
    return f"{row['variant']} ({'; '.join(marks)})" if marks else row["variant"]


def _cell(score: dict[str, Any] | None) -> str:
    if not score:
        return ""
    return f"{score['mean']:.1f}" + ("" if score["spread"] is None else f" ± {score['spread']:.1f}")


def _numbers(score: dict[str, Any]) -> list[Any]:
    return [
        f"{score['mean']:.2f}",
        None if score["spread"] is None else f"{score['spread']:.2f}",
        len(score["values"]),
    ]
