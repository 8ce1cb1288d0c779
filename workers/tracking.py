"""Mirrors a job's event log into MLflow: one run for the job, and a nested run for each stage.

Mirroring the same events twice changes nothing, since runs are found by tag and each metric carries
its event's time. So the caller may simply try again after an outage.
"""

import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec

import dpl_core
from dpl_core.method.metrics import score, scored_indexes
from dpl_core.store.events import Event
from dpl_core.store.files import read_json
from dpl_core.store.folders import JobFolder
from dpl_core.store.stages import PICTURE, RECORD, Store

EXPERIMENT = "dpl"
MAX_PARAM_LENGTH = 6000
RUN_STATUS = {"succeeded": "FINISHED", "failed": "FAILED", "cancelled": "KILLED"}
MODEL_REQUIREMENTS = ("numpy", "opencv-python-headless", "pillow", "pydantic", "safetensors", "timm", "torch")


def open_run(client: Any, job_id: str, job: dict[str, Any], created_at: float) -> tuple[str, str]:
    """The ids of the job's experiment and run, which are made if need be."""
    experiment = client.get_experiment_by_name(EXPERIMENT)
    if experiment and experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    experiment_id = experiment.experiment_id if experiment else client.create_experiment(EXPERIMENT)
    # Without this the UI takes the experiment for one about language models, and hides the runs.
    client.set_experiment_tag(experiment_id, "mlflow.experimentKind", "custom_model_development")
    run_id = _find_or_create(client, experiment_id, job["name"], created_at, {"dpl.job": job_id})
    client.log_batch(run_id, params=_params(job))
    return experiment_id, run_id


@dataclass
class RunMirror:
    client: Any
    experiment_id: str
    run_id: str
    job: dict[str, Any]
    folder: JobFolder
    store: Store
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
                    self._log_results(first)

    def set_state(self, state: str, error: str | None) -> None:
        self.client.set_tag(self.run_id, "dpl.state", state)
        self.client.set_tag(self.run_id, "dpl.error", (error or "")[:MAX_PARAM_LENGTH])
        if state not in RUN_STATUS:
            self.client.update_run(self.run_id, status="RUNNING")
            return
        unfinished = f"tags.`mlflow.parentRunId` = '{self.run_id}' and attributes.status = 'RUNNING'"
        for run in self.client.search_runs([self.experiment_id], unfinished):
            self.client.set_terminated(run.info.run_id, RUN_STATUS[state])
        self.client.set_terminated(self.run_id, RUN_STATUS[state])

    def _log_choices(self, event: Event) -> None:
        """MLflow lets no parameter change, so only the artifact follows a job whose data was replaced."""
        logged = self.client.get_run(self.run_id).data.params
        params = [param for param in _params(event["settings"]) if param.key not in logged]
        self.client.log_batch(self.run_id, params=params)
        self.client.log_dict(self.run_id, {"choices": event["choices"]}, "choices.json")

    def _stage_run(self, event: Event) -> str:
        key = event["key"]
        if key not in self.stage_runs:
            tags = {"mlflow.parentRunId": self.run_id, "dpl.stage": key}
            self.stage_runs[key] = _find_or_create(
                self.client, self.experiment_id, event["stage"], event["time"], tags
            )
        return self.stage_runs[key]

    def _log_losses(self, events: list[Event]) -> None:
        """In the stage's run and, under the stage's name, in the job's."""
        for run_id, prefix in (
            (self._stage_run(events[0]), "loss"),
            (self.run_id, f"loss/{events[0]['stage']}"),
        ):
            metrics = [
                _metric(f"{prefix}/{name}", value, event, event["step"])
                for event in events
                for name, value in event["losses"].items()
            ]
            self.client.log_batch(run_id, metrics=metrics)

    def _finish_stage(self, event: Event) -> None:
        run_id, folder = self._stage_run(event), self.store.folder(event["key"])
        if (folder / RECORD).exists():  # The store may have been emptied during an outage.
            record = read_json(folder / RECORD)
            figures = {
                name: value for name, value in record["summary"].items() if isinstance(value, int | float)
            }
            if "confusion" in record["summary"]:
                classes = self.job["classes"]
                scored = scored_indexes(classes, self.job["score_classes"])
                # Not `miou`, so that sorting by that compares jobs alone.
                figures["stage_miou"] = score(np.array(record["summary"]["confusion"]), classes, scored)[
                    "miou"
                ]
            metrics = [_metric(name, value, event) for name, value in figures.items()]
            self.client.log_batch(run_id, metrics=metrics, params=_params(record["recipe"]))
        if (folder / PICTURE).exists():
            self.client.log_artifact(run_id, str(folder / PICTURE))
            self.client.log_artifact(self.run_id, str(folder / PICTURE), f"pictures/{event['stage']}")
        self.client.set_tag(run_id, "dpl.cached", event["cached"])
        self.client.set_terminated(run_id, "FINISHED", end_time=int(event["time"] * 1000))

    def _log_results(self, event: Event) -> None:
        result = read_json(self.folder.result)
        self.client.log_batch(self.run_id, metrics=list(_result_metrics(result, event)))
        self.client.set_tag(self.run_id, "mlflow.note.content", result["verdict"])
        for path in filter(Path.exists, (self.folder.result, self.folder.report, self.folder.scores)):
            self.client.log_artifact(self.run_id, str(path))
        with tempfile.TemporaryDirectory() as scratch:
            _save_pyfunc(self.folder.model, Path(scratch, "model"))
            self.client.log_artifacts(self.run_id, str(Path(scratch, "model")), "model")


