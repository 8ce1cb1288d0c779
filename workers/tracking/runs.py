"""Runs, parameters and metrics, as jobs and sweeps both need them."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, Param, ViewType
from mlflow.exceptions import MlflowException

from dpl_core.disk import exists, is_file, matching
from dpl_core.store.events import Event
from dpl_core.store.files import read_json
from dpl_core.store.folders import JobFolder
from dpl_core.store.stages import Store
from workers.tracking.datasets import log_datasets
from workers.tracking.view import VIEW_TAG, headline, saved_view

MAX_PARAM_LENGTH = 6000
RUN_STATUS = {"succeeded": "FINISHED", "failed": "FAILED", "cancelled": "KILLED", "stopped": "KILLED"}
BY_CLASS = ("iou", "predicted_shares", "class_accuracy")


@dataclass
class RunMirror(ABC):
    """Copies the events of one job, of any kind, into its MLflow run."""

    client: Any
    experiment_id: str
    run_id: str
    document: dict[str, Any]
    folder: JobFolder
    store: Store
    owner: str

    @abstractmethod
    def mirror(self, events: Sequence[Event]) -> None:
        """Logs the events' parameters, metrics and tags."""

    @abstractmethod
    def upload(self, event: Event) -> None:
        """Sends the artifacts that an event announces."""

    def lacks_model(self) -> bool:
        """Whether the job's model has a file of which the run has no whole copy."""
        files = {
            (path.name, path.stat().st_size) for path in matching(self.folder.model, "*") if is_file(path)
        }
        copies = self.client.list_artifacts(self.run_id, "model/data/model") if files else []
        return not files <= {(Path(copy.path).name, copy.file_size) for copy in copies}

    def nested_run(self, name: str, event: Event, tags: dict[str, str]) -> str:
        """Returns the id of the nested run with these tags, which is made if need be."""
        tags = {"mlflow.parentRunId": self.run_id, **tags}
        return _find_or_create(self.client, self.experiment_id, name, event["time"], tags, self.owner)


def open_experiment(client: Any, name: str) -> str:
    """Returns the experiment's id, and makes it and its saved view if need be. A deleted one stays so."""
    experiment = client.get_experiment_by_name(name)
    # Without a kind, the UI takes the experiment for one about language models, and hides the runs.
    tags = {"mlflow.experimentKind": "custom_model_development", VIEW_TAG: saved_view()}
    if not experiment:
        return client.create_experiment(name, tags=tags)
    if experiment.lifecycle_stage != "deleted":
        for tag in tags.keys() - experiment.tags.keys():
            client.set_experiment_tag(experiment.experiment_id, tag, tags[tag])
    return experiment.experiment_id


def open_run(
    client: Any, experiment_name: str, job_id: str, document: dict[str, Any], started_at: float, owner: str
) -> tuple[str, str]:
    """Returns the ids of the job's experiment and run, which are made if need be."""
    experiment = client.get_experiment_by_name(experiment_name)
    if experiment and experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    experiment_id = open_experiment(client, experiment_name)
    run_id = _find_or_create(client, experiment_id, document["name"], started_at, {"dpl.job": job_id}, owner)
    client.log_batch(run_id, params=params(document))
    log_datasets(client, run_id, document)
    return experiment_id, run_id


def restore_run(client: Any, run_id: str) -> bool:
    """Undoes any deletion of a run, its experiment or its nested runs. Returns False if it is lost."""
    try:
        run = client.get_run(run_id).info
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return False
        raise
    if run.lifecycle_stage == "deleted":
        if client.get_experiment(run.experiment_id).lifecycle_stage == "deleted":
            client.restore_experiment(run.experiment_id)
        client.restore_run(run_id)
    nested = f"tags.`mlflow.parentRunId` = '{run_id}'"
    for each in client.search_runs([run.experiment_id], nested, ViewType.DELETED_ONLY):
        client.restore_run(each.info.run_id)
    return True


