"""Reads a sweep's file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dpl_core.errors import InputError
from dpl_core.spec.documents import (
    PATH_SETTINGS,
    Document,
    absolute,
    merge,
    parse_overrides,
    read_document,
    with_absolute_paths,
)
from dpl_core.spec.sweep import Sweep
from dpl_core.sweeps.trials import resolve_sweep


def read_sweep(file: Path, overrides: Sequence[str] = ()) -> Sweep:
    """Paths are relative to the file that gives them; those in `overrides`, to the current folder."""
    document = _inlined({"name": file.stem[:200], **read_document(file)}, file.absolute().parent)
    given = parse_overrides(overrides)
    if isinstance(given.get("job"), str):
        document.pop("job", None)
    return resolve_sweep(merge(document, _inlined(given, Path.cwd())))


def _inlined(document: Document, folder: Path) -> Document:
    """Returns the sweep with the job's document in place of its path, and with every path absolute."""
    document, job = dict(document), document.get("job")
    if isinstance(job, str):
        file = Path(absolute(job, folder))
        try:
            document["job"] = with_absolute_paths(read_document(file), file.parent)
        except InputError as error:
            raise InputError(f"job: {error}") from None
    elif isinstance(job, dict):
        document["job"] = with_absolute_paths(job, folder)
    if "grid" in document:
        document["grid"] = _with_paths(document["grid"], folder)
    if isinstance(search := document.get("search"), dict) and "ranges" in search:
        document["search"] = search | {"ranges": _with_paths(search["ranges"], folder)}
    return document


def _with_paths(choices: Any, folder: Path) -> Any:
    """Makes the paths among each setting's values absolute. Malformed input is left for validation."""
    if not isinstance(choices, dict):
        return choices
    return {
        name: [_located(name, value, folder) for value in values] if isinstance(values, list) else values
        for name, values in choices.items()
    }


def _located(setting: str, value: Any, folder: Path) -> Any:
    section, _, key = setting.partition(".")
    if key in PATH_SETTINGS.get(section, ()) and isinstance(value, str):
        return absolute(value, folder)
    return with_absolute_paths({setting: value}, folder)[setting]
