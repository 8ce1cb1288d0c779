"""Checking a job's files on the driver's node."""

import socket
from collections.abc import Iterable

from dpl_core.data.check import JobData, path_problems
from dpl_core.errors import InputError
from dpl_core.plan.spec import Job
from dpl_core.store.events import EventLog
from workers.attempt import MOUNT, OUTCOME, Attempt


def require_paths_here(job: Job, attempt: Attempt) -> None:
    """The service saw these paths when the job was submitted, so the node may be at fault."""
    if not attempt.single_machine and (problems := path_problems(job, attempt.data_roots)):
        raise InputError(*(f"on node {socket.gethostname()}, {problem}" for problem in problems), MOUNT)


def require_same_data(events: EventLog, data: Iterable[JobData]) -> None:
    """Other training data means other stages: unasked, an attempt would throw away all that was trained."""
    digests: dict[str, list[str]] = {"source": [], "target": []}
    for each in data:
        digests["source"] += [each.source.images.digest, each.source.digest]
        digests["target"] += [each.target.digest]
    earlier = digests
    for _, event in events.read():
        if event["type"] == "data_read":
            earlier = event["digests"]
        elif event["type"] == OUTCOME and (event["error"] or {}).get("kind") == "input":
            earlier = digests  # The user has been told, and has resumed the job all the same.
    if changed := [role for role in digests if digests[role] != earlier[role]]:
        raise InputError(
            f"{' and '.join(changed)}: the files have changed since the job began. Restore them and resume "
            "the job to keep its progress, or resume it as it is to start again on the new data."
        )
    events.append("data_read", digests=digests)
