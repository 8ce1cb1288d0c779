"""`dpl plan`, which shows a job's stages and estimates their cost."""

import time
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from dpl_core.errors import InputError, WorkError
from service.cli.local import check_with_progress, local_job
from service.cli.options import AsJson, JobFile, Overrides
from service.cli.terminal import Document, report, say, show_plan

if TYPE_CHECKING:
    from dpl_core.plan.compile import Plan
    from dpl_core.plan.hardware import Hardware
    from dpl_core.spec.job import Resources
    from dpl_core.store.stages import Store


def plan(
    job: JobFile,
    overrides: Overrides = None,
    estimate: Annotated[
        bool | None,
        typer.Option(
            help="Profile a few steps here, for time, memory and disk.", show_default="if that is quick"
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show a job's resolved settings, its stages, which of them are done already, and what the rest cost."""
    started = time.monotonic()

    from dpl_core.plan.description import describe_plan
    from dpl_core.plan.resolve import resolve_plan
    from service.settings import load_settings

    checked, store = check_with_progress(local_job(job, overrides or [])), load_settings().store
    hardware = partial(planned_hardware, checked.job.resources)
    compiled, choices = resolve_plan(checked.job, checked.data(), hardware)
    if compiled.student:
        from dpl_core.networks.weights import require_fitting_weights

        require_fitting_weights(compiled.job)
    costs = None if estimate is False else _estimate(compiled, store, started, insist=bool(estimate))
    report(describe_plan(compiled, choices, store, costs), as_json, show_plan)


def _estimate(plan: "Plan", store: "Store", started: float, *, insist: bool) -> Document | None:
    import torch

    from dpl_core.bench.estimate import estimate, is_quick
    from dpl_core.training.devices import local_device

    resources = plan.job.resources
    try:
        device = local_device(resources.device)
    except InputError:
        say(
            "No estimate, since this machine lacks the job's device; try `dpl submit --dry-run`.", stderr=True
        )
        return None
    if not (insist or is_quick(plan.job, device)):
        say("No estimate, since profiling would take minutes here; --estimate makes one.", stderr=True)
        return None
    say("Profiling a few steps for the estimate; --no-estimate skips this.", stderr=True)
    threads = torch.get_num_threads()
    torch.set_num_threads(resources.cpus or max(1, threads // resources.workers))
    try:
        return estimate(plan, store, device, time.monotonic() - started)
    except WorkError as error:
        say(f"No estimate, since profiling failed at {error}", stderr=True)
        return None
    finally:
        torch.set_num_threads(threads)


def planned_hardware(resources: "Resources") -> "Hardware":
    """Returns this machine's hardware, with a common GPU assumed if the job asks for one and it has none."""
    import torch

    from dpl_core.plan.hardware import Hardware
    from dpl_core.training.devices import hardware_of

    cores = resources.cpus or max(1, torch.get_num_threads() // resources.workers)
    if resources.device == "cuda" and not torch.cuda.is_available():
        say("This machine has no GPU, so the plan is for one of 24 GB.", stderr=True)
        return Hardware("cuda", True, cores, 24, resources.workers)
    automatic = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(automatic if resources.device == "auto" else resources.device)
    return hardware_of(device, cores, resources.workers)
