"""Prints the commands' output. Users' names go out as text, never as markup or control codes."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from functools import cache
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table
from rich.text import Text

Document = dict[str, Any]

MODELS = {
    "source_only": "source only",
    "source_only_long": "control: source only, trained longer",
    "labelled_only": "the labelled target images alone",
    "adapted": "adapted",
    "dual": "adapted, both paths",
    "student": "student",
}


def console(*, stderr: bool = False) -> Console:
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not made.is_terminal:
        made.width = 1000  # Lines that go to a file or a pipe are not folded.
    return made


def plain(value: Any) -> str:
    return re.sub(
        r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], str(value)
    )


def say(text: str = "", *, stderr: bool = False) -> None:
    console(stderr=stderr).print(plain(text), soft_wrap=True)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2))


def report(document: Document, as_json: bool, show: Callable[[Document], None]) -> None:
    (print_json if as_json else show)(document)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    console().print(table)


def show_result(result: Document, folder: str) -> None:
    _show_models(result["scores"], result.get("costs") or {})
    if (student := result.get("student")) and student["agreement"] is not None:
        say(
            f"The student ({student['backbone']}) agrees with the adapted model on "
            f"{student['agreement']:.1f}% of the pixels of {student['images']:,} unseen target image(s)."
        )
    for note in result["notes"]:
        say(f"Note: {note}")
    say(result["verdict"])
    if to_label := result.get("to_label"):
        say(f"\nMost worth labelling, for 'labelled_target': {', '.join(to_label[:5])}")
    say(f"\nReport  {folder}/report.html\nResult  {folder}/result.json\nModel   {folder}/model")
    if "to_label" in result:  # Version 0.1.0 wrote neither that key nor this folder.
        say(f"        {folder}/source-only, for the model without adaptation")
    if "labelled_only" in result["scores"]:
        say(f"        {folder}/labelled-only, for the model of the target's labels alone")
    if student:
        say(f"        {folder}/student, for the small and quick model")


def _show_models(scores: Document, costs: Document) -> None:
    """Prints each model's score and cost, as far as the job has measured them."""

    def row(name: str) -> list[str]:
        cells = [MODELS[name]]
        if scores:
            cells.append(f"{scores[name]['miou']:.1f}" if name in scores else "")
        if cost := costs.get(name):
            width, height = cost["frame"]
            time = f"{cost['milliseconds']:,.0f} ms at {width}x{height} ({cost['hardware']})"
            cells += [decimal(cost["bytes"]), time]
        return cells

    if scores or costs:
        headings = ["Model", *["mIoU"] * bool(scores), *["Size", "Time a frame"] * bool(costs)]
        print_table(headings, map(row, scores | costs))
        say()


def show_prediction(result: Document, folder: str) -> None:
    for problem in result["problems"]:
        say(f"Problem: {problem}")
    left_out = f"; {result['unreadable']:,} image(s) have none, and the log names each"
    say(f"Wrote {result['images']:,} mask(s)" + left_out * bool(result["unreadable"]))
    say("Pixel values: " + "; ".join(f"{index} {name}" for index, name in enumerate(result["classes"])))
    say(f"\nMasks   {folder}/masks")


def show_plan(plan: Document, _folder: str = "") -> None:
    import yaml

    say(yaml.safe_dump(plan["job"], sort_keys=False, default_flow_style=None, allow_unicode=True, width=200))
    if choices := plan["choices"]:
        print_table(["Chosen by auto", "Value", "Reason"], (choice.values() for choice in choices))
        say()

    def row(stage: Document) -> list[Any]:
        time = "" if stage["seconds"] is None else timedelta(seconds=max(1, round(stage["seconds"])))
        return [
            stage["name"],
            stage["kind"],
            stage["steps"] or "",
            stage["key"][:12],
            "stored" * stage["cached"] or time,
        ]

    print_table(["Stage", "Kind", "Steps", "Key", "Time"], map(row, plan["stages"]))
    for note in plan["notes"]:
        say(f"\nNote: {note}")
    if estimate := plan["estimate"]:
        sizes = {"memory": "memory_bytes", "GPU memory": "gpu_memory_bytes", "disk": "disk_bytes"}
        needs = ", ".join(
            f"{decimal(estimate[key])} of {name}" for name, key in sizes.items() if estimate[key]
        )
        say(f"\nAbout {timedelta(seconds=estimate['seconds'])}, {needs}.")
        if estimate["machine_was_busy"]:
            say("Other work slowed the profiling. On an idle machine the job may be several times quicker.")


def show_workload(workload: Document, *, stderr: bool = False) -> None:
    for line in (workload["summary"], *(f"Note: {note}" for note in workload["notes"])):
        say(line, stderr=stderr)


def show_table(table: Document, folder: str) -> None:
    from dpl_core.sweeps.formats import overview

    sheet = overview(table)
    say(f"{sheet.caption}\n")
    print_table(sheet.headings, sheet.rows)
    for row in table["rows"]:
        for trial in (trial for trial in row["trials"] if trial["error"]):
            say(f"\nTrial {trial['id']} ({row['variant']}, seed {trial['seed']}) failed: {trial['error']}")
    say(f"\nTable   {folder}/table.md, .csv, .tex and .json\nTrials  {folder}/trials")


def time_left(progress: Document) -> str:
    return "" if progress.get("eta_seconds") is None else f"{timedelta(seconds=progress['eta_seconds'])} left"


def _bars() -> Progress:
    columns = [
        TextColumn("{task.description:34}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[note]}"),
    ]
    stream = console(stderr=True)
    return Progress(*columns, console=stream, transient=True, disable=not stream.is_terminal)


@contextmanager
def file_progress() -> Iterator[Callable[[str, int, int], None]]:
    """Yields a function that shows a bar, given its label, the files done and the files in all."""
    with _bars() as bars:
        task = bars.add_task("", note="", total=None)
        yield lambda what, done, total: bars.update(
            task, description=what, completed=done, total=total, note=f"{done}/{total}"
        )


@contextmanager
def transfer_progress() -> Iterator[Callable[[str, int, int], None]]:
    """Yields a function that shows a transfer as a bar or, without a terminal, as a line now and then."""
    is_terminal = console(stderr=True).is_terminal
    with ExitStack() as stack:
        bar = cache(lambda: stack.enter_context(file_progress()))  # A submission with no upload shows none.

        def show(what: str, done: int, total: int) -> None:
            if total and is_terminal:
                bar()(what, done, total)
            elif total and (done == total or done % max(100, total // 10) == 0):
                say(f"{what}: {done:,} of {total:,} file(s)", stderr=True)

        yield show


@contextmanager
def job_progress() -> Iterator[Callable[[Document], None]]:
    """Yields a function that shows a job's `progress` as bars or, without a terminal, as a line a stage."""
    with _bars() as bars:
        whole, part = bars.add_task("job", total=1, note=""), bars.add_task("", total=None, note="")
        shown = None

        def show(progress: Document) -> None:
            nonlocal shown
            stage, note = progress["stage"], f"{progress['fraction']:4.0%} {time_left(progress)}"
            bars.update(whole, completed=progress["fraction"], note=note)
            step, steps = progress["step"], progress["steps"]
            bars.update(
                part, description=stage, completed=step, total=steps, note=f"{step}/{steps}" * (steps > 1)
            )
            if bars.disable and stage != shown:
                say(f"{stage:36} {note}".rstrip(), stderr=True)
            shown = stage

        yield show
