"""Runs a plan's stages on Ray Train, as many as possible in each `fit()`."""

import logging
import os
import tempfile
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import ray
import ray.train
import torch
from ray.train.torch import TorchConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from dpl_core.background import repeating
from dpl_core.errors import StoppedError
from dpl_core.plan.compile import Plan
from dpl_core.plan.costs import stage_costs
from dpl_core.run import execute_plan
from dpl_core.store.claims import Owned, turns
from dpl_core.store.heartbeats import last_beat
from dpl_core.store.keys import Stage
from dpl_core.store.leases import require_lease
from dpl_core.store.stages import Store
from dpl_core.training.distributed import ProcessGroup
from workers.attempt import Attempt
from workers.backend import OneMachineConfig, work
from workers.failures import as_interruption
from workers.stalls import LAST_STEP, ending_if_stalled

logger = logging.getLogger(__name__)

# By default Train retries failed starts and pre-emptions without end, unseen by the job's own count of tries.
NO_RETRIES = ray.train.FailureConfig(max_failures=0, controller_failure_limit=0, max_preemption_failures=0)


@dataclass
class Trainer:
    """Gets a plan's stages into the store. It has no workers while it waits for another run's stage."""

    plan: Plan
    attempt: Attempt
    reported: set[str] = field(default_factory=set)
    awaited: Stage | None = None
    awaited_since: float = 0.0

    def complete(self, stages: Sequence[Stage]) -> None:
        store, folder = Store(self.attempt.store), self.attempt.job_folder
        owner = uuid.uuid4().hex
        for claimed in turns(store, stages, self._wait, owner):
            found = {stage.key for stage in stages if store.has(stage)} - self.reported
            owned = Owned(store, owner, claimed, found)
            self.report_wait("starting workers")
            _fit(self, claimed, owned)
            self.reported |= {stage.key for stage in stages if stage.key in owned and store.has(stage)}
        found = {stage.key for stage in stages} - self.reported
        execute_plan(self.plan, store, folder, ProcessGroup(torch.device("cpu")), folder.events.append, found)
        self.reported |= found

    def _wait(self, stage: Stage) -> None:
        require_lease(self.attempt.own.lease)
        # Now and then again, since a driver that writes no event is taken to hang.
        if stage is not self.awaited or time.monotonic() > self.awaited_since + self.attempt.stall_seconds:
            self.awaited, self.awaited_since = stage, time.monotonic()
            logger.info("%s: waiting for another run, which is computing it", stage.name)
            self.report_wait(f"waiting for {stage.name}")

    def report_wait(self, activity: str) -> None:
        store, amounts = Store(self.attempt.store), stage_costs(self.plan.stages)
        stored = sum(amounts[stage.key] * _share_stored(store, stage) for stage in self.plan.stages)
        fraction = round(stored / sum(amounts.values()), 4)
        self.attempt.job_folder.events.append(
            "progress", stage=activity, step=0, steps=1, fraction=fraction, eta_seconds=None, waiting=True
        )


class _LeanTrainer(DataParallelTrainer):
    """Without the actor that serves Ray Data, which no job uses."""

    unwanted: tuple[str, ...] = ("DatasetsCallback",)

    def _create_default_callbacks(self) -> list[Any]:
        callbacks = super()._create_default_callbacks()
        return [each for each in callbacks if type(each).__name__ not in self.unwanted]


class _JobsTrainer(_LeanTrainer):
    """Also without Train's detached cleaner, which stays for ever if the driver is killed just as it starts.

    A job's failed run ends its Ray job, and Ray then frees the workers itself. A sweep's does not.
    """

    unwanted = (*_LeanTrainer.unwanted, "PlacementGroupCleanerCallback")


def _share_stored(store: Store, stage: Stage) -> float:
    return 1 if store.has(stage) else store.saved_step(stage.key) / (stage.recipe.get("steps") or 1)


def _report_late_start(trainer: Trainer, last_step: Path) -> None:
    if not last_step.exists():
        with suppress(StoppedError):
            trainer.report_wait(f"waiting for the cluster to start {trainer.attempt.placement.describe()}")


def _fit(trainer: Trainer, claimed: set[str], owned: Owned) -> None:
    attempt, placement = trainer.attempt, trainer.attempt.placement
    os.environ["RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S"] = str(attempt.stall_seconds)  # The wait for nodes.
    os.environ["RAY_TRAIN_WORKER_HEALTH_CHECK_TIMEOUT_S"] = str(attempt.heartbeat_seconds)
    with (
        as_interruption(),
        tempfile.TemporaryDirectory(
            prefix="train-", dir=attempt.own.path, ignore_cleanup_errors=True
        ) as scratch,
        ending_if_stalled(attempt, partial(last_beat, Path(scratch, LAST_STEP))),
        repeating(partial(_report_late_start, trainer, Path(scratch, LAST_STEP)), attempt.heartbeat_seconds),
    ):
        ray.init(address="auto", ignore_reinit_error=True)
        (_LeanTrainer if "sweep" in attempt.entry_point else _JobsTrainer)(
            work,
            train_loop_config={
                "plan": trainer.plan,
                "attempt": attempt,
                "claimed": claimed,
                "owned": owned,
                "scratch": Path(scratch),
            },
            backend_config=OneMachineConfig() if attempt.single_machine else TorchConfig(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=placement.workers,
                use_gpu=placement.device == "cuda",
                resources_per_worker={"CPU": placement.cpus},
            ),
            run_config=ray.train.RunConfig(
                name=Path(scratch).name, storage_path=scratch, failure_config=NO_RETRIES
            ),
        ).fit()
