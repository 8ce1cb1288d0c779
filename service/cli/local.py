"""The commands that work on a job in this process, with no Ray, MLflow or SQL."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dpl_core.disk import exists
from dpl_core.errors import InputError, WorkError
from service.cli.options import AsJson, JobFile, Overrides
from service.cli.terminal import Document, file_progress, job_progress, print_table, report, say, show_result

if TYPE_CHECKING:
    from dpl_core.data.check.job import Check
    from dpl_core.spec.job import Job


def check(job: JobFile, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Read every file of a job, and report all problems at once."""
    try:
        checked = check_with_progress(local_job(job, overrides or []))
        if (checked.job.segmenter.weights or checked.job.student) and checked.surveys:
            checked = _with_weights_checked(checked)
        findings = checked.findings()
    except InputError as error:
        findings = {"ok": False, "problems": list(error.problems), "notes": []}
    report(findings, as_json, _show_findings)
    if not findings["ok"]:
        raise typer.Exit(2)


def run(
    job: JobFile,
    out: Annotated[Path, typer.Option(help="Where result.json, report.html and model/ go.")],
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Run a job here and now. Run again, it resumes."""
    resolved = local_job(job, overrides or [])

    import torch
    from filelock import FileLock, Timeout

    from dpl_core.run import run_job, train_here
    from dpl_core.store.folders import JobFolder
    from dpl_core.training.devices import hardware_of, local_device
    from dpl_core.training.distributed import ProcessGroup
    from service.settings import load_settings
    from workers.logs import log_to

    store, folder = load_settings().store, JobFolder(out.absolute())
    group = ProcessGroup(local_device(resolved.resources.device))
    folder.require_no_foreign_files()
    if exists(folder.manifests):
        say(
            "An unfinished job goes on with the files that it began with; a new --out takes new ones.",
            stderr=True,
        )
    if resolved.resources.cpus:
        torch.set_num_threads(resolved.resources.cpus)
    if resolved.resources.workers > 1:
        say("`dpl run` uses one worker; several need `dpl submit`.", stderr=True)
        resolved = local_job(job, [*(overrides or []), "resources.workers=1"])
    try:
        with FileLock(folder.path / ".lock", timeout=0), job_progress() as show:

            def listen(event: Document) -> None:
                if event["type"] == "progress":
                    show(event)
                elif event["type"] == "settled":
                    say(f"The settings that `auto` chose are in {folder.choices}", stderr=True)
                elif event["type"] == "device":
                    say(f"Training on {event['device']} in {event['precision']}", stderr=True)

            log_to(folder.log)
            hardware = partial(hardware_of, group.device, torch.get_num_threads())
            result = run_job(
                resolved, store, replace(folder, listener=listen), hardware, partial(train_here, group)
            )
            shutil.rmtree(folder.manifests)  # A later run here is a new job, and lists its own files.
    except Timeout:
        raise WorkError(
            f"another `dpl run` is writing to {out}; wait for it, or choose another --out"
        ) from None
    report(result, as_json, lambda _: show_result(result, str(out)))


def local_job(file: Path, overrides: list[str]) -> "Job":
    """Reads a job to work on here, where `job:ID` names a model under this machine's DPL_HOME."""
    from dpl_core.spec.documents import read_job, resolve_job
    from service.kinds import KINDS
    from service.settings import read_settings

    job = read_job(file, overrides)
    if not any(str(path).startswith("job:") for path in job.paths().values()):
        return job
    return resolve_job(KINDS["job"].with_model_folders(job.document(), read_settings()))


def check_with_progress(job: "Job") -> "Check":
    from dpl_core.data.check.job import check_job

    with file_progress() as show:
        return check_job(job, progress=lambda role, done, total: show(f"Reading {role}", done, total))


def _with_weights_checked(checked: "Check") -> "Check":
    """Adds any problem of the weights or the student. That needs torch, which takes seconds to import."""
    from dpl_core.networks.weights import require_fitting_weights

    try:
        require_fitting_weights(checked.job)
    except InputError as error:
        return replace(checked, problems=[*checked.problems, *error.problems])
    return checked


def _show_findings(findings: Document) -> None:
    sets = {role: found for role, found in findings.items() if isinstance(found, dict)}
    if sets:
        say(
            "Usable images: "
            + ", ".join(f"{found['images']:,} {role}" for role, found in sets.items())
            + "\n"
        )
    if pixels := {
        role: found["pixels"] for role, found in sets.items() if any(found.get("pixels", {}).values())
    }:
        rows = (
            [
                name,
                *(
                    f"{counts[name] / sum(counts.values()):7.2%}" if counts[name] else "   none"
                    for counts in pixels.values()
                ),
            ]
            for name in next(iter(pixels.values()))
        )
        print_table(["Share of labelled pixels", *pixels], rows)
        say()
    for role, found in sets.items():
        for skipped in found["skipped"] if role != "audit" else ():
            say(f"Left out of {role}: {skipped}")
    for note in findings["notes"]:
        say(f"Note: {note}")
    for problem in findings["problems"]:
        say(f"Problem: {problem}\n")
    say(
        "No problems."
        if findings["ok"]
        else f"{len(findings['problems'])} problem(s) to fix before the job can run."
    )
