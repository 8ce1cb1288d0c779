"""The routes that list, show, pause, resume, cancel and delete jobs of every kind."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from sqlalchemy import Text, cast, or_, select

from service.api.context import Context, FoundJob, OwnJob, RouteKind, Service
from service.api.listing import SLIM_JOBS, page_json
from service.api.schemas import JobPage, JobView, job_view
from service.jobs import transitions
from service.jobs.search import newest
from service.jobs.tables import JobRow, State
from service.jobs.transitions import ConflictError

router = APIRouter()

MAX_PAGE = 200
NO_NUL = r"^[^\x00]*$"  # SQL text cannot contain one.


@router.get("", response_model=JobPage)
def list_jobs(
    service: Service,
    kind: RouteKind,
    state: State | None = None,
    cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,9}$")] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 50,
    name: Annotated[
        str | None, Query(max_length=200, pattern=NO_NUL, description="A part of the name, in any case")
    ] = None,
    owner: Annotated[str | None, Query(max_length=64, pattern=NO_NUL)] = None,
) -> Response:
    """Lists the newest first. Pass `next_cursor` as `cursor` for the next page."""
    query = SLIM_JOBS.where(JobRow.kind == kind.name)
    if state:
        query = query.where(JobRow.state == state)
    if owner:
        query = query.where(JobRow.owner == owner)
    with service.database() as session:
        rows = newest(session, query, name, int(cursor) if cursor else None, limit + 1)
    next_cursor = str(rows[limit - 1].number) if len(rows) > limit else None
    return Response(page_json(service, rows[:limit], next_cursor), media_type="application/json")


@router.get("/{id}")
def get_job(service: Service, job: FoundJob) -> JobView:
    return job_view(service, job)


@router.post("/{id}/pause")
def pause_job(service: Service, job: OwnJob) -> JobView:
    """The workers write a checkpoint of the step that they are at, and free their resources."""
    return job_view(service, transitions.pause(service.database, job.id))


@router.post("/{id}/cancel")
def cancel_job(service: Service, job: OwnJob) -> JobView:
    """Finished stages and the last checkpoint are kept."""
    return job_view(service, transitions.cancel(service.database, job.id))


@router.post("/{id}/resume")
def resume_job(service: Service, job: OwnJob) -> JobView:
    """Queues a paused, failed or cancelled job again. It goes on from its last checkpoint."""
    return job_view(service, transitions.resume(service.database, job.id))


@router.delete("/{id}", status_code=204)
def delete_job(service: Service, job: OwnJob) -> None:
    """Stops the job, and removes it with its outputs. Its MLflow run stays, and its stages until `dpl gc`."""
    if dependent := _job_starting_from(service, job):
        raise ConflictError(
            f"{dependent.kind} {dependent.id} is {dependent.state}, and starts from a model of {job.id}; "
            f"let it end first, or have its owner, {dependent.owner}, cancel it"
        )
    transitions.delete(service.database, job.id)


def _job_starting_from(service: Context, job: JobRow) -> JobRow | None:
    """Finds an unfinished job that names this one or a file of it, and could never be resumed without it."""
    unfinished = JobRow.state.in_([State.QUEUED, State.RUNNING, State.PAUSED])
    document = cast(JobRow.document, Text)
    names_it = or_(document.contains(f"/jobs/{job.id}/"), document.icontains(f'"job:{job.id}'))
    with service.database() as session:
        return session.scalars(select(JobRow).where(unfinished, names_it)).first()
