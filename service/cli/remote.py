"""The commands that talk to a service."""

import os
import pkgutil
import time
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from service.cli.options import AsJson, Follow, JobId, Overrides, Upload
from service.cli.terminal import Document, print_json, print_table, report, say, time_left, transfer_progress

if TYPE_CHECKING:
    from service.client import Client, Handle


def submit(
    job: Annotated[Path, typer.Argument(metavar="JOB", help="A job's or prediction's file, YAML or JSON.")],
    overrides: Overrides = None,
    upload: Upload = False,
    follow: Follow = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only plan and estimate it, on a worker.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Send a job or a prediction to the service."""
    from service.cli.client import submit_file

    handle = submit_file(connect(), job, overrides or [], upload, "plan" if dry_run else None)
    show_or_follow(handle, handle.status(), follow or dry_run, as_json)


def jobs(
    limit: Annotated[int, typer.Option(min=1, help="How many, newest first.")] = 50,
    name: Annotated[str | None, typer.Option(help="Only those with this in their name.")] = None,
    owner: Annotated[str | None, typer.Option(help="Only those that this person submitted.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the service's jobs, sweeps and predictions."""
    report({"items": connect().list(limit, name=name, owner=owner)}, as_json, _show_jobs)


def status(job_id: JobId, follow: Follow = False, as_json: AsJson = False) -> None:
    """Show a job's state, progress and result."""
    handle = connect().job(job_id)
    show_or_follow(handle, handle.status(), follow, as_json)


def download(
    job_id: JobId,
    out: Annotated[Path, typer.Option(help="Where the outputs go, laid out as by `dpl run`.")],
    as_json: AsJson = False,
) -> None:
    """Fetch all the outputs of a job that has succeeded. Run again, it fetches only what is missing."""
    with transfer_progress() as show:
        files = connect().job(job_id).download(out, progress=show)
    summary = f"The {len(files):,} file(s) of {job_id} are in {out}"
    report({"id": job_id, "out": str(out), "files": len(files)}, as_json, lambda _: say(summary))


def logs(job_id: JobId, follow: Follow = False, as_json: AsJson = False) -> None:
    """Print a job's log."""
    from service.client import ENDED, POLL_SECONDS

    handle, offset, lines = connect().job(job_id), "0", []
    while True:
        last_look = not follow or handle.status()["state"] in ENDED
        response = handle.request("GET", "/logs", params={"offset": offset})
        offset = response.headers["X-Next-Offset"]
        if as_json:
            lines += response.text.splitlines()
        elif response.text:
            say(response.text.removesuffix("\n"))
        if not response.text:
            if last_look:
                break
            time.sleep(POLL_SECONDS)
    if as_json:
        print_json({"id": job_id, "lines": lines})


def pause(job_id: JobId, as_json: AsJson = False) -> None:
    """Free a job's resources until it is resumed. It loses no training step."""
    report(connect().job(job_id).pause(), as_json, _show_job)


def delete(job_id: JobId, as_json: AsJson = False) -> None:
    """Stop a job, and remove it with its model and report. Its MLflow run stays."""
    connect().job(job_id).delete()
    message = (
        f"Deleted {job_id}; `dpl gc` frees its stages and uploads. Its outputs go once MLflow has them. "
        "If MLflow cannot take them, `dpl jobs` lists it again, and a second delete removes it all the same."
    )
    report({"id": job_id, "deleted": True}, as_json, lambda _: say(message))


def cancel(job_id: JobId, as_json: AsJson = False) -> None:
    """Stop a job. Its finished stages and last checkpoint are kept."""
    report(connect().job(job_id).cancel(), as_json, _show_job)


def resume(job_id: JobId, follow: Follow = False, as_json: AsJson = False) -> None:
    """Go on with a paused, failed or cancelled job, from its last checkpoint."""
    handle = connect().job(job_id)
    show_or_follow(handle, handle.resume(), follow, as_json)


def conclude(job: Document, as_json: bool) -> None:
    """Shows a job that has ended, and exits with status 1 or 2 unless it succeeded."""
    report(job, as_json, _show_job)
    if job["state"] != "succeeded":
        raise typer.Exit(2 if job["error"] and job["error"]["kind"] == "input" else 1)


def show_or_follow(handle: "Handle", job: Document, follow: bool, as_json: bool) -> None:
    from service.cli.client import follow_job

    if follow:
        say(f"Following {job['kind']} {job['id']}; Ctrl-C leaves it running", stderr=True)
        conclude(follow_job(handle), as_json)
    else:
        report(job, as_json, _show_job)


def connect() -> "Client":
    from service.client import Client

    client = Client()
    client.warn = partial(say, stderr=True)
    return client


def _activity(job: Document) -> str:
    if job["waiting_for"]:
        return f"waiting for {job['waiting_for']}"
    if job["state"] == "succeeded" or not (progress := job["progress"]):
        return ""
    parts = [
        progress["stage"],
        f"step {progress['step']}/{progress['steps']}" * (progress["steps"] > 1),
        f"{progress['fraction']:.0%} of the {job['kind']}",
    ]
    return ", ".join(filter(None, [*parts, time_left(progress)]))


def _show_job(job: Document) -> None:
    from service.kinds import KINDS

    say(
        f"{job['kind'].title()} {job['id']} ({job['name']}): {job['state']}"
        + (f" on {job['device']}" if job["device"] and job["state"] != "queued" else "")
    )
    say(f"Submitted by {job['owner']}" + f", with priority {job['priority']}" * bool(job["priority"]))
    if activity := _activity(job):
        say(activity)
    if job["attempts"] > 1 and job["state"] == "running":
        say(f"This is attempt {job['attempts']}; `dpl logs {job['id']}` shows where it went on from.")
    if job["workload"]:
        say(job["workload"]["summary"])
    if job["error"]:
        say(f"\n{job['error']['message']}\n")
    if job["result"] and (show_result := KINDS[job["kind"]].show_result):
        say()
        pkgutil.resolve_name(show_result)(job["result"], job["folder"])
        if KINDS[job["kind"]].is_listed and not os.access(job["folder"], os.R_OK):
            say(f"These are on the service's machine; `dpl download {job['id']} --out FOLDER` fetches them.")
    if job["mlflow"]["url"]:
        say(f"MLflow  {job['mlflow']['url']}")
    if job["mlflow"]["error"]:
        say(f"MLflow is not up to date: {job['mlflow']['error']}")


def _show_jobs(page: Document) -> None:
    def row(job: Document) -> list[str]:
        scores = (job["result"] or {}).get("scores")
        submitted = datetime.fromisoformat(job["created_at"]).astimezone().strftime("%Y-%m-%d %H:%M")
        miou = f"{scores['adapted']['miou']:.1f}" if scores else ""
        behind = "not all in MLflow; see `dpl status`" if job["mlflow"]["error"] else ""
        activity = job["error"]["message"].partition("\n")[0][:80] if job["error"] else _activity(job)
        remarks = "; ".join(filter(None, [activity, behind]))
        return [job["id"], job["name"], job["owner"], job["state"], submitted, miou, remarks]

    print_table(["Id", "Name", "Owner", "State", "Submitted", "mIoU", "Progress"], map(row, page["items"]))
