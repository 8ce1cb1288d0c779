"""Checks that a Ray node has a job's files and device, and runs small tasks on one."""

import os
import socket
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import ray
import torch

from dpl_core.data.check.job import JobData
from dpl_core.data.check.manifest import fixed_data
from dpl_core.data.check.paths import path_problems
from dpl_core.data.formats.listing import is_accessible
from dpl_core.errors import InputError, WorkError
from dpl_core.plan.compile import Plan
from dpl_core.plan.hardware import Hardware
from dpl_core.run import check_progress
from dpl_core.spec.buckets import BucketPath
from dpl_core.spec.job import Job
from dpl_core.store.downloads import warm
from dpl_core.training.devices import hardware_of, local_device
from dpl_core.training.nvidia import gpu_problem
from workers.attempt import MOUNT_ADVICE, Attempt, Placement


def checked_data(job: Job, attempt: Attempt) -> JobData:
    require_paths_on_this_node(job, attempt)
    return fixed_data(job, attempt.job_folder, attempt.data_roots, check_progress(attempt.job_folder))


def require_paths_on_this_node(job: Job, attempt: Attempt) -> None:
    """Names a node that lacks paths which the service saw at submission."""
    if not attempt.single_machine and (problems := path_problems(job, attempt.data_roots)):
        raise InputError(
            *(f"on node {socket.gethostname()}, {problem}" for problem in problems), MOUNT_ADVICE
        )


def on_a_worker[Answer](attempt: Attempt, activity: str, work: Callable[[torch.device], Answer]) -> Answer:
    """Calls `work` with one worker's resources, since the driver's node may have no GPU."""
    placement = attempt.placement
    attempt.job_folder.events.report_progress(activity, 0.0, waiting=True)
    ray.init(address="auto", ignore_reinit_error=True)
    needs = {"num_cpus": placement.cpus, "num_gpus": int(placement.device == "cuda")}
    try:
        return ray.get(ray.remote(**needs, max_calls=1)(_on_device).remote(placement, work))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None


def _on_device[Answer](placement: Placement, work: Callable[[torch.device], Answer]) -> Answer:
    require_assigned_gpu(placement)
    return work(local_device(placement.device))


def hardware_on_ray(attempt: Attempt, workers: int) -> Hardware:
    describe = partial(hardware_of, cores=attempt.placement.cpus, workers=workers)
    return on_a_worker(attempt, "waiting for a worker, to see its hardware", describe)


def require_assigned_gpu(placement: Placement) -> None:
    if placement.device == "cuda" and (problem := gpu_problem(is_expected=True)):
        raise WorkError(f"on node {socket.gethostname()}, {problem}")


def require_files(plan: Plan, written: Iterable[Path]) -> None:
    """Checks that this node has the job's data, and the paths that this attempt has `written` elsewhere.

    The latter tell the shared DPL_HOME from a local folder of the same name. Data in buckets starts to be
    fetched, so that training does not wait for it.
    """
    modes = dict.fromkeys(written, os.R_OK | os.W_OK)
    modes |= {path: os.R_OK for _, files in plan.data.sets() for path in files.paths(0)}
    if weights := plan.job.segmenter.weights:
        modes[weights] = os.R_OK
    for path, mode in modes.items():
        if not is_accessible(path, mode):
            node = f"{socket.gethostname()} ({ray.util.get_node_ip_address()})"
            raise WorkError(f"node {node} cannot use {path}. {MOUNT_ADVICE}")
    if remote := [files for _, files in plan.data.sets() if isinstance(files.folder, BucketPath)]:
        warm(path for files in remote for index in range(len(files.files)) for path in files.paths(index))
