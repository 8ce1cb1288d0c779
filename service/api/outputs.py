"""The events, log and artifacts of a job or sweep, and a sweep's table."""

import asyncio
import json
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Header, HTTPException, Query
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, PlainTextResponse, Response, StreamingResponse

from dpl_core.spec.sweep import Sweep
from dpl_core.sweeps.folder import SweepFolder
from dpl_core.sweeps.formats import FORMATS
from dpl_core.sweeps.table import build_table
from service.api.context import Context, FoundJob, RouteKind, Service, find_job
from service.api.schemas import EventPage
from service.jobs.database import OUTAGES
from service.jobs.history import CURSOR_PATTERN, START, events_after
from service.jobs.tables import ENDED, JobRow
from service.kinds import KINDS, Kind

router = APIRouter(prefix="/{id}")
sweep_router = APIRouter(prefix="/v1/sweeps/{id}", tags=["sweeps"])

MAX_EVENTS = 1000
MAX_LOG_BYTES = 2**20
POLL_SECONDS = 0.5
EVENT_STREAM = "text/event-stream"


@router.get("/events", response_model=EventPage, responses={200: {"content": {EVENT_STREAM: {}}}})
def get_events(
    service: Service,
    kind: RouteKind,
    job: FoundJob,
    cursor: Annotated[str, Query(pattern=CURSOR_PATTERN)] = START,
    limit: Annotated[int, Query(ge=1, le=MAX_EVENTS)] = MAX_EVENTS,
    accept: Annotated[str, Header()] = "",
    last_event_id: Annotated[str | None, Header(pattern=CURSOR_PATTERN)] = None,
) -> EventPage | Response:
    """Returns a page of events or, with `Accept: text/event-stream`, streams them until the job ends."""
    cursor = last_event_id or cursor
    if EVENT_STREAM in accept:
        headers = {"Cache-Control": "no-cache"}
        return StreamingResponse(
            _stream(service, kind, job.id, cursor), media_type=EVENT_STREAM, headers=headers
        )
    events = events_after(service.database, job.id, service.settings.job_folder(job.id).events, cursor, limit)
    return EventPage(items=events, next_cursor=events[-1]["id"] if events else cursor)


async def _stream(service: Context, kind: Kind, job_id: str, cursor: str) -> AsyncIterator[str]:
    log = service.settings.job_folder(job_id).events
    while True:
        try:
            ended = (await run_in_threadpool(find_job, service, kind, job_id)).state in ENDED
            events = await run_in_threadpool(events_after, service.database, job_id, log, cursor, MAX_EVENTS)
        except HTTPException:  # The job has been deleted.
            return
        except OUTAGES:
            ended, events = False, []
        for event in events:
            cursor = event["id"]
            yield f"id: {cursor}\nevent: {event['type']}\ndata: {json.dumps(event)}\n\n"
        if not events:
            if ended:
                return
            yield ":\n\n"  # A comment, which keeps proxies from closing the connection.
            await asyncio.sleep(POLL_SECONDS)


@router.get("/logs", response_class=PlainTextResponse)
def get_logs(service: Service, job: FoundJob, offset: Annotated[int, Query(ge=0, lt=2**40)] = 0) -> Response:
    """Returns up to 1 MiB of the log from a byte offset. `X-Next-Offset` gives the next offset."""
    content, path = b"", service.settings.job_folder(job.id).log
    if path.exists():
        with path.open("rb") as stream:
            stream.seek(offset)
            content = stream.read(MAX_LOG_BYTES)
    content = content[: content.rfind(b"\n") + 1] or content
    return PlainTextResponse(content, headers={"X-Next-Offset": str(offset + len(content))})


@router.get("/artifacts")
def list_artifacts(service: Service, job: FoundJob) -> dict[str, list[str]]:
    return {"items": list(_artifacts(service, job))}


@router.get("/artifacts/{path:path}", response_class=FileResponse)
def get_artifact(service: Service, job: FoundJob, path: str) -> Response:
    artifacts = _artifacts(service, job)
    if path not in artifacts:
        raise HTTPException(
            404,
            f"there is no artifact '{path}'; there are {', '.join(list(artifacts)[:20]) or 'none yet'}",
        )
    return FileResponse(artifacts[path], headers={"Content-Security-Policy": "sandbox"})


@sweep_router.get("/table", responses={200: {"content": {each.media_type: {} for each in FORMATS.values()}}})
def get_table(
    service: Service, job: FoundJob, format: Literal["json", "csv", "markdown", "latex"] = "json"
) -> Response:
    """Returns the sweep's table, with the trials that have ended so far."""
    table = build_table(Sweep(**job.document), SweepFolder(service.settings.job_folder(job.id).path))
    return Response(FORMATS[format].write(table), media_type=FORMATS[format].media_type)


def _artifacts(service: Context, job: JobRow) -> dict[str, Path]:
    """A request only picks from this list, so no spelling of a path can reach another file."""
    folder = service.settings.job_folder(job.id)
    return {
        path.relative_to(folder.path).as_posix(): path
        for path in KINDS[job.kind].artifacts(folder)
        if path.is_file() and path.resolve().is_relative_to(folder.path.resolve())
    }