def is_gone(error: Exception) -> bool:
    """Whether someone has deleted the run, so that trying again is of no use."""
    return isinstance(error, MlflowException) and (
        error.error_code == "RESOURCE_DOES_NOT_EXIST" or "must be in the 'active' state" in error.message
    )


def metric_names(classes: Sequence[str]) -> dict[str, str]:
    """A distinct name that MLflow accepts for each class. Plain names stay as they are."""
    names = {name: name for name in classes if re.fullmatch(r"\w([\w -]*\w)?", name)}
    for name in classes:
        if name not in names:
            plain = re.sub(r"[^\w-]+", " ", name).strip() or "class"
            while plain.casefold() in {taken.casefold() for taken in names.values()}:
                plain += "_"
            names[name] = plain
    return names


def _result_metrics(result: dict[str, Any], event: Event) -> Iterator[Metric]:
    names = metric_names(result["classes"])
    for model, scores in result["scores"].items():
        prefix = "" if model == "adapted" else f"{model}/"
        yield _metric(f"{prefix}miou", scores["miou"], event)
        yield from (_metric(f"{prefix}iou/{names[name]}", iou, event) for name, iou in scores["iou"].items())
    for model, gain in result["gains"].items():
        yield _metric(f"gain_over/{model}", gain["miou"], event)
    for entry in result["rounds"]:
        parts = {name: part for name, part in entry.items() if isinstance(part, dict)}
        if shares := parts.get("predicted_shares"):
            parts["predicted_shares"] = {names[name]: share for name, share in shares.items()}
        for name, value in _flattened(parts, "/"):
            if value is not None:
                yield _metric(f"rounds/{name}", value, event, entry["round"])


def _save_pyfunc(model: Path, path: Path) -> None:
    """With `dpl_core` inside, so that the model loads where dpl-service is not installed."""
    pixel_type = np.dtype("uint16" if read_json(model / "model.json")["white_level"] else "uint8")
    mlflow.pyfunc.save_model(
        str(path),
        loader_module="dpl_core.results.pyfunc",
        data_path=str(model),
        code_paths=[str(Path(dpl_core.__file__).parent)],
        pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in MODEL_REQUIREMENTS],
        signature=ModelSignature(
            inputs=Schema([TensorSpec(pixel_type, (-1, -1, -1, 3))]),
            outputs=Schema([TensorSpec(np.dtype("uint8"), (-1, -1, -1))]),
            params=ParamSchema([ParamSpec("dual", "boolean", False)]),
        ),
    )


def _find_or_create(
    client: Any, experiment_id: str, name: str, started_at: float, tags: dict[str, str]
) -> str:
    query = " and ".join(f"tags.`{tag}` = '{value}'" for tag, value in tags.items())
    if found := client.search_runs([experiment_id], query, max_results=1):
        return found[0].info.run_id
    return client.create_run(experiment_id, int(started_at * 1000), tags, name).info.run_id


def _metric(name: str, value: float, event: Event, step: int = 0) -> Metric:
    return Metric(name, float(value), int(event["time"] * 1000), step)


def _params(document: dict[str, Any]) -> list[Param]:
    return [
        Param(
            name,
            (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:MAX_PARAM_LENGTH],
        )
        for name, value in _flattened(document, ".")
        if value is not None
    ]


def _flattened(document: dict[str, Any], separator: str) -> Iterator[tuple[str, Any]]:
    for name, value in document.items():
        if isinstance(value, dict) and name != "mapping":  # A mapping's keys are not valid names.
            yield from ((f"{name}{separator}{inner}", item) for inner, item in _flattened(value, separator))
        else:
            yield name, value
