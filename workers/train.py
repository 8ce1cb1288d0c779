"""Starts Ray Train workers for a job's stages. Each worker then runs `workers.worker.compute_stages`."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import ray
import ray.train
from ray.train.torch import TorchConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from dpl_core.background import repeating
from dpl_core.errors import StoppedError
from dpl_core.run import JobRun
from dpl_core.store.keys import Stage
from workers.attempt import Attempt
from workers.backend import OneMachineConfig, work
from workers.failures import real_cause

STARTING = "starting workers"
# By default Train retries failed starts and pre-emptions without end, outside the job's retry budget.
NO_RETRIES = ray.train.FailureConfig(max_failures=0, controller_failure_limit=0, max_preemption_failures=0)


def complete_on_ray(run: JobRun, attempt: Attempt, stages: Sequence[Stage]) -> None:
    run.complete(stages, partial(_fit, run, attempt))


def _fit(run: JobRun, attempt: Attempt, stages: Sequence[Stage]) -> None:
    """One `fit()` computes as many of the stages as it can, since each takes many seconds to start."""
    placement = attempt.placement
    os.environ["RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S"] = str(attempt.stall_seconds)  # The wait for nodes.
    os.environ["RAY_TRAIN_WORKER_HEALTH_CHECK_TIMEOUT_S"] = str(attempt.heartbeat_seconds)
    run.report_wait(STARTING)
    with (
        tempfile.TemporaryDirectory(
            prefix="train-", dir=attempt.own.path, ignore_cleanup_errors=True
        ) as scratch,
        repeating(partial(_report_late_start, run, attempt), attempt.heartbeat_seconds),
    ):
        ray.init(address="auto", ignore_reinit_error=True)
        # Train's controller unpickles this too. A `JobRun` would make it import torch.
        config = {
            "plan": run.plan,
            "folder": run.folder,
            "stages": stages,
            "attempt": attempt,
            "scratch": scratch,
        }
        trainer = DataParallelTrainer(
            work,
            train_loop_config=config,
            backend_config=OneMachineConfig() if attempt.single_machine else TorchConfig(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=placement.workers,
                use_gpu=placement.device == "cuda",
                resources_per_worker={"CPU": placement.cpus},
            ),
            run_config=ray.train.RunConfig(
                name=Path(scratch).name, storage_path=scratch, failure_config=NO_RETRIES
            ),
        )
        try:
            trainer.fit()
        except ray.train.TrainingFailedError as error:
            raise real_cause(error) from None


def _report_late_start(run: JobRun, attempt: Attempt) -> None:
    if (run.folder.events.latest("progress") or {}).get("stage") == STARTING:
        with suppress(StoppedError):
            run.report_wait(f"waiting for the cluster to start {attempt.placement.describe()}")
