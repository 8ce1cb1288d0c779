"""Listing and steering jobs and sweeps."""

from typing import Annotated

from fastapi import APIRouter, Query
from sqlalchemy import select

from service.api.context import FoundJob, RouteKind, Service, find_job
from service.api.schemas import JobPage, JobView, job_view
from service.jobs import transitions
from service.jobs.tables import JobRow, State

router = APIRouter()

MAX_PAGE = 200


@router.get("")
def list_jobs(
    service: Service,
    kind: RouteKind,
    state: State | None = None,
    cursor: Annotated[str | None, Query(pattern=r"^\d{1,9}$")] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 50,
) -> JobPage:
    """Newest first."""
    query = select(JobRow).where(JobRow.kind == kind).order_by(JobRow.number.desc()).limit(limit + 1)
    if state:
        query = query.where(JobRow.state == state)
    if cursor:
        query = query.where(JobRow.number < int(cursor))
    with service.database() as session:
        rows = session.scalars(query).all()
    next_cursor = str(rows[limit - 1].number) if len(rows) > limit else None
    return JobPage(items=[job_view(service, row) for row in rows[:limit]], next_cursor=next_cursor)


@router.get("/{id}")
def get_job(service: Service, job: FoundJob) -> JobView:
    return job_view(service, job)


@router.post("/{id}/cancel")
def cancel_job(service: Service, kind: RouteKind, job: FoundJob) -> JobView:
    """Finished stages and the last checkpoint are kept."""
    transitions.cancel(service.database, job.id)
    return job_view(service, find_job(service, kind, job.id))


@router.post("/{id}/resume")
def resume_job(service: Service, kind: RouteKind, job: FoundJob) -> JobView:
    """Queues a failed or cancelled job again. It goes on from its last checkpoint."""
    transitions.resume(service.database, job.id)
    return job_view(service, find_job(service, kind, job.id))
