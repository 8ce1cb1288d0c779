"""A job's events, as pages or as a stream."""

import asyncio
import json
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Query
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import Response, StreamingResponse

from service.api.context import Context, FoundJob, RouteKind, Service, find_job
from service.api.schemas import EventPage
from service.jobs.database import OUTAGES
from service.jobs.history import CURSOR_PATTERN, START, events_after
from service.jobs.tables import ENDED
from service.kinds import Kind

router = APIRouter(prefix="/{id}")

MAX_EVENTS = 1000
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
