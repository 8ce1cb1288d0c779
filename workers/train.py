"""Runs a plan's stages on Ray Train, as many as possible in each `fit()`."""

import logging
import os
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray
import ray.train
import torch
import torch.distributed as distributed
from ray.train.torch import TorchConfig, TorchTrainer, get_device

from dpl_core.background import repeating
from dpl_core.errors import InputError, WorkError
from dpl_core.plan.compile import Plan
from dpl_core.plan.effort import efforts
from dpl_core.plan.keys import Stage
from dpl_core.run import execute_plan
from dpl_core.store.claims import heartbeat_file, turns
from dpl_core.store.events import require_lease
from dpl_core.store.heartbeats import BEAT_SECONDS, Silence
from dpl_core.store.stages import Store
from dpl_core.training.devices import local_device
from dpl_core.training.team import Team
from workers.attempt import Attempt
from workers.backend import OneMachineConfig
from workers.failures import as_interruption, worker_failure
from workers.logs import log_to
from workers.nodes import require_assigned_gpu, require_shared_files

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
        stored = sum(amounts[stage.key] for stage in self.plan.stages if store.has(stage))
        fraction = round(stored / sum(amounts.values()), 4)
        self.attempt.job_folder.events.append(
            "progress", stage=activity, step=0, steps=1, fraction=fraction, eta_seconds=None
        )


def _fit(plan: Plan, attempt: Attempt, claimed: set[str], found: set[str]) -> None:
    placement = attempt.placement
    os.environ["RAY_TRAIN_WORKER_HEALTH_CHECK_TIMEOUT_S"] = str(attempt.heartbeat_seconds)
    with (
        as_interruption(),
        _ending_if_stalled(attempt),
        tempfile.TemporaryDirectory(
            prefix="train-", dir=attempt.own.path, ignore_cleanup_errors=True
        ) as scratch,
    ):
        ray.init(address="auto", ignore_reinit_error=True)
        TorchTrainer(
            _work,
            train_loop_config={
                "plan": plan,
                "attempt": attempt,
                "claimed": claimed,
                "found": found,
                "scratch": Path(scratch),
            },
            torch_config=OneMachineConfig() if attempt.single_machine else TorchConfig(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=placement.workers,
                use_gpu=placement.device == "cuda",
                resources_per_worker={"CPU": placement.cpus},
            ),
            run_config=ray.train.RunConfig(name=Path(scratch).name, storage_path=scratch),
        ).fit()


def _ending_if_stalled(attempt: Attempt) -> AbstractContextManager[None]:
    """Workers that live but make no step, as in a deadlock, end with the process that started them."""
    events, silence = attempt.job_folder.events, Silence()
    before_any_worker = events.size()  # Waiting for a node is no stall.

    def look() -> None:
        if (size := events.size()) > before_any_worker and silence.seconds(size) > attempt.stall_seconds:
            logger.error("The workers have made no step for %.0f s, so they are ended", attempt.stall_seconds)
            os._exit(os.EX_TEMPFAIL)

    return repeating(look, BEAT_SECONDS)


def _work(config: dict[str, Any]) -> None:
    plan, attempt, context = config["plan"], config["attempt"], ray.train.get_context()
    folder, store = attempt.job_folder, Store(attempt.store)
    rank, size = context.get_world_rank(), context.get_world_size()
    try:
        claim = heartbeat_file(store, min(config["claimed"]))
        require_shared_files(plan.job, plan.data, [config["scratch"], claim])
        log_to(folder.log)
        logging.getLogger("dpl_core").setLevel(logging.ERROR if rank else logging.INFO)
        gpus, node = [str(gpu) for gpu in ray.get_gpu_ids()], ray.util.get_node_ip_address()
        folder.events.append("worker_started", rank=rank, gpus=gpus, node=node, pid=os.getpid())
        team = Team(_assigned_device(attempt), rank, size)
        if size > 1 and attempt.single_machine:
            backend = "nccl" if team.device.type == "cuda" else "gloo"
            meeting = f"file://{config['scratch']}/meeting"
            distributed.init_process_group(backend, init_method=meeting, rank=rank, world_size=size)
        team.wait_for_all()  # No step is taken until every node has passed its check.
        execute_plan(plan, store, folder, team, folder.events.append, config["claimed"] | config["found"])
    except (InputError, WorkError):
        raise
    except Exception as error:
        logger.exception("Worker %d failed", rank)
        raise worker_failure(error) from None


def _assigned_device(attempt: Attempt) -> torch.device:
    require_assigned_gpu(attempt.placement)
    return get_device() if attempt.placement.device == "cuda" else local_device(attempt.placement.device)
