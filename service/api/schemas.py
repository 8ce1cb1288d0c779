"""What the API returns."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field
from sqlalchemy import Row

from dpl_core.disk import exists
from dpl_core.store.files import read_json
from service.api.context import Context
from service.api.results import AnyResult
from service.jobs.tables import JobRow, State
from service.kinds import KINDS
from workers.attempt import Placement
from workers.tracking.view import headline


class Progress(BaseModel):
    stage: str
    step: int
    steps: int
    stage_number: int | None = None
    stages: int | None = None
    fraction: float = Field(description="The share of the whole job that is done")
    eta_seconds: int | None


class Failure(BaseModel):
    kind: Literal["input", "work"] = Field(description="Whether the job and its files are at fault")
    message: str


class Tracking(BaseModel):
    tracking_uri: str
    run_id: str | None
    url: str | None
    up_to_date: bool = Field(description="Whether MLflow has the job's state, metrics and artifacts")
    error: str | None = Field(description="Why MLflow lacks a part of the job")


class JobView(BaseModel):
    id: str
    kind: str = Field(json_schema_extra={"enum": list(KINDS)})
    name: str
    owner: str
    priority: int
    state: State
    created_at: datetime
    updated_at: datetime
    attempts: int
    device: str | None
    placement: Placement | None
    progress: Progress | None
    waiting_for: str | None
    error: Failure | None
    miou: float | None = Field(None, description="The adapted model's score on the test images")
    gain: float | None = Field(None, description="How far `miou` is above the better source-only model's")
    result: AnyResult | None = Field(description="A job's result.json, a sweep's table, or a plan")
    folder: str = Field(description="Where the server keeps the job's artifacts")
    mlflow: Tracking
    job: dict[str, Any] = Field(description="The document with its preset filled in, as far as that is known")
    choices: list[dict[str, Any]] = Field(description="What `auto` chose, and why, once the job has started")
    sweep: dict[str, Any] | None = Field(description="A sweep's document, apart from its job")
    workload: dict[str, Any] | None = Field(description="The trainings that a sweep needs and shares")


class JobPage(BaseModel):
    items: list[JobView]
    next_cursor: str | None


class EventPage(BaseModel):
    items: list[dict[str, Any]]
    next_cursor: str


class Picture(BaseModel):
    stage: str
    key: str


class PicturePage(BaseModel):
    items: list[Picture]


def live_fields(service: Context, job: JobRow | Row[Any]) -> dict[str, Any]:
    """Returns the fields of `JobView` that say which job it is, and those that change between transitions."""
    page = f"{service.mlflow_url}/#/experiments/{job.mlflow_experiment_id}/runs/{job.mlflow_run_id}"
    page += "?workflowType=machine_learning"  # Else the UI opens in its view for language models.
    is_mirrored = job.mirrored_version == job.version and not job.mlflow_error
    return {
        "id": job.id,
        "owner": job.owner,
        "folder": f"{service.jobs_folder}/{job.id}",
        "waiting_for": job.waiting_for,
        "mlflow": {
            "tracking_uri": service.mlflow_url,
            "run_id": job.mlflow_run_id,
            "url": page if job.mlflow_run_id else None,
            "up_to_date": is_mirrored or not KINDS[job.kind].mirror,
            "error": job.mlflow_error,
        },
    }


def job_view(service: Context, job: JobRow) -> JobView:
    kind, folder = KINDS[job.kind], service.settings.job_folder(job.id)
    file = kind.result_file(folder)
    result = read_json(file) if job.state == State.SUCCEEDED and exists(file) else None
    progress = folder.events.latest("progress", job.log_offset) if job.state != State.QUEUED else None
    if progress and job.state != State.RUNNING:
        progress["eta_seconds"] = None
    if progress and job.state == State.SUCCEEDED:
        progress["step"] = progress["steps"]
    if progress and job.state == State.PAUSED and "key" in progress:  # Later steps sent no event.
        progress["step"] = max(progress["step"], service.settings.store.saved_step(progress["key"]))
    return JobView(
        kind=job.kind,
        name=job.document["name"],
        priority=job.priority,
        state=job.state,
        created_at=job.created_at,
        updated_at=job.updated_at,
        attempts=job.attempts,
        device=job.placement["device"] if job.placement else None,
        placement=job.placement,
        progress=progress,
        error=job.error,
        result=result,
        **headline(result or {}),
        **live_fields(service, job),
        **kind.view(job.document, folder),
    )
