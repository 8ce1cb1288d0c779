"""A sweep in MLflow: a parent run with the table, and a nested run for each trial."""

from collections.abc import Sequence
from itertools import groupby

from dpl_core.disk import exists
from dpl_core.spec.documents import merge
from dpl_core.store.events import Event
from dpl_core.store.files import read_json
from dpl_core.sweeps.folder import TRIAL_CHANGED, Record, SweepFolder
from dpl_core.sweeps.formats import FORMATS
from workers.tracking.datasets import log_datasets
from workers.tracking.runs import (
    RunMirror,
    log_result,
    loss_metrics,
    metric,
    params,
    set_state,
    upload_result,
)


class SweepMirror(RunMirror):
    @property
    def sweep(self) -> SweepFolder:
        return SweepFolder(self.folder.path)

    def mirror(self, events: Sequence[Event]) -> None:
        for event in events:
            if event["type"] == TRIAL_CHANGED and event["state"] != "waiting":
                self._log_trial(self.sweep.record(event["trial"]), event)
            elif event["type"] == "planned":
                self.client.set_tag(self.run_id, "mlflow.note.content", event["summary"])

    def upload(self, event: Event) -> None:
        if event["type"] == TRIAL_CHANGED and event["state"] == "succeeded":
            record = self.sweep.record(event["trial"])
            upload_result(self.client, self._trial_run(record, event), self.sweep.trial(record.id))
        elif event["type"] == "table_written":
            for each in FORMATS.values():
                self.client.log_artifact(self.run_id, str(self.sweep.table(each.suffix)))

    def _trial_run(self, record: Record, event: Event) -> str:
        return self.nested_run(record.job["name"], event, {"dpl.trial": record.id})

    def _log_trial(self, record: Record, event: Event) -> None:
        run_id, folder = self._trial_run(record, event), self.sweep.trial(record.id)
        chosen = read_json(folder.choices)["settings"] if exists(folder.choices) else {}
        self.client.log_batch(run_id, params=params(merge(record.job, chosen) | {"variant": record.variant}))
        log_datasets(self.client, run_id, record.job)
        if event["state"] != "started":
            losses = (each for _, each in folder.events.read() if each["type"] == "losses")
            for stage, points in groupby(losses, lambda each: each["stage"]):
                self.client.log_batch(run_id, metrics=loss_metrics(points, f"loss/{stage}"))
        if record.validation and event["state"] == "stopped":
            self.client.log_batch(run_id, metrics=[metric("validation_miou", max(record.validation), event)])
        if event["state"] == "succeeded":
            log_result(self.client, run_id, folder, event)
        set_state(self.client, self.experiment_id, run_id, event["state"], record.error)
