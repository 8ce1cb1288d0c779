"""`dpl sweep`, which submits a sweep or counts its trainings."""

from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from service.cli.local import check_with_progress
from service.cli.options import AsJson, Follow, Overrides
from service.cli.plans import planned_hardware
from service.cli.remote import connect, show_or_follow
from service.cli.terminal import Document, report, show_workload

if TYPE_CHECKING:
    from dpl_core.spec.sweep import Sweep


def sweep(
    file: Annotated[Path, typer.Argument(metavar="SWEEP", help="A sweep file, YAML or JSON.")],
    overrides: Overrides = None,
    follow: Follow = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count its trainings, here.")] = False,
    as_json: AsJson = False,
) -> None:
    """Send a grid, a paper's table or a search to the service. --set job.KEY=VALUE changes its job."""
    from dpl_core.sweeps.files import read_sweep

    resolved = read_sweep(file, overrides or [])
    if dry_run:
        return report(_workload(resolved), as_json, show_workload)
    client = connect()
    submitted = client.request("POST", "/v1/sweeps", json=resolved.model_dump(mode="json")).json()
    return show_or_follow(client, submitted, follow, as_json)


def _workload(sweep: "Sweep") -> Document:
    from dpl_core.spec.job import Resources
    from dpl_core.sweeps.workload import describe_workload, plan_sweep
    from service.settings import load_settings

    hardware = cache(partial(planned_hardware, Resources(**sweep.job["resources"])))
    variants = plan_sweep(sweep, lambda job: check_with_progress(job).data(), hardware)
    return describe_workload(sweep, variants, load_settings().store)
