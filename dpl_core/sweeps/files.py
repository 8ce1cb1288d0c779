"""Reads a sweep's file, and finds the paths that a sweep or a job names."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dpl_core.errors import InputError
from dpl_core.spec.documents import (
    PATH_SETTINGS,
    Document,
    absolute,
    look_up,
    merge,
    nested,
    parse_overrides,
    read_document,
    with_absolute_paths,
)
from dpl_core.spec.sweep import Sweep
from dpl_core.sweeps.trials import resolve_sweep

Change = Callable[[str], str]  # It is given a path, and returns the one to put in its place.


def read_sweep(file: Path, overrides: Sequence[str] = ()) -> Sweep:
    """Paths are relative to the file that gives them; those in `overrides`, to the current folder."""
    document = {"name": file.stem[:200], **read_document(file)}
    return sweep_in(document, file.absolute().parent, parse_overrides(overrides))


def sweep_in(document: Document, folder: Path, overrides: Document) -> Sweep:
    """Resolves a sweep whose paths are relative to `folder`."""
    document = _inlined(document, folder)
    if isinstance(overrides.get("job"), str):
        document.pop("job", None)
    return resolve_sweep(merge(document, _inlined(overrides, Path.cwd())))


def with_job_paths(job: Document, change: Change) -> Document:
    """Changes each path of a job. Malformed input is left for validation."""
    for section, keys in PATH_SETTINGS.items():
        for setting in (f"{section}.{key}" for key in keys):
            if isinstance(path := look_up(job, setting), str):
                job = merge(job, nested(setting, change(path)))
    return job


def with_sweep_paths(sweep: Document, change: Change) -> Document:
    """Changes each path of a sweep's job, and each among the values that the sweep tries."""
    if isinstance(job := sweep.get("job"), dict):
        sweep = sweep | {"job": with_job_paths(job, change)}
    for place in ("grid", "search.ranges"):
        if isinstance(choices := look_up(sweep, place), dict):
            changed = {
                setting: [_with_paths(setting, value, change) for value in values]
                for setting, values in choices.items()
                if isinstance(values, list)
            }
            sweep = merge(sweep, nested(place, changed))
    return sweep


def _with_paths(setting: str, value: Any, change: Change) -> Any:
    return look_up(with_job_paths(nested(setting, value), change), setting, value)


def _inlined(document: Document, folder: Path) -> Document:
    """Returns the sweep with the job's document in place of its path, and with every path absolute."""
    document = with_sweep_paths(dict(document), partial(absolute, folder=folder))
    if isinstance(job := document.get("job"), str):
        file = Path(absolute(job, folder))
        try:
            document["job"] = with_absolute_paths(read_document(file), file.parent)
        except InputError as error:
            raise InputError(f"job: {error}") from None
    return document
