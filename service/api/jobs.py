"""Submitting, listing and steering jobs."""

from typing import Annotated

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request, Response
from sqlalchemy import select

from dpl_core.data.check import path_problems
from dpl_core.errors import InputError
from dpl_core.limits import MAX_DOCUMENT_BYTES
from dpl_core.plan.documents import parse_document, resolve_job
from service.api.context import FoundJob, Service, find_job
from service.api.schemas import JobPage, JobView, job_view
from service.jobs import transitions
from service.jobs.tables import JobRow, State

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

MAX_PAGE = 200
_JOB_SCHEMA = {"schema": {"$ref": "#/components/schemas/Job"}}
_JOB_BODY = {"required": True, "content": {"application/json": _JOB_SCHEMA, "application/yaml": _JOB_SCHEMA}}


async def _limited_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_DOCUMENT_BYTES:
            raise HTTPException(413, f"the document is larger than {MAX_DOCUMENT_BYTES:,} bytes")
    return bytes(body)


@router.post("", status_code=201, openapi_extra={"requestBody": _JOB_BODY})
def submit_job(
    service: Service,
    request: Request,
    response: Response,
    body: Annotated[bytes, Depends(_limited_body)],
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
) -> JobView:
    """Checks the document and its paths now. The job itself reads every file before it trains."""
    job = resolve_job(parse_document(body, is_json="json" in request.headers.get("content-type", "")))
    if problems := path_problems(job, service.settings.data_root):
        raise InputError(*problems)
    row = transitions.create(service.database, job, idempotency_key)
    response.headers["Location"] = f"{router.prefix}/{row.id}"
    return job_view(service, row)


@router.get("")
def list_jobs(
    service: Service,
    state: State | None = None,
    cursor: Annotated[str | None, Query(pattern=r"^\d{1,9}$")] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 50,
) -> JobPage:
    """Newest first."""
    query = select(JobRow).order_by(JobRow.number.desc()).limit(limit + 1)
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
def cancel_job(service: Service, job: FoundJob) -> JobView:
    """Finished stages and the last checkpoint are kept."""
    transitions.cancel(service.database, job.id)
    return job_view(service, find_job(service, job.id))


@router.post("/{id}/resume")
def resume_job(service: Service, job: FoundJob) -> JobView:
    """Queues a failed or cancelled job again. It goes on from its last checkpoint."""
    transitions.resume(service.database, job.id)
    return job_view(service, find_job(service, job.id))
