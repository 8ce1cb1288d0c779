"""Every change of a job's state: one conditional UPDATE, with its event in the same transaction."""

import time
import uuid
from typing import Any

from sqlalchemy import select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from service.jobs.database import Database
from service.jobs.tables import AttemptRow, JobRow, State, TransitionRow
from workers.attempt import SWEEP_MARK, Kind, Placement


class ConflictError(Exception):
    """The request does not suit the job as it now is."""


def create(database: Database, kind: Kind, document: dict[str, Any], idempotency_key: str | None) -> JobRow:
    now = time.time()
    row = JobRow(
        id=SWEEP_MARK * (kind == "sweep") + uuid.uuid4().hex[:12],
        kind=kind,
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
            session.flush()
            session.add(
                TransitionRow(job_id=row.id, version=1, time=now, state=row.state, reason="submitted")
            )
        return row
    except IntegrityError:
        if idempotency_key is None:
            raise
    with database() as session:
        earlier = session.scalars(select(JobRow).where(JobRow.idempotency_key == idempotency_key)).one()
    if earlier.document != document:
        raise ConflictError(
            f"Idempotency-Key was used for another document, in {earlier.kind} {earlier.id}; use a new key"
        )
    return earlier


def move(session: Session, seen: JobRow, state: State, reason: str, **changes: Any) -> bool:
    """False, with nothing changed, if the job has moved since it was `seen`."""
    now, version = time.time(), seen.version + 1
    values = {
        "state": state,
        "version": version,
        "updated_at": now,
        "waiting_for": None,
        "error": None,
        **changes,
    }
    unmoved = update(JobRow).where(JobRow.id == seen.id, JobRow.version == seen.version).values(values)
    if not session.connection().execute(unmoved).rowcount:
        return False
    session.add(TransitionRow(job_id=seen.id, version=version, time=now, state=state, reason=reason))
    return True


def start(session: Session, seen: JobRow, placement: Placement, log_offset: int) -> AttemptRow | None:
    """The attempt is recorded before it is submitted, under an id that a second submission would repeat."""
    number, where = seen.attempts + 1, placement.model_dump()
    reason = f"attempt {number}, on {placement.device}"
    if not move(
        session, seen, State.RUNNING, reason, attempts=number, placement=where, log_offset=log_offset
    ):
        return None
    attempt = AttemptRow(
        id=f"dpl-{seen.id}-{number}",
        job_id=seen.id,
        job_version=seen.version + 1,
        placement=where,
        started_at=time.time(),
    )
    session.add(attempt)
    return attempt


def cancel(database: Database, job_id: str) -> None:
    _on_request(database, job_id, (State.QUEUED, State.RUNNING), State.CANCELLED, "cancelled")


def resume(database: Database, job_id: str) -> None:
    _on_request(database, job_id, (State.FAILED, State.CANCELLED), State.QUEUED, "resumed")


def _on_request(database: Database, job_id: str, allowed: tuple[State, ...], state: State, verb: str) -> None:
    while True:  # Again only if the reconciler moved the job in between.
        with database.begin() as session:
            job = session.scalars(select(JobRow).where(JobRow.id == job_id)).one()
            if job.state == state:
                return
            if job.state not in allowed:
                raise ConflictError(
                    f"{job.kind} {job_id} is {job.state}; only a {' or '.join(allowed)} one can be {verb}"
                )
            if move(session, job, state, f"{verb} on request"):
                return
