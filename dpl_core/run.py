"""The one way through a job: list its data, plan it, complete its stages, write its outputs.

`dpl run` and the service's driver both call `run_job`. They differ only in where the stages are computed.
"""

import hashlib
import logging
import os
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch

from dpl_core.background import IdleTimer
from dpl_core.data.check.job import CheckProgress, JobData
from dpl_core.data.check.manifest import fixed_data
from dpl_core.data.formats.listing import Roots
from dpl_core.disk import exists
from dpl_core.errors import InputError
from dpl_core.networks.weights import require_fitting_weights
from dpl_core.plan.compile import Plan, compile_plan
from dpl_core.plan.costs import share_stored
from dpl_core.plan.hardware import Hardware
from dpl_core.plan.resolve import resolve_plan
from dpl_core.report.outputs import write_outputs
from dpl_core.report.scores import Result
from dpl_core.report.selection import select, select_without_labels
from dpl_core.spec.job import Job
from dpl_core.store.folders import JobFolder
from dpl_core.store.keys import Stage
from dpl_core.store.leases import require_lease
from dpl_core.store.pins import mark_finished, pin
from dpl_core.store.stages import Store
from dpl_core.tasks.dry_run import dry_run
from dpl_core.tasks.progress import SECONDS_BETWEEN_EVENTS, RunProgress
from dpl_core.tasks.runner import run_stages
from dpl_core.training.checkpoints import CheckpointInterval
from dpl_core.training.devices import training_precision
from dpl_core.training.distributed import ProcessGroup
from dpl_core.training.memory import require_room

logger = logging.getLogger(__name__)

POLL_SECONDS = 1.0
EXPIRY_SECONDS = 30.0  # A stage's lease is taken over after this long without a renewal.
REMINDER_SECONDS = 60.0  # A long wait is reported again, since a job that writes no event is taken to hang.


