"""A sweep in MLflow: a parent run with the table, and a nested run for each trial."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from dpl_core.spec.documents import merge
from dpl_core.store.events import Event
from dpl_core.store.files import read_json
from dpl_core.sweeps.folder import TRIAL_CHANGED, Record, SweepFolder
from dpl_core.sweeps.formats import FORMATS
from workers.tracking.runs import (
    find_or_create,
    log_result,
    loss_metrics,
    metric,
    params,
    set_state,
    upload_result,
)


@dataclass(frozen=True)
class SweepMirror:
    client: Any
    experiment_id: str
    run_id: str
    folder: SweepFolder

    def mirror(self, events: Sequence[Event]) -> None:
        """Logs the events' parameters, metrics and tags. `upload` sends their artifacts."""
        for event in events:
            if event["type"] == TRIAL_CHANGED and event["state"] != "waiting":
                self._log_trial(self.folder.record(event["trial"]), event)
            elif event["type"] == "planned":
                self.client.set_tag(self.run_id, "mlflow.note.content", event["summary"])

    def upload(self, event: Event) -> None:
        """Sends the artifacts that an event announces."""
        if event["type"] == TRIAL_CHANGED and event["state"] == "succeeded":
            record = self.folder.record(event["trial"])
            upload_result(self.client, self._trial_run(record, event), self.folder.trial(record.id))
        elif event["type"] == "table_written":
            for each in FORMATS.values():
                self.client.log_artifact(self.run_id, str(self.folder.table(each.suffix)))

    def _trial_run(self, record: Record, event: Event) -> str:
        tags = {"mlflow.parentRunId": self.run_id, "dpl.trial": record.id}
        return find_or_create(self.client, self.experiment_id, record.job["name"], event["time"], tags)

    def _log_trial(self, record: Record, event: Event) -> None:
        run_id, folder = self._trial_run(record, event), self.folder.trial(record.id)
        chosen = read_json(folder.choices)["settings"] if folder.choices.exists() else {}
        self.client.log_batch(run_id, params=params(merge(record.job, chosen) | {"variant": record.variant}))
        if event["state"] != "started":
            losses = (each for _, each in folder.events.read() if each["type"] == "losses")
            for stage, points in groupby(losses, lambda each: each["stage"]):
                self.client.log_batch(run_id, metrics=loss_metrics(points, f"loss/{stage}"))
        if record.validation and event["state"] == "stopped":
            self.client.log_batch(run_id, metrics=[metric("validation_miou", max(record.validation), event)])
        if event["state"] == "succeeded":
            log_result(self.client, run_id, folder, event)
        set_state(self.client, self.experiment_id, run_id, event["state"], record.error)
