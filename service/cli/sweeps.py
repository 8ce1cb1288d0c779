"""`dpl sweep`, which submits a sweep or counts its trainings."""

from functools import cache, partial
from pathlib import Path
from typing import Annotated

import typer

from service.cli.local import check_with_progress
from service.cli.options import AsJson, Follow, Overrides, Upload
from service.cli.plans import planned_hardware
from service.cli.remote import connect, show_or_follow
from service.cli.terminal import Document, report, show_workload


def sweep(
    file: Annotated[Path, typer.Argument(metavar="SWEEP", help="A sweep file, YAML or JSON.")],
    overrides: Overrides = None,
    upload: Upload = False,
    follow: Follow = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count its trainings, here.")] = False,
    as_json: AsJson = False,
) -> None:
    """Send a grid, a paper's table or a search to the service. --set job.KEY=VALUE changes its job."""
    from service.cli.client import submit_file

    if dry_run:
        return report(_workload(file, overrides or []), as_json, show_workload)
    handle = submit_file(connect(), file, overrides or [], upload, "sweep")
    return show_or_follow(handle, handle.status(), follow, as_json)


def _workload(file: Path, overrides: list[str]) -> Document:
    from dpl_core.spec.job import Resources
    from dpl_core.spec.sweep import Sweep
    from dpl_core.sweeps.files import read_sweep
    from dpl_core.sweeps.workload import describe_workload, plan_sweep
    from service.kinds import KINDS
    from service.settings import load_settings

    document, settings = read_sweep(file, overrides).model_dump(mode="json"), load_settings()
    sweep = Sweep(**KINDS["sweep"].with_model_folders(document, settings))
    hardware = cache(partial(planned_hardware, Resources(**sweep.job["resources"])))
    variants = plan_sweep(sweep, lambda job: check_with_progress(job).data(), hardware)
    return describe_workload(sweep, variants, settings.store)
