"""What the end of its attempt means for a job: success, failure, or another attempt."""

import signal
from typing import Any

from dpl_core.errors import FULL_DISK
from dpl_core.store.events import Event, EventLog
from service.jobs import transitions
from service.jobs.database import Database
from service.jobs.tables import AttemptRow, JobRow, State
from workers.attempt import DISK_FULL, HOME_UNSEEN, MOUNT_ADVICE, OUTCOME, STALLED
from workers.retries import RetryBudget

GOES_ON = "the job goes on from its last checkpoint"
RESTARTED = "the cluster was restarted"
MAX_QUOTE = 300  # Characters of Ray's message that an error repeats.


def conclude(database: Database, attempt: AttemptRow, presumed: dict[str, str], events: EventLog) -> None:
    """Moves a job on as its driver said, or with the `presumed` error if the driver said nothing."""
    job, outcome = attempt.job, outcome_of(attempt, events)
    error = outcome["error"] if outcome else presumed
    if not error:
        transitions.move(database, job, State.SUCCEEDED, "finished")
    elif error["kind"] != "interruption":
        transitions.fail(database, job, **error)
    elif error["message"] == RESTARTED and not _had_begun(job, events):  # It cannot have caused the restart.
        transitions.move(database, job, State.QUEUED, f"{RESTARTED}; {GOES_ON}")
    else:
        _try_again(database, job, error["message"], events)


def outcome_of(attempt: AttemptRow, events: EventLog) -> Event | None:
    outcome = events.latest(OUTCOME, attempt.job.log_offset)
    return outcome if outcome and outcome["attempt"] == attempt.id else None


def _had_begun(job: JobRow, events: EventLog) -> bool:
    """Whether the last attempt was at work on the job's data, and not just starting or waiting."""
    progress = events.latest("progress", job.log_offset)
    return bool((progress and not progress.get("waiting")) or events.latest("stage_started", job.log_offset))


def error_from_ray(on_ray: dict[str, Any] | None) -> dict[str, str]:
    """Infers why a driver ended from what Ray says of it, which is None if Ray has forgotten it."""
    if not on_ray:
        return {"kind": "interruption", "message": RESTARTED}
    status = on_ray.get("driver_exit_code")
    # Ray's message ends with the driver's own output.
    said = (on_ray["message"] or "").strip().rpartition("\n")[2][-MAX_QUOTE:]
    if status == DISK_FULL:
        return {"kind": "work", "message": FULL_DISK}
    if status == HOME_UNSEEN:
        return {"kind": "work", "message": f"{said}. {MOUNT_ADVICE}"}
    if on_ray["status"] == "RUNNING":
        return {"kind": "interruption", "message": "its heartbeat stopped, though Ray says that it runs"}
    if on_ray["status"] == "PENDING":
        return {"kind": "interruption", "message": "Ray did not start its driver within DPL_STALL_SECONDS"}
    if status == STALLED:
        return {"kind": "interruption", "message": "it made no step for DPL_STALL_SECONDS"}
    how = "was killed" if status in (-signal.SIGKILL, 128 + signal.SIGKILL) else f"died ({said})"
    return {"kind": "interruption", "message": f"its driver {how}"}


def _try_again(database: Database, job: JobRow, cause: str, events: EventLog) -> None:
    budget = RetryBudget(job.interruptions, job.furthest).after(events, job.log_offset)
    if message := budget.final_error(cause):
        transitions.fail(database, job, "work", message)
    else:
        changes = {"interruptions": budget.count, "furthest": budget.furthest}
        transitions.move(database, job, State.QUEUED, f"{cause}; {GOES_ON}", **changes)
