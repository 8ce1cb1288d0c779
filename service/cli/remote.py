"""The commands that talk to a service."""

import pkgutil
import time
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from service.cli.options import AsJson, Follow, JobFile, JobId, Overrides
from service.cli.terminal import Document, print_json, print_table, report, say, time_left

if TYPE_CHECKING:
    from service.cli.client import Client


def submit(
    job: JobFile,
    overrides: Overrides = None,
    follow: Follow = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only plan and estimate it, on a worker.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Send a job to the service."""
    from dpl_core.spec.documents import read_job

    document, client = read_job(job, overrides or []).document(), connect()
    submitted = client.request("POST", "/v1/plans" if dry_run else "/v1/jobs", json=document).json()
    show_or_follow(client, submitted, follow or dry_run, as_json)


def jobs(
    limit: Annotated[int, typer.Option(min=1, help="How many, newest first.")] = 50, as_json: AsJson = False
) -> None:
    """List the service's jobs and sweeps."""
    from service.kinds import KINDS

    client = connect()
    items = [item for kind in KINDS.values() if kind.is_listed for item in client.newest(kind.route, limit)]
    items.sort(key=lambda item: datetime.fromisoformat(item["created_at"]), reverse=True)
    report({"items": items[:limit]}, as_json, _show_jobs)


def status(job_id: JobId, follow: Follow = False, as_json: AsJson = False) -> None:
    """Show a job's state, progress and result."""
    client = connect()
    show_or_follow(client, client.on_job("GET", job_id).json(), follow, as_json)


def logs(job_id: JobId, follow: Follow = False, as_json: AsJson = False) -> None:
    """Print a job's log."""
    from service.cli.client import ENDED, POLL_SECONDS

    client, offset, lines = connect(), "0", []
    while True:
        last_look = not follow or client.on_job("GET", job_id).json()["state"] in ENDED
        response = client.on_job("GET", job_id, "/logs", params={"offset": offset})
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
    report(connect().on_job("POST", job_id, "/pause").json(), as_json, _show_job)


def delete(job_id: JobId, as_json: AsJson = False) -> None:
    """Stop a job, and remove it with its model and report. Its MLflow run stays."""
    connect().on_job("DELETE", job_id)
    message = (
        f"Deleted {job_id}; `dpl gc` frees its stages. Its outputs go once MLflow has them. "
        "If MLflow cannot take them, `dpl jobs` lists it again, and a second delete removes it all the same."
    )
    report({"id": job_id, "deleted": True}, as_json, lambda _: say(message))


def cancel(job_id: JobId, as_json: AsJson = False) -> None:
    """Stop a job. Its finished stages and last checkpoint are kept."""
    report(connect().on_job("POST", job_id, "/cancel").json(), as_json, _show_job)


def resume(job_id: JobId, follow: Follow = False, as_json: AsJson = False) -> None:
    """Go on with a paused, failed or cancelled job, from its last checkpoint."""
    client = connect()
    show_or_follow(client, client.on_job("POST", job_id, "/resume").json(), follow, as_json)


def conclude(job: Document, as_json: bool) -> None:
    """Shows a job that has ended, and exits with status 1 or 2 unless it succeeded."""
    report(job, as_json, _show_job)
    if job["state"] != "succeeded":
        raise typer.Exit(2 if job["error"] and job["error"]["kind"] == "input" else 1)


def show_or_follow(client: "Client", job: Document, follow: bool, as_json: bool) -> None:
    if follow:
        say(f"Following {job['kind']} {job['id']}; Ctrl-C leaves it running", stderr=True)
        conclude(client.follow(job["id"]), as_json)
    else:
        report(job, as_json, _show_job)


def connect() -> "Client":
    from service.cli.client import Client
    from service.settings import read_settings

    return Client.from_settings(read_settings())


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
        remarks = "; ".join(filter(None, [_activity(job), behind]))
        return [job["id"], job["name"], job["state"], submitted, miou, remarks]

    print_table(["Id", "Name", "State", "Submitted", "mIoU", "Progress"], map(row, page["items"]))
