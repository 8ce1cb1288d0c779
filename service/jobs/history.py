"""A job's events: its transitions from SQL and its event log, as one resumable sequence."""

from heapq import merge
from itertools import islice, pairwise

from sqlalchemy import select

from dpl_core.store.events import Event, EventLog
from service.jobs.database import Database
from service.jobs.tables import State, TransitionRow

START = "0-0"
CURSOR_PATTERN = r"^[0-9]{1,9}-[0-9]{1,18}$"  # The last transition's version, and the offset in the log.


def events_after(
    database: Database, job_id: str, log: EventLog, cursor: str, limit: int, *, progress: bool = True
) -> list[Event]:
    """Returns the events after a cursor, in order of time. Each event's `id` is the cursor after it."""
    version, offset = map(int, cursor.split("-"))
    later = select(TransitionRow).where(TransitionRow.job_id == job_id, TransitionRow.version > version)
    with database() as session:
        rows = session.scalars(later.order_by(TransitionRow.version).limit(limit)).all()
    transitions = (
        (row.version, 0, {"type": "state", "time": row.time, "state": row.state, "reason": row.reason})
        for row in rows
    )
    logged = ((0, end, event) for end, event in log.read(offset) if progress or event["type"] != "progress")
    events = []
    for new_version, end, event in islice(
        merge(transitions, logged, key=lambda entry: entry[2]["time"]), limit
    ):
        version, offset = max(version, new_version), max(offset, end)
        events.append({"id": f"{version}-{offset}", **event})
    return events


def running_spans(database: Database, job_id: str) -> list[tuple[float, float]]:
    """Returns when the job started and stopped running, each time. A span that goes on ends at its start."""
    query = select(TransitionRow).where(TransitionRow.job_id == job_id).order_by(TransitionRow.version)
    with database() as session:
        rows = list(session.scalars(query))
    return [(row.time, after.time) for row, after in pairwise(rows + rows[-1:]) if row.state == State.RUNNING]
