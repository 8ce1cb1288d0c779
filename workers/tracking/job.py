"""A job in MLflow: one run with its model, and a nested run for each stage."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import numpy as np

from dpl_core.disk import exists
from dpl_core.method.metrics import score, scored_indexes
from dpl_core.store.events import Event
from dpl_core.store.files import read_json
from dpl_core.store.stages import PICTURE, RECORD
from workers.tracking.model import save_pyfunc
from workers.tracking.runs import RunMirror, log_result, loss_metrics, metric, params, upload_result


@dataclass
class JobMirror(RunMirror):
    stage_runs: dict[str, str] = field(default_factory=dict)

    def mirror(self, events: Sequence[Event]) -> None:
        wanted = (event for event in events if event["type"] != "progress")
        for (kind, _), group in groupby(wanted, lambda event: (event["type"], event.get("key"))):
            first, *rest = group
            match kind:
                case "device":
                    for name in ("device", "precision"):
                        self.client.set_tag(self.run_id, f"dpl.{name}", first[name])
                case "settled":
                    self._log_choices(first)
                case "stage_started":
                    self.client.update_run(self._stage_run(first), status="RUNNING")
                case "losses":
                    self._log_losses([first, *rest])
                case "stage_finished":
                    self._finish_stage(first)
                case "results_written":
                    log_result(self.client, self.run_id, self.folder, first)

    def upload(self, event: Event) -> None:
        match event["type"]:
            case "settled":
                self.client.log_dict(self.run_id, {"choices": event["choices"]}, "choices.json")
            case "stage_finished" if exists(picture := self.store.folder(event["key"]) / PICTURE):
                self.client.log_artifact(self._stage_run(event), str(picture))
                self.client.log_artifact(self.run_id, str(picture), f"pictures/{event['stage']}")
            case "results_written":
                upload_result(self.client, self.run_id, self.folder)
                with tempfile.TemporaryDirectory() as scratch:
                    save_pyfunc(self.folder.model, Path(scratch, "model"))
                    self.client.log_artifacts(self.run_id, str(Path(scratch, "model")), "model")

    def _log_choices(self, event: Event) -> None:
        """MLflow lets no parameter change, so only the artifact follows a job whose data was replaced."""
        logged = self.client.get_run(self.run_id).data.params
        new = [param for param in params(event["settings"]) if param.key not in logged]
        self.client.log_batch(self.run_id, params=new)

    def _stage_run(self, event: Event) -> str:
        key = event["key"]
        if key not in self.stage_runs:
            self.stage_runs[key] = self.nested_run(event["stage"], event, {"dpl.stage": key})
        return self.stage_runs[key]

    def _log_losses(self, events: list[Event]) -> None:
        """Logs losses in the stage's run and, under the stage's name, in the job's."""
        for run_id, prefix in (
            (self._stage_run(events[0]), "loss"),
            (self.run_id, f"loss/{events[0]['stage']}"),
        ):
            self.client.log_batch(run_id, metrics=loss_metrics(events, prefix))

    def _finish_stage(self, event: Event) -> None:
        run_id, folder = self._stage_run(event), self.store.folder(event["key"])
        if exists(folder / RECORD):  # The store may have been emptied during an outage.
            record = read_json(folder / RECORD)
            figures = {
                name: value for name, value in record["summary"].items() if isinstance(value, int | float)
            }
            if "confusion" in record["summary"]:
                classes = self.document["classes"]
                scored = scored_indexes(classes, self.document["score_classes"])
                scores = score(np.array(record["summary"]["confusion"]), classes, scored)
                figures["stage_miou"] = scores["miou"]  # Not `miou`, which sorts only whole jobs.
            metrics = [metric(name, value, event) for name, value in figures.items()]
            self.client.log_batch(run_id, metrics=metrics, params=params(record["recipe"]))
        self.client.set_tag(run_id, "dpl.cached", event["cached"])
        self.client.set_terminated(run_id, "FINISHED", end_time=int(event["time"] * 1000))
