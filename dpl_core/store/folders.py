"""Where one job's own files lie."""

from dataclasses import dataclass
from pathlib import Path

from dpl_core.store.events import EventLog


@dataclass(frozen=True)
class JobFolder:
    path: Path
    lease: Path | None = None  # Of the attempt that writes here; see `leases`.

    @property
    def events(self) -> EventLog:
        return EventLog(self.path / "events.jsonl", self.lease)

    @property
    def log(self) -> Path:
        return self.path / "job.log"

    @property
    def manifests(self) -> Path:
        return self.path / ".manifests"

    @property
    def choices(self) -> Path:
        return self.path / "choices.json"

    @property
    def result(self) -> Path:
        return self.path / "result.json"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def scores(self) -> Path:
        return self.path / "scores.csv"

    @property
    def model(self) -> Path:
        return self.path / "model"
