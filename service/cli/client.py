"""Uses the Python client from a terminal, with progress on standard error."""

from collections.abc import Sequence
from pathlib import Path

from service.cli.terminal import Document, job_progress, say, show_workload, transfer_progress
from service.client import ENDED, Client, Handle


def submit_file(
    client: Client, file: Path, overrides: Sequence[str], upload: bool, kind: str | None
) -> Handle:
    with transfer_progress() as show:
        return client.submit(file, upload, overrides=overrides, kind=kind, progress=show)


def follow_job(handle: Handle) -> Document:
    """Shows progress until the job ends, and returns the job."""
    waiting_for = workload = state = None
    with job_progress() as show:
        for job in handle.follow():
            if job["state"] in ENDED:
                break
            if job["waiting_for"] not in (None, waiting_for):
                say(f"Waiting for {job['waiting_for']}", stderr=True)
            if job["workload"] not in (None, workload):
                show_workload(job["workload"], stderr=True)
            if job["state"] == "paused" != state:
                say(f"Paused, until `dpl resume {handle.id}`", stderr=True)
            waiting_for, workload, state = job["waiting_for"], job["workload"], job["state"]
            if job["progress"]:
                show(job["progress"])
    return job
