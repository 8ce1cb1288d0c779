"""Brings a job's outputs into a folder. Each file appears whole, and none of the user's is replaced."""

import os
import tempfile
import uuid
from functools import partial
from pathlib import Path
from urllib.parse import quote

from dpl_core.disk import is_dir, is_file
from dpl_core.errors import InputError
from dpl_core.store.files import file_digest, flush
from service.client.connection import SLOW_ANSWER, Connection, Progress, for_each_file
from service.uploads import require_relative

COMPLETION_MARKS = ("result.json", "table.json")  # These come last, since they say that all else is there.


def download_files(connection: Connection, route: str, folder: Path, progress: Progress | None) -> list[str]:
    """Downloads those artifacts of the job at `route` that the folder lacks. Returns all their names."""
    names = connection.patiently(partial(connection.request, "GET", f"{route}/artifacts")).json()["items"]
    _require_places(folder, names)
    present = [name for name in names if os.path.lexists(folder / name)]

    def is_same(name: str) -> bool:
        path = f"{route}/checksums/{quote(name)}"
        ask = partial(connection.request, "GET", path, timeout=SLOW_ANSWER)
        file = folder / name
        return is_file(file) and connection.patiently(ask).json()["sha256"] == file_digest(file)

    same = for_each_file("Comparing", is_same, present, progress)
    if others := [name for name, is_ours in zip(present, same, strict=True) if not is_ours]:
        more = f", as do {len(others) - 1:,} more" * (len(others) > 1)
        raise InputError(
            f"{folder / others[0]} exists and differs from the job's{more}; choose another folder"
        )

    missing = sorted(set(names) - set(present))
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".download-", dir=folder, ignore_cleanup_errors=True) as drafts:

        def fetch(name: str) -> None:
            draft = Path(drafts, uuid.uuid4().hex)
            connection.patiently(partial(_save, connection, f"{route}/artifacts/{quote(name)}", draft))
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            draft.rename(folder / name)

        for_each_file(
            "Downloading", fetch, (name for name in missing if name not in COMPLETION_MARKS), progress
        )
        for name in set(COMPLETION_MARKS).intersection(missing):
            fetch(name)
    return names


def _require_places(folder: Path, names: list[str]) -> None:
    """Refuses names that would land outside the folder, and a file that is where a folder must go."""
    for name in names:
        require_relative(name)
    for parent in sorted({folder, *(folder / part for name in names for part in Path(name).parents)}):
        if os.path.lexists(parent) and not is_dir(parent):
            raise InputError(f"{parent} exists and is not a folder; choose another folder")
        if not parent.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{parent} is a link that leads out of {folder}; choose another folder")


def _save(connection: Connection, path: str, file: Path) -> None:
    with connection.stream("GET", path) as response, file.open("wb") as stream:
        stream.writelines(response.iter_bytes())
    flush(file)
