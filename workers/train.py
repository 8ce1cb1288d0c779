"""Runs a plan's stages on Ray Train, as many as possible in each `fit()`."""

import logging
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import ray
import ray.train
import torch
from ray.train.torch import TorchConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from dpl_core.plan.compile import Plan
from dpl_core.plan.effort import efforts
from dpl_core.plan.keys import Stage
from dpl_core.run import execute_plan
from dpl_core.store.claims import turns
from dpl_core.store.heartbeats import last_beat
from dpl_core.store.leases import require_lease
from dpl_core.store.stages import Store
from dpl_core.training.team import Team
from workers.attempt import Attempt
from workers.backend import OneMachineConfig, work
from workers.failures import as_interruption
from workers.stalls import LAST_STEP, ending_if_stalled

logger = logging.getLogger(__name__)


@dataclass
class Trainer:
    """Gets a plan's stages into the store. It has no workers while it waits for another run's stage."""

    plan: Plan
    attempt: Attempt
    reported: set[str] = field(default_factory=set)
    awaited: Stage | None = None

    def complete(self, stages: Sequence[Stage]) -> None:
        store, folder = Store(self.attempt.store), self.attempt.job_folder
        for claimed in turns(store, stages, self._wait):
            found = {stage.key for stage in stages if store.has(stage)} - self.reported
            self._report("starting workers")
            _fit(self.plan, self.attempt, claimed, found)
            self.reported |= claimed | found
        found = {stage.key for stage in stages} - self.reported
        execute_plan(self.plan, store, folder, Team(torch.device("cpu")), folder.events.append, found)
        self.reported |= found

    def _wait(self, stage: Stage) -> None:
        require_lease(self.attempt.own.lease)
        if stage is not self.awaited:
            self.awaited = stage
            logger.info("%s: waiting for another run, which is computing it", stage.name)
            self._report(f"waiting for {stage.name}")

    def _report(self, activity: str) -> None:
        store, amounts = Store(self.attempt.store), efforts(self.plan.stages)
        stored = sum(amounts[stage.key] * _share_stored(store, stage) for stage in self.plan.stages)
        fraction = round(stored / sum(amounts.values()), 4)
        self.attempt.job_folder.events.append(
            "progress", stage=activity, step=0, steps=1, fraction=fraction, eta_seconds=None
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


def _fit(plan: Plan, attempt: Attempt, claimed: set[str], found: set[str]) -> None:
    placement = attempt.placement
    os.environ["RAY_TRAIN_WORKER_HEALTH_CHECK_TIMEOUT_S"] = str(attempt.heartbeat_seconds)
    with (
        as_interruption(),
        tempfile.TemporaryDirectory(
            prefix="train-", dir=attempt.own.path, ignore_cleanup_errors=True
        ) as scratch,
        ending_if_stalled(attempt, partial(last_beat, Path(scratch, LAST_STEP))),
    ):
        ray.init(address="auto", ignore_reinit_error=True)
        (_LeanTrainer if attempt.kind == "sweep" else _JobsTrainer)(
            work,
            train_loop_config={
                "plan": plan,
                "attempt": attempt,
                "claimed": claimed,
                "found": found,
                "scratch": Path(scratch),
            },
            backend_config=OneMachineConfig() if attempt.single_machine else TorchConfig(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=placement.workers,
                use_gpu=placement.device == "cuda",
                resources_per_worker={"CPU": placement.cpus},
            ),
            run_config=ray.train.RunConfig(name=Path(scratch).name, storage_path=scratch),
        ).fit()
