"""Pins: which stages each job uses, so that `dpl gc` keeps them.

A pin lies in the store and counts while its job's folder exists. So it needs no database.
"""

import hashlib
import os
import socket
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock
from pydantic import BaseModel, ConfigDict

from dpl_core.disk import exists, matching
from dpl_core.store.files import read_json, write_json
from dpl_core.store.keys import Stage
from dpl_core.store.stages import Store


class Pin(BaseModel):
    model_config = ConfigDict(frozen=True)

    folder: str  # Relative to the store's parent if it lies there, so that the two can be moved together.
    keys: frozenset[str]
    host: str
    finished: bool = False

    def is_kept(self, store: Store) -> bool:
        """Whether the job still exists, which is assumed for another machine's folder outside the home."""
        elsewhere = Path(self.folder).is_absolute() and self.host != socket.gethostname()
        return elsewhere or exists(store.root.parent / self.folder)


def pin(store: Store, folder: Path, stages: Iterable[Stage]) -> None:
    """Pins a job's stages. Call it before looking for them in the store."""
    keys = frozenset(stage.key for stage in stages)
    record = Pin(folder=_name(store, folder), keys=keys, host=socket.gethostname())
    with pins_locked(store):
        write_json(_file(store, folder), record.model_dump(mode="json"))


def mark_finished(store: Store, folder: Path) -> None:
    if exists(file := _file(store, folder)):
        write_json(file, read_json(file) | {"finished": True})


def unpin(store: Store, folder: Path) -> None:
    _file(store, folder).unlink(missing_ok=True)


def read_pins(store: Store) -> Iterator[tuple[Path, Pin]]:
    for file in matching(store.root, "holds/[!.]*.json"):
        with suppress(FileNotFoundError):  # The service has just unpinned a deleted job.
            yield file, Pin(**read_json(file))


def pins_locked(store: Store) -> BaseFileLock:
    """Keeps jobs from pinning meanwhile, so that none comes to rely on a stage that is being removed."""
    return FileLock(store.root / "holds.lock")


def _name(store: Store, folder: Path) -> str:
    folder, home = folder.resolve(), store.root.parent.resolve()
    return str(folder.relative_to(home) if folder.is_relative_to(home) else folder)


def _file(store: Store, folder: Path) -> Path:
    return store.root / "holds" / f"{hashlib.sha256(os.fsencode(_name(store, folder))).hexdigest()[:32]}.json"
