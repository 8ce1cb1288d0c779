"""The paths of one job's outputs, log and records."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from dpl_core.disk import exists, is_dir
from dpl_core.errors import InputError
from dpl_core.store.events import Event, EventLog
from dpl_core.store.leases import Lease


@dataclass(frozen=True)
class JobFolder:
    path: Path
    lease: Lease | None = None  # Of the attempt that writes here.
    listener: Callable[[Event], None] | None = None  # Is told each event that this process appends.

    @property
    def events(self) -> EventLog:
        return EventLog(self.path / "events.jsonl", self.lease, self.listener)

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

    @property
    def source_only(self) -> Path:
        return self.path / "source-only"

    @property
    def labelled_only(self) -> Path:
        return self.path / "labelled-only"

    @property
    def student(self) -> Path:
        return self.path / "student"

    @property
    def samples(self) -> Path:
        """A few target images, on which exports are checked. Model folders get shipped, and hold none."""
        return self.path / "samples"

    @property
    def outputs(self) -> tuple[Path, ...]:
        """What a finished job may leave. `result.json` is last, since it marks the others as complete."""
        models = self.model, self.source_only, self.labelled_only, self.student
        return *models, self.samples, self.scores, self.report, self.result

    def require_no_foreign_files(self) -> None:
        """Refuses a folder in which a job would read, replace or move someone else's files."""
        if exists(self.path) and not is_dir(self.path):
            raise InputError(f"--out: {self.path} is a file; give a folder")
        logged = {event["type"] for _, event in self.events.read()}
        written_after = {
            self.events.path: "progress",
            self.choices: "settled",
            **dict.fromkeys(self.outputs, "planned"),
        }
        for path, kind in written_after.items():
            if exists(path) and kind not in logged:
                raise InputError(
                    f"--out: {path} is not from an earlier run and would be replaced; choose another folder"
                )
