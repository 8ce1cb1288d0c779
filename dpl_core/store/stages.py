"""The stage store: finished stages by key, and the checkpoints of unfinished ones."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dpl_core.disk import is_dir, is_file, matching
from dpl_core.store.files import flush, read_json, write_json
from dpl_core.store.keys import Stage
from dpl_core.store.leases import Lease

FORMAT = 1
RECORD = "stage.json"
PICTURE = "picture.jpg"

Summary = dict[str, Any]


@dataclass(frozen=True)
class Store:
    root: Path

    def folder(self, key: str) -> Path:
        return self.root / "stages" / key

    def has(self, stage: Stage) -> bool:
        return is_file(self.folder(stage.key) / RECORD)

    def summary(self, stage: Stage) -> Summary:
        return read_json(self.folder(stage.key) / RECORD)["summary"]

    def checkpoints(self, key: str) -> Path:
        return self.root / "checkpoints" / key

    def saved_step(self, key: str) -> int:
        """The step from which an unfinished training would go on."""
        names = (path.name for path in matching(self.checkpoints(key), "[0-9]*-*.pt"))
        return max((int(name.partition("-")[0]) for name in names), default=0)

    def lease(self, stage: Stage, owner: str) -> Lease:
        """The lease on computing a stage. It only saves work: publishing is safe without it."""
        return Lease(self.leases / stage.key, owner)

    @property
    def leases(self) -> Path:
        return self.root / "claims"

    @property
    def features(self) -> Path:
        return self.root / "features"

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """Yields a private folder for a stage's outputs. Its lock tells others that it is still in use."""
        self.remove_dead_drafts()
        with _removing(folder := self.root / "drafts" / uuid.uuid4().hex):
            folder.mkdir(parents=True)
            yield folder

    def remove_dead_drafts(self) -> None:
        for folder in filter(is_dir, matching(self.root, "drafts/*")):
            with suppress(Timeout), _removing(folder):
                pass

    def publish(self, stage: Stage, draft: Path, summary: Summary) -> None:
        """Makes a draft the stage's result. The first to do so wins, and later ones change nothing."""
        write_json(draft / RECORD, {"format": FORMAT, "recipe": stage.recipe, "summary": summary})
        flush(draft)
        folder = self.folder(stage.key)
        folder.parent.mkdir(exist_ok=True)
        try:
            draft.rename(folder)
        except OSError:
            if not self.has(stage):
                raise
        shutil.rmtree(self.checkpoints(stage.key), ignore_errors=True)


@contextmanager
def _removing(folder: Path) -> Iterator[None]:
    lock = folder.with_suffix(".lock")
    with FileLock(lock, timeout=0):
        try:
            yield
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            lock.unlink(missing_ok=True)
