"""A whole job: check, plan, stages, outputs. `dpl run` and the Ray driver differ only in where they run."""

import logging
import shutil
import time
from collections.abc import Callable, Container

from dpl_core.data.check.job import CheckProgress, JobData
from dpl_core.data.check.manifest import fixed_data
from dpl_core.errors import InputError
from dpl_core.networks.weights import require_fitting_weights
from dpl_core.plan.compile import Plan
from dpl_core.plan.hardware import Hardware
from dpl_core.plan.resolve import resolve_plan
from dpl_core.report.outputs import write_outputs
from dpl_core.report.scores import Result
from dpl_core.spec.job import Job
from dpl_core.store.folders import JobFolder
from dpl_core.store.pins import mark_finished, pin
from dpl_core.store.stages import Store
from dpl_core.tasks.progress import SECONDS_BETWEEN_EVENTS, Emit
from dpl_core.tasks.runner import run_stages
from dpl_core.training.checkpoints import CheckpointInterval
from dpl_core.training.distributed import ProcessGroup
from dpl_core.training.memory import require_room

logger = logging.getLogger(__name__)


def run_job(
    job: Job,
    store: Store,
    folder: JobFolder,
    hardware: Callable[[], Hardware],
    execute: Callable[[Plan], None],
    emit: Emit,
) -> Result:
    """Runs a job in this process. An unfinished one keeps its files; a finished one lists them anew."""
    plan = plan_job(job, fixed_data(job, folder, None, check_progress(emit)), store, folder, hardware, emit)
    execute(plan)
    result = conclude_job(plan, store, folder, emit)
    shutil.rmtree(folder.manifests)
    return result


def plan_job(
    job: Job, data: JobData, store: Store, folder: JobFolder, hardware: Callable[[], Hardware], emit: Emit
) -> Plan:
    plan, choices = resolve_plan(job, data, hardware, folder.choices)
    require_fitting_weights(plan.job)
    for note in plan.data.findings["notes"]:
        logger.warning("%s", note)
    for choice in choices:
        logger.info("auto: %(setting)s = %(value)s (%(reason)s)", choice)
    if choices:
        emit("settled", settings=plan.job.given_settings(), choices=choices)
    folder.path.mkdir(parents=True, exist_ok=True)
    pin(store, folder.path, plan.stages)
    emit("planned", stages=len(plan.stages), cached=sum(map(store.has, plan.stages)))
    return plan


def conclude_job(plan: Plan, store: Store, folder: JobFolder, emit: Emit) -> Result:
    emit("progress", stage="results", step=0, steps=1, fraction=1.0, eta_seconds=None)
    result = write_outputs(plan, store, folder)
    emit("results_written")
    mark_finished(store, folder.path)
    logger.info("%s", result["verdict"])
    return result


def execute_plan(
    plan: Plan,
    store: Store,
    folder: JobFolder,
    group: ProcessGroup,
    emit: Emit,
    only: Container[str] | None = None,
) -> None:
    missing = [stage for stage in plan.stages if not store.has(stage)]
    if any(only is None or stage.key in only for stage in missing):
        require_room(missing, group)  # Now, and not days later when such a stage's turn comes.
    earlier_events = (event for _, event in folder.events.read()) if group.is_main else ()
    report = emit if group.is_main else lambda *_, **__: None
    interval = CheckpointInterval(plan.job.checkpoint_seconds, plan.job.checkpoint_steps)
    run_stages(plan.stages, store, group, report, interval, earlier_events, only)


def require_own_folder(folder: JobFolder) -> None:
    """Refuses a folder in which a job would read, replace or move someone else's files."""
    if folder.path.exists() and not folder.path.is_dir():
        raise InputError(f"--out: {folder.path} is a file; give a folder")
    logged = {event["type"] for _, event in folder.events.read()}
    written_after = {
        folder.events.path: "progress",
        folder.choices: "settled",
        **dict.fromkeys([folder.model, folder.result, folder.report, folder.scores], "planned"),
    }
    for path, kind in written_after.items():
        if path.exists() and kind not in logged:
            raise InputError(
                f"--out: {path} is not from an earlier run and would be replaced; choose another folder"
            )


def check_progress(emit: Emit) -> CheckProgress:
    emitted_at = float("-inf")

    def report(role: str, done: int, total: int) -> None:
        nonlocal emitted_at
        if time.monotonic() - emitted_at >= SECONDS_BETWEEN_EVENTS:
            emitted_at = time.monotonic()
            emit("progress", stage=f"check/{role}", step=done, steps=total, fraction=0.0, eta_seconds=None)

    return report
