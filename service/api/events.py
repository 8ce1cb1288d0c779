"""A job's events, as pages or as a stream, and the pictures of the stages that they name."""

import json
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Query
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import Response, StreamingResponse

from dpl_core.disk import exists
from dpl_core.store.events import Event
from dpl_core.store.stages import PICTURE
from service.api.context import Context, FoundJob, Service
from service.api.outputs import ANY_FILE
from service.api.schemas import EventPage, Picture, PicturePage
from service.jobs.database import OUTAGES
from service.jobs.history import CURSOR_PATTERN, START, events_after
from service.jobs.tables import ENDED, JobRow
from service.jobs.watcher import Mark, Watcher

router = APIRouter(prefix="/{id}")

MAX_EVENTS = 1000
KEEP_ALIVE_SECONDS = 5
KEEP_ALIVE = ":\n\n"  # A comment, which keeps proxies from closing the connection.
EVENT_STREAM, JPEG = "text/event-stream", "image/jpeg"


@router.get("/events", response_model=EventPage, responses={200: {"content": {EVENT_STREAM: {}}}})
def get_events(
    service: Service,
    job: FoundJob,
    cursor: Annotated[str, Query(pattern=CURSOR_PATTERN)] = START,
    limit: Annotated[int, Query(ge=1, le=MAX_EVENTS)] = MAX_EVENTS,
    progress: Annotated[bool, Query(description="Whether to include the events of each second")] = True,
    accept: Annotated[str, Header()] = "",
    last_event_id: Annotated[str | None, Header(pattern=CURSOR_PATTERN)] = None,
) -> EventPage | Response:
    """Returns a page of events or, with `Accept: text/event-stream`, streams them until the job ends."""
    cursor, log = last_event_id or cursor, service.settings.job_folder(job.id).events
    read = partial(events_after, service.database, job.id, log, progress=progress)
    if EVENT_STREAM in accept:
        stream = _stream(service.watcher, job.id, Mark(job.version, job.state, log.size()), read, cursor)
        return StreamingResponse(stream, media_type=EVENT_STREAM, headers={"Cache-Control": "no-cache"})
    events = read(cursor, limit)
    return EventPage(items=events, next_cursor=events[-1]["id"] if events else cursor)


async def _stream(
    watcher: Watcher, job_id: str, mark: Mark | None, read: Callable[[str, int], list[Event]], cursor: str
) -> AsyncIterator[str]:
    sent_up_to, keep_alive_at = None, 0.0
    while mark:
        with suppress(*OUTAGES):
            while mark != sent_up_to:
                if events := await run_in_threadpool(read, cursor, MAX_EVENTS):
                    cursor = events[-1]["id"]
                    yield "".join(map(_as_message, events))
                if len(events) < MAX_EVENTS:
                    sent_up_to = mark
            if mark.state in ENDED:
                return
        if time.monotonic() > keep_alive_at:
            keep_alive_at = time.monotonic() + KEEP_ALIVE_SECONDS
            yield KEEP_ALIVE
        with suppress(*OUTAGES):
            mark = await watcher.next_mark(job_id)


def _as_message(event: Event) -> str:
    return f"id: {event['id']}\nevent: {event['type']}\ndata: {json.dumps(event)}\n\n"


@router.get("/pictures")
def list_pictures(service: Service, job: FoundJob) -> PicturePage:
    """Lists the finished stages that have a picture, for as long as the store keeps them."""
    stages = _finished_stages(service, job).items()
    return PicturePage(
        items=[Picture(stage=name, key=key) for key, name in stages if exists(_picture(service, key))]
    )


@router.get("/pictures/{key}", response_class=Response, responses={200: ANY_FILE})
def get_picture(service: Service, job: FoundJob, key: str) -> Response:
    if key in _finished_stages(service, job):
        with suppress(FileNotFoundError):
            cache = {"Cache-Control": "private, max-age=86400"}
            return Response(_picture(service, key).read_bytes(), media_type=JPEG, headers=cache)
    raise HTTPException(404, f"{job.kind} {job.id} has no picture with that key; /pictures lists them")


def _finished_stages(service: Context, job: JobRow) -> dict[str, str]:
    """Returns the name of each stage that the job has finished, by its key."""
    events = (event for _, event in service.settings.job_folder(job.id).events.read())
    return {event["key"]: event["stage"] for event in events if event["type"] == "stage_finished"}


def _picture(service: Context, key: str) -> Path:
    return service.settings.store.folder(key) / PICTURE