@dataclass(frozen=True)
class JobRun:
    """A planned job, with the store that gets its stages and the folder that gets its events and outputs."""

    plan: Plan
    store: Store
    folder: JobFolder
    only: Sequence[Stage] | None = None  # If set, the plan's other stages wait for what these will show.

    @property
    def stages(self) -> Sequence[Stage]:
        return self.only or self.plan.stages

    def trained(self, train: Callable[["JobRun"], None]) -> "JobRun":
        """Has `train` complete the `stages`. A student waits until it is known which round is delivered."""
        run = self.with_start_chosen(train)
        plan = run.plan
        student_waits = plan.student and plan.has_choice
        train(replace(run, only=plan.before_student if student_waits else None))
        delivered = select(plan, self.store).round
        if student_waits or delivered < len(plan.rounds) - 1:
            train(run := self._replanned(plan.start_round, delivered))
        return run

    def with_start_chosen(self, train: Callable[["JobRun"], None]) -> "JobRun":
        """Trains the rounds before those on `labelled_target`, which then go on from the selected one."""
        plan = self.plan
        if not (plan.has_choice and plan.data.labelled_target):
            return self
        train(replace(self, only=plan.before_labels))
        return self._replanned(select_without_labels(plan, self.store).round)

    def _replanned(self, start_round: int, delivered_round: int = -1) -> "JobRun":
        plan = compile_plan(self.plan.job, self.plan.data, start_round, delivered_round)
        pin(self.store, self.folder.path, plan.stages)
        return replace(self, plan=plan)

    def complete(self, stages: Sequence[Stage], start_workers: Callable[[Sequence[Stage]], None]) -> None:
        """Gets the stages into the store. While another job computes the next one, this one has no workers.

        `start_workers` calls `compute` on each worker, and returns when they have.
        """
        keys, unrenewed, reported = {stage.key for stage in stages}, IdleTimer(), None
        stages = [stage for stage in self.plan.stages if stage.key in keys]  # In the plan's order.
        while stage := next((stage for stage in stages if not self.store.has(stage)), None):
            require_lease(self.folder.lease)
            lease = self.store.lease(stage, self._lease_owner)
            if lease.acquire(expired=unrenewed.seconds((stage, lease.renewed_at())) > EXPIRY_SECONDS):
                with lease.renewing():
                    start_workers(stages)
                continue
            if reported != (wait := (stage, time.monotonic() // REMINDER_SECONDS)):
                reported = wait
                logger.info("%s: waiting for another job, which is computing it", stage.name)
                self.report_wait(f"waiting for {stage.name}")
            time.sleep(POLL_SECONDS)
        self.compute(ProcessGroup(torch.device("cpu")), stages)  # Only reports what was found in the store.

    def compute(self, group: ProcessGroup, stages: Sequence[Stage]) -> None:
        """Computes the stages on one worker of a group, up to the first that another job is computing."""
        job, events = self.plan.job, self.folder.events
        emit = events.append if group.is_main else lambda *_, **__: None
        # Another job may publish a stage meanwhile, and the workers must agree on what is left.
        cached = group.broadcast({stage.key for stage in self.plan.stages if self.store.has(stage)})
        missing = [stage for stage in self.plan.stages if stage.key not in cached]
        if not set(missing).isdisjoint(stages):
            require_room(missing, group)  # Now, and not days later when such a stage's turn comes.
            device = group.device.type
            precision = str(training_precision(group.device)).removeprefix("torch.")
            logger.info("Training on %s in %s, with %d worker(s)", device, precision, group.world_size)
            emit("device", device=device, precision=precision, workers=group.world_size)

        def announce(stage: Stage) -> None:
            if group.is_main:
                self.report_wait(f"trying {stage.name} on the GPU")

        fit_of = dry_run(
            self.plan, [stage for stage in missing if stage in stages], self.store, group, announce
        )
        earlier = (event for _, event in events.read()) if group.is_main else ()
        run = RunProgress(emit, self.plan.stages, cached, earlier)
        interval = CheckpointInterval(job.checkpoint_seconds, job.checkpoint_steps)
        run_stages(stages, self.store, group, interval, run, self._lease_owner, fit_of)

    def conclude(self, owner: str | None = None) -> Result:
        """Writes the model, scores and report, once every stage is in the store."""
        self.folder.events.report_progress("results", 1.0)
        result = write_outputs(self.plan, self.store, self.folder, owner)
        self.folder.events.append("results_written")
        mark_finished(self.store, self.folder.path)
        logger.info("%s", result["verdict"])
        return result

    def report_wait(self, reason: str) -> None:
        """Shows what the job waits for, with the share of its work that the store has."""
        fraction = round(share_stored(self.store, self.plan.stages), 4)
        self.folder.events.report_progress(reason, fraction, waiting=True)

    @property
    def _lease_owner(self) -> str:
        """Stage leases belong to the job, so a new attempt takes over those of a dead one without waiting."""
        return hashlib.sha256(os.fsencode(self.folder.path)).hexdigest()


def run_job(
    job: Job,
    store: Store,
    folder: JobFolder,
    hardware: Callable[[], Hardware],
    train: Callable[[JobRun], None],
    roots: Roots = None,
    owner: str | None = None,
) -> Result:
    """Runs a job. `hardware` describes a worker, for `auto`; `train` is `train_here` or `train_on_ray`."""
    is_new = not exists(folder.manifests)
    try:
        run = plan_job(job, fixed_data(job, folder, roots, check_progress(folder)), store, folder, hardware)
    except InputError:
        if is_new:  # It has not begun, so the user may mend its files.
            shutil.rmtree(folder.manifests, ignore_errors=True)
        raise
    return run.trained(train).conclude(owner)


def train_here(group: ProcessGroup, run: JobRun) -> None:
    """Completes a job's stages in this process."""
    run.complete(run.stages, lambda stages: run.compute(group, stages))


def plan_job(
    job: Job, data: JobData, store: Store, folder: JobFolder, hardware: Callable[[], Hardware]
) -> JobRun:
    plan, choices = resolve_plan(job, data, hardware, folder.choices)
    for note in plan.data.findings["notes"]:
        logger.warning("%s", note)
    for choice in choices:
        logger.info("auto: %(setting)s = %(value)s (%(reason)s)", choice)
    if choices:
        folder.events.append("settled", settings=plan.job.given_settings(), choices=choices)
    require_fitting_weights(plan.job)
    folder.path.mkdir(parents=True, exist_ok=True)
    pin(store, folder.path, plan.stages)
    folder.events.append("planned", stages=len(plan.stages), cached=sum(map(store.has, plan.stages)))
    return JobRun(plan, store, folder)


def check_progress(folder: JobFolder) -> CheckProgress:
    """Makes the callback that reports the data check's progress as events."""
    emitted_at = float("-inf")

    def report(role: str, done: int, total: int) -> None:
        nonlocal emitted_at
        if time.monotonic() - emitted_at >= SECONDS_BETWEEN_EVENTS:
            emitted_at = time.monotonic()
            folder.events.report_progress(f"check/{role}", 0.0, done, total)

    return report
