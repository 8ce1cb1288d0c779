"""The entry points of a job's attempt and of a dry run's."""

import time
from functools import partial

import psutil
import torch

from dpl_core.bench.estimate import estimate
from dpl_core.plan.compile import Plan
from dpl_core.plan.description import describe_plan
from dpl_core.plan.resolve import resolve_plan
from dpl_core.run import run_job
from dpl_core.spec.documents import Document, validate
from dpl_core.spec.job import Job
from dpl_core.store.files import write_json
from workers.attempt import Attempt
from workers.branches import train_on_ray
from workers.nodes import (
    checked_data,
    hardware_on_ray,
    on_a_worker,
    require_files,
    require_paths_on_this_node,
)


def drive_job(attempt: Attempt) -> None:
    job = validate(Job, attempt.document)
    require_paths_on_this_node(job, attempt)
    hardware = partial(hardware_on_ray, attempt, job.resources.workers)
    train = partial(train_on_ray, attempt)
    run_job(job, attempt.store, attempt.job_folder, hardware, train, attempt.data_roots, attempt.owner)


def drive_plan(attempt: Attempt) -> None:
    job, folder = validate(Job, attempt.document), attempt.job_folder
    data = checked_data(job, attempt)
    spent_seconds = time.time() - psutil.Process().create_time()
    hardware = partial(hardware_on_ray, attempt, job.resources.workers)
    plan, choices = resolve_plan(job, data, hardware, folder.choices)
    costs = on_a_worker(attempt, "profiling", partial(_estimate, plan, attempt, spent_seconds))
    write_json(folder.result, describe_plan(plan, choices, attempt.store, costs))


def _estimate(plan: Plan, attempt: Attempt, spent_seconds: float, device: torch.device) -> Document:
    require_files(plan, [attempt.own.file])
    return estimate(plan, attempt.store, device, spent_seconds)
