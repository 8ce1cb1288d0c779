"""What the end of its attempt means for a job: success, failure, or another attempt."""

import signal
from typing import Any

from sqlalchemy.orm import Session

from dpl_core.errors import FULL_DISK
from dpl_core.store.events import EventLog
from service.jobs import transitions
from service.jobs.tables import AttemptRow, JobRow, State
from workers.attempt import DISK_FULL, HOME_UNSEEN, MOUNT, OUTCOME, STALLED
from workers.setbacks import Setbacks

GOES_ON = "the job goes on from its last checkpoint"
RAYS_WORDS = 300  # Characters


def conclude(session: Session, attempt: AttemptRow, on_ray: dict[str, Any] | None, events: EventLog) -> None:
    """The driver's own word comes before Ray's, which only knows an exit status."""
    job = attempt.job
    outcome = events.latest(OUTCOME, job.log_offset)
    if outcome and outcome["attempt"] != attempt.id:
        outcome = None
    error = outcome["error"] if outcome else _without_a_word(on_ray) if on_ray else None
    if outcome and not error:
        transitions.move(session, job, State.SUCCEEDED, "finished")
    elif error and error["kind"] != "interruption":
        transitions.fail(session, job, **error)
    elif error and on_ray:
        _try_again(session, job, error["message"], events)
    else:  # Not the job's doing, so no setback.
        transitions.move(session, job, State.QUEUED, f"the cluster was restarted; {GOES_ON}")


def _without_a_word(on_ray: dict[str, Any]) -> dict[str, str]:
    status = on_ray.get("driver_exit_code")
    # Ray's message ends with the driver's own output.
    said = (on_ray["message"] or "").strip().rpartition("\n")[2][-RAYS_WORDS:]
    if status == DISK_FULL:
        return {"kind": "work", "message": FULL_DISK}
    if status == HOME_UNSEEN:
        return {"kind": "work", "message": f"{said}. {MOUNT}"}
    if on_ray["status"] == "RUNNING":
        return {"kind": "interruption", "message": "its heartbeat stopped, though Ray says that it runs"}
    if status == STALLED:
        return {"kind": "interruption", "message": "it made no step for DPL_STALL_SECONDS"}
    how = "was killed" if status in (-signal.SIGKILL, 128 + signal.SIGKILL) else f"died ({said})"
    return {"kind": "interruption", "message": f"its driver {how}"}


def _try_again(session: Session, job: JobRow, cause: str, events: EventLog) -> None:
    setbacks = Setbacks(job.setbacks, job.furthest).after(events, job.log_offset)
    if verdict := setbacks.verdict(cause):
        transitions.fail(session, job, "work", verdict)
    else:
        changes = {"setbacks": setbacks.count, "furthest": setbacks.furthest}
        transitions.move(session, job, State.QUEUED, f"{cause}; {GOES_ON}", **changes)
