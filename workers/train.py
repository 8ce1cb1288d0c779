"""Runs a plan's stages on Ray Train, as many as possible in each `fit()`."""

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray
import ray.train
import torch
import torch.distributed as distributed
from ray.train.torch import TorchConfig, TorchTrainer, get_device

from dpl_core.errors import InputError, WorkError, describe
from dpl_core.plan.compile import Plan
from dpl_core.plan.costs import Hardware
from dpl_core.plan.effort import efforts
from dpl_core.plan.keys import Stage
from dpl_core.run import execute_plan
from dpl_core.store.claims import turns
from dpl_core.store.stages import Store
from dpl_core.training.devices import hardware_of, local_device
from dpl_core.training.team import Team
from workers.attempt import Attempt, Placement
from workers.backend import OneMachineConfig
from workers.logs import log_to

logger = logging.getLogger(__name__)


def hardware_on_ray(attempt: Attempt) -> Hardware:
    """Asks a node that can hold a worker, since the driver's may have no GPU."""
    placement = attempt.placement
    ray.init(address="auto", ignore_reinit_error=True)
    probe = ray.remote(num_cpus=placement.cpus, num_gpus=int(placement.device == "cuda"), max_calls=1)(
        _hardware
    )
    try:
        return ray.get(probe.remote(placement))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None


def _hardware(placement: Placement) -> Hardware:
    _require_assigned_gpu(placement)
    return hardware_of(local_device(placement.device), placement.cpus, placement.workers)


@dataclass
class Trainer:
    """Gets a plan's stages into the store. It has no workers while it waits for another run's stage."""

    plan: Plan
    attempt: Attempt
    reported: set[str] = field(default_factory=set)

    def complete(self, stages: Sequence[Stage]) -> None:
        store, folder = Store(self.attempt.store), self.attempt.job_folder
        for claimed in turns(store, stages, self._report_waiting):
            found = {stage.key for stage in stages if store.has(stage)} - self.reported
            self._report("starting workers")
            _fit(self.plan, self.attempt, claimed | found)
            self.reported |= claimed | found
        found = {stage.key for stage in stages} - self.reported
        execute_plan(self.plan, store, folder, Team(torch.device("cpu")), folder.events.append, found)
        self.reported |= found

    def _report_waiting(self, stage: Stage) -> None:
        logger.info("%s: waiting for another run, which is computing it", stage.name)
        self._report(f"waiting for {stage.name}")

    def _report(self, activity: str) -> None:
        events, store, amounts = (
            self.attempt.job_folder.events,
            Store(self.attempt.store),
            efforts(self.plan.stages),
        )
        fraction = round(
            sum(amounts[stage.key] for stage in self.plan.stages if store.has(stage)) / sum(amounts.values()),
            4,
        )
        events.append("progress", stage=activity, step=0, steps=1, fraction=fraction, eta_seconds=None)


def train_on_ray(plan: Plan, attempt: Attempt) -> None:
    Trainer(plan, attempt).complete(plan.stages)


def _fit(plan: Plan, attempt: Attempt, keys: set[str]) -> None:
    folder, placement = attempt.job_folder, attempt.placement
    ray.init(address="auto", ignore_reinit_error=True)
    with tempfile.TemporaryDirectory(prefix=".train-", dir=folder.path) as scratch:
        trainer = TorchTrainer(
            _work,
            train_loop_config={"plan": plan, "attempt": attempt, "keys": keys, "scratch": Path(scratch)},
            torch_config=OneMachineConfig() if attempt.single_machine else TorchConfig(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=placement.workers,
                use_gpu=placement.device == "cuda",
                resources_per_worker={"CPU": placement.cpus},
            ),
            run_config=ray.train.RunConfig(name=Path(scratch).name.lstrip("."), storage_path=scratch),
        )
        try:
            trainer.fit()
        except ray.train.WorkerGroupError as error:
            raise _real_cause(error) from None


def _work(config: dict[str, Any]) -> None:
    plan, attempt = config["plan"], config["attempt"]
    folder, context = attempt.job_folder, ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    log_to(folder.log)
    logging.getLogger("dpl_core").setLevel(logging.ERROR if rank else logging.INFO)
    folder.events.append("worker_started", rank=rank, gpus=[str(gpu) for gpu in ray.get_gpu_ids()])
    try:
        team = Team(_assigned_device(attempt), rank, size)
        if size > 1 and attempt.single_machine:
            backend = "nccl" if team.device.type == "cuda" else "gloo"
            meeting = f"file://{config['scratch']}/meeting"
            distributed.init_process_group(backend, init_method=meeting, rank=rank, world_size=size)
        execute_plan(plan, Store(attempt.store), folder, team, folder.events.append, config["keys"])
    except (InputError, WorkError):
        raise
    except Exception as error:
        logger.exception("Worker %d failed", rank)
        raise WorkError(describe(error)) from None


def _assigned_device(attempt: Attempt) -> torch.device:
    _require_assigned_gpu(attempt.placement)
    return get_device() if attempt.placement.device == "cuda" else local_device(attempt.placement.device)


def _require_assigned_gpu(placement: Placement) -> None:
    if placement.device == "cuda" and not torch.cuda.is_available():
        raise WorkError(
            "Ray gave this worker a GPU, but torch cannot use it. "
            "Check the node's NVIDIA driver and its torch build, or ask for 'device: cpu'."
        )


def _real_cause(error: Any) -> Exception:
    failures = list(error.worker_failures.values())
    own = (failure for failure in failures if isinstance(failure, InputError | WorkError))
    logger.debug("Ray Train reported: %s", error)
    return next(own, None) or WorkError(
        "a training worker died, most often because the machine ran out of memory or the process was killed. "
        "Resume the job to go on from its last checkpoint."
    )