def metric_names(classes: Sequence[str]) -> dict[str, str]:
    """Returns a distinct name that MLflow accepts for each class. Plain names stay as they are."""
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
    if (gain := headline(result).get("gain")) is not None:
        yield metric("gain", gain, event)
    for model, scores in result["scores"].items():
        prefix = "" if model == "adapted" else f"{model}/"
        yield metric(f"{prefix}miou", scores["miou"], event)
        yield from (metric(f"{prefix}iou/{names[name]}", iou, event) for name, iou in scores["iou"].items())
    if validation := result["rounds"][result["selected_round"]].get("validation"):
        yield metric("validation_miou", validation["miou"], event)
    for model, gain in result["gains"].items():
        yield metric(f"gain_over/{model}", gain["miou"], event)
    for entry in result["rounds"]:
        parts = {name: part for name, part in entry.items() if isinstance(part, dict)}
        for name, value in _flattened(_renamed(parts, names), "/"):
            if value is not None:
                yield metric(f"rounds/{name}", value, event, entry["round"])


def _renamed(figures: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    """Replaces class names by those that MLflow accepts, wherever figures are given by class."""
    renamed = dict(figures)
    for key, value in figures.items():
        if key in BY_CLASS:
            renamed[key] = {names[name]: figure for name, figure in value.items()}
        elif isinstance(value, dict):
            renamed[key] = _renamed(value, names)
    return renamed


def set_state(
    client: Any, experiment_id: str, run_id: str, state: str, error: str | None, seconds: float | None = None
) -> None:
    """Gives a run the job's state. If that ends the run, its unfinished nested runs end too.

    MLflow shows the time from a run's start to its end, so the end is put `seconds` of work after the start.
    """
    client.set_tag(run_id, "dpl.state", state)
    client.set_tag(run_id, "dpl.error", (error or "")[:MAX_PARAM_LENGTH])
    if state not in RUN_STATUS:
        client.update_run(run_id, status="RUNNING")
        return
    unfinished = f"tags.`mlflow.parentRunId` = '{run_id}' and attributes.status = 'RUNNING'"
    for run in client.search_runs([experiment_id], unfinished):
        client.set_terminated(run.info.run_id, RUN_STATUS[state])
    end_time = None if seconds is None else client.get_run(run_id).info.start_time + int(seconds * 1000)
    client.set_terminated(run_id, RUN_STATUS[state], end_time)


def loss_metrics(events: Iterable[Event], prefix: str) -> list[Metric]:
    return [
        metric(f"{prefix}/{name}", value, event, event["step"])
        for event in events
        for name, value in event["losses"].items()
    ]


def log_result(client: Any, run_id: str, folder: JobFolder, event: Event) -> None:
    result = read_json(folder.result)
    client.log_batch(run_id, metrics=list(_result_metrics(result, event)))
    client.set_tag(run_id, "mlflow.note.content", result["verdict"])


def upload_result(client: Any, run_id: str, folder: JobFolder) -> None:
    for path in filter(exists, (folder.result, folder.report, folder.scores)):
        client.log_artifact(run_id, str(path))


def _find_or_create(
    client: Any, experiment_id: str, name: str, started_at: float, tags: dict[str, str], owner: str
) -> str:
    query = " and ".join(f"tags.`{tag}` = '{value}'" for tag, value in tags.items())
    if found := client.search_runs([experiment_id], query, ViewType.ALL, max_results=1):
        if found[0].info.lifecycle_stage == "deleted":
            client.restore_run(found[0].info.run_id)
        return found[0].info.run_id
    tags = {**tags, "mlflow.user": owner}
    return client.create_run(experiment_id, int(started_at * 1000), tags, name).info.run_id


def metric(name: str, value: float, event: Event, step: int = 0) -> Metric:
    return Metric(name, float(value), int(event["time"] * 1000), step)


def params(document: dict[str, Any]) -> list[Param]:
    return [
        Param(name, _as_text(value)[:MAX_PARAM_LENGTH])
        for name, value in _flattened(document, ".")
        if value is not None
    ]


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _flattened(document: dict[str, Any], separator: str) -> Iterator[tuple[str, Any]]:
    for name, value in document.items():
        if isinstance(value, dict) and name != "mapping":  # A mapping's keys are not valid names.
            yield from ((f"{name}{separator}{inner}", item) for inner, item in _flattened(value, separator))
        else:
            yield name, value
