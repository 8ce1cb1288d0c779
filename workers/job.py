"""Drives a job, or its dry run."""

import time
from functools import partial

import psutil
import torch

from dpl_core.bench.estimate import estimate
from dpl_core.plan.compile import Plan
from dpl_core.plan.description import describe_plan
from dpl_core.plan.resolve import resolve_plan
from dpl_core.run import conclude_job, plan_job
from dpl_core.spec.documents import Document, validate
from dpl_core.spec.job import Job
from dpl_core.store.files import write_json
from dpl_core.store.stages import Store
from workers.attempt import Attempt
from workers.branches import train_on_ray
from workers.inputs import checked_data
from workers.nodes import hardware_on_ray, on_a_worker, require_data_files, require_own_files
from workers.stalls import ending_if_stalled


def drive_job(attempt: Attempt) -> None:
    job, store, folder = validate(Job, attempt.document), Store(attempt.store), attempt.job_folder
    data = checked_data(job, attempt)
    hardware = partial(hardware_on_ray, attempt.placement, job.resources.workers)
    plan = plan_job(job, data, store, folder, hardware, folder.events.append)
    train_on_ray(plan, attempt)
    with ending_if_stalled(attempt):
        conclude_job(plan, store, folder, folder.events.append)


def drive_plan(attempt: Attempt) -> None:
    job, folder = validate(Job, attempt.document), attempt.job_folder
    data = checked_data(job, attempt)
    spent_seconds = time.time() - psutil.Process().create_time()
    hardware = partial(hardware_on_ray, attempt.placement, job.resources.workers)
    plan, choices = resolve_plan(job, data, hardware, folder.choices)
    folder.events.append("progress", stage="rehearsal", step=0, steps=1, fraction=0.0, eta_seconds=None)
    with ending_if_stalled(attempt):
        costs = on_a_worker(attempt.placement, partial(_estimate, plan, attempt, spent_seconds))
    write_json(folder.result, describe_plan(plan, choices, Store(attempt.store), costs))


def _estimate(plan: Plan, attempt: Attempt, spent_seconds: float, device: torch.device) -> Document:
    require_own_files([attempt.own.heartbeat])
    require_data_files(plan.job, plan.data)
    return estimate(plan, Store(attempt.store), device, spent_seconds)
