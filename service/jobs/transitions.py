"""Every change of a job's state: one conditional UPDATE, with its event in the same transaction."""

import hashlib
import logging
import time
import uuid
from collections.abc import Iterable
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import func, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from dpl_core.spec.settings import Priority
from service.jobs.database import Database
from service.jobs.tables import ENDED, AttemptRow, JobRow, State, TransitionRow
from service.kinds import KINDS
from service.people import ADMIN
from workers.attempt import Placement

logger = logging.getLogger(__name__)


class ConflictError(Exception):
    """The request does not suit the job as it now is."""


class FullQueueError(Exception):
    """The queue already has DPL_MAX_QUEUED jobs."""


def create(
    database: Database,
    kind: str,
    document: dict[str, Any],
    idempotency_key: str | None,
    max_queued: int,
    owner: str = ADMIN,
) -> JobRow:
    """Queues a job, for the `Scheduler` to start. A repeated idempotency key returns the earlier job."""
    if idempotency_key and owner != ADMIN:  # No header contains a newline, so no two people's keys can meet.
        idempotency_key = f"{owner}\n{hashlib.sha256(idempotency_key.encode()).hexdigest()}"
    now = time.time()
    row = JobRow(
        id=KINDS[kind].id_prefix + uuid.uuid4().hex[:12],
        kind=kind,
        owner=owner,
        search_name=document["name"].casefold(),
        priority=_priority(document),
        idempotency_key=idempotency_key,
        document=document,
        state=State.QUEUED,
        version=1,
        created_at=now,
        updated_at=now,
    )
    try:
        with database.begin() as session:
            session.add(row)
            session.flush()  # First, so that a repeated request gets its job even from a full queue.
            if session.scalars(select(func.count()).where(JobRow.state == State.QUEUED)).one() > max_queued:
                raise FullQueueError(
                    f"{max_queued:,} jobs are queued, which is the limit (DPL_MAX_QUEUED); try again later"
                )
            _record(session, row.id, 1, now, State.QUEUED, "submitted")
        return row
    except IntegrityError:
        if idempotency_key is None:
            raise
    with database() as session:
        earlier = session.scalars(select(JobRow).where(JobRow.idempotency_key == idempotency_key)).one()
    # An earlier version stored the same request with fewer defaults filled in.
    if earlier.kind != kind or KINDS[kind].validated(earlier.document) != document:
        raise ConflictError(
            f"Idempotency-Key was used for another document, in {earlier.kind} {earlier.id}; use a new key"
        )
    return earlier


def _priority(document: dict[str, Any]) -> int:
    """A sweep without a priority of its own takes its job's."""
    if (given := document.get("priority")) is None:
        given = document.get("job", {}).get("priority")
    return TypeAdapter(Priority).validate_python(given) if given else 0


def find(database: Database, job_id: str) -> JobRow | None:
    """Returns the job as it now is, or None if there is none or it has been deleted."""
    with database() as session:
        return session.scalar(select(JobRow).where(JobRow.id == job_id, ~JobRow.deleted))


def move(
    database: Database, seen: JobRow, state: State, reason: str, *new_rows: AttemptRow, **changes: Any
) -> JobRow | None:
    """Moves a job to a state, and returns it. Changes nothing, and returns None, if it moved since `seen`."""
    now, version = time.time(), seen.version + 1
    values = {"state": state, "version": version, "updated_at": now, "waiting_for": None, "error": None}
    unmoved = update(JobRow).where(JobRow.id == seen.id, JobRow.version == seen.version)
    with database.begin() as session:
        if not session.connection().execute(unmoved.values(values | changes)).rowcount:
            return None
        _record(session, seen.id, version, now, state, reason)
        session.add_all(new_rows)
        return session.get(JobRow, seen.number)


def fail(database: Database, seen: JobRow, kind: str, message: str) -> None:
    move(database, seen, State.FAILED, message, error={"kind": kind, "message": _storable(message)})


def start(
    database: Database, seen: JobRow, attempt_id: str, placement: Placement, log_offset: int
) -> JobRow | None:
    """Records an attempt before it is submitted, so that any controller submits it under the same id."""
    number, where = seen.attempts + 1, placement.model_dump()
    attempt = AttemptRow(
        id=attempt_id, job_id=seen.id, job_version=seen.version + 1, placement=where, started_at=time.time()
    )
    changes = {"attempts": number, "placement": where, "log_offset": log_offset, "passes": 0}
    return move(database, seen, State.RUNNING, f"attempt {number}, on {placement.device}", attempt, **changes)


def set_waiting(database: Database, seen: JobRow, reason: str | None) -> None:
    """Shows what a job waits for, until its next transition. This is no transition itself."""
    set_places(database, [(seen, reason, seen.passes)])


def set_places(database: Database, places: Iterable[tuple[JobRow, str | None, int]]) -> None:
    """Records what each job waits for and how often it was passed, in one transaction for the whole queue."""
    if changed := [place for place in places if (place[0].waiting_for, place[0].passes) != place[1:]]:
        with database.begin() as session:
            for seen, reason, passes in changed:
                unmoved = update(JobRow).where(JobRow.id == seen.id, JobRow.version == seen.version)
                session.connection().execute(unmoved.values(waiting_for=reason, passes=passes))


def pause(database: Database, job_id: str) -> JobRow:
    return _on_request(database, job_id, (State.QUEUED, State.RUNNING), State.PAUSED, "paused")


def cancel(database: Database, job_id: str) -> JobRow:
    allowed = (State.QUEUED, State.RUNNING, State.PAUSED)
    return _on_request(database, job_id, allowed, State.CANCELLED, "cancelled")


def resume(database: Database, job_id: str) -> JobRow:
    allowed = (State.PAUSED, State.FAILED, State.CANCELLED)
    return _on_request(database, job_id, allowed, State.QUEUED, "resumed", interruptions=0, furthest=0)


def delete(database: Database, job_id: str) -> None:
    """Hides the job at once. The reconciler removes it when its workers are gone."""
    while job := find(database, job_id):  # Again only if something moved the job in between.
        state = State(job.state) if job.state in ENDED else State.CANCELLED
        hidden = {"deleted": True, "idempotency_key": None, "error": job.error}
        if move(database, job, state, "deleted on request", **hidden):
            return


def _on_request(
    database: Database, job_id: str, allowed: tuple[State, ...], state: State, verb: str, **changes: Any
) -> JobRow:
    while job := find(database, job_id):  # Again only if something moved the job in between.
        if job.state == state:
            return job
        if job.state not in allowed:
            raise ConflictError(
                f"{job.kind} {job_id} is {job.state}; only a {' or '.join(allowed)} one can be {verb}"
            )
        if moved := move(database, job, state, f"{verb} on request", **changes):
            return moved
    raise ConflictError(f"{job_id} has just been deleted")


def _record(session: Session, job_id: str, version: int, now: float, state: State, reason: str) -> None:
    session.add(
        TransitionRow(job_id=job_id, version=version, time=now, state=state, reason=_storable(reason))
    )
    logger.info("%s is %s: %s", job_id, state, reason, extra={"fields": {"job": job_id, "state": state}})


def _storable(text: str) -> str:
    """Escapes the NULs and surrogates that file names and Ray's logs can contain, but SQL text cannot."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\0")
