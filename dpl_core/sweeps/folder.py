"""Where a sweep keeps its trials. Each is a job's folder, with a record of the trial's state."""

import hashlib
import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from dpl_core.disk import exists, matching
from dpl_core.store.files import read_json, write_json
from dpl_core.store.folders import JobFolder
from dpl_core.store.leases import require_lease

TRIAL_FILE = "trial.json"
TRIAL_CHANGED = "trial"  # The event with a trial's `trial` id and its new `state`.

TrialState = Literal["waiting", "started", "succeeded", "stopped", "failed"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    created_at: float
    variant: str
    settings: dict[str, Any]
    job: dict[str, Any]  # Its preset is filled in, so that a resumed sweep runs the same job.
    state: TrialState = "waiting"
    error: str | None = None
    validation: list[float] = []  # In a search: the mIoU of each round so far.


@dataclass(frozen=True)
class SweepFolder(JobFolder):
    @property
    def workload(self) -> Path:
        return self.path / "workload.json"

    @property
    def hardware(self) -> Path:
        return self.path / "hardware.json"

    @property
    def trials(self) -> Path:
        return self.path / "trials"

    def table(self, suffix: str) -> Path:
        return self.path / f"table.{suffix}"

    def trial(self, trial_id: str) -> JobFolder:
        return JobFolder(self.trials / trial_id, self.lease)

    def record(self, trial_id: str) -> Record:
        return Record(**read_json(self.trial(trial_id).path / TRIAL_FILE))

    def records(self) -> list[Record]:
        found = (self.record(path.parent.name) for path in matching(self.trials, f"*/{TRIAL_FILE}"))
        return sorted(found, key=lambda record: record.created_at)

    def enrol(self, variant: str, settings: dict[str, Any], job: dict[str, Any]) -> Record:
        """Creates a trial's record, or returns the one that an earlier attempt created."""
        trial_id = hashlib.sha256(json.dumps([variant, settings, job["seed"]]).encode()).hexdigest()[:8]
        if not exists(path := self.trial(trial_id).path / TRIAL_FILE):
            record = Record(id=trial_id, created_at=time.time(), variant=variant, settings=settings, job=job)
            write_json(path, record.model_dump())
        return self.record(trial_id)

    def update(self, trial_id: str, **changes: Any) -> Record:
        require_lease(self.lease)
        before = self.record(trial_id)
        after = before.model_copy(update=changes)
        write_json(self.trial(trial_id).path / TRIAL_FILE, after.model_dump())
        if after.state != before.state:
            self.events.append(TRIAL_CHANGED, trial=trial_id, name=after.job["name"], state=after.state)
        return after
