"""Drives a job, or its dry run."""

import time
from functools import partial

import psutil
import torch

from dpl_core.data.check import JobData, check_job
from dpl_core.plan.compile import Plan, compile_plan
from dpl_core.plan.description import describe_plan
from dpl_core.plan.documents import Document, validate
from dpl_core.plan.settle import settle
from dpl_core.plan.spec import Job
from dpl_core.run import check_progress, conclude_job, plan_job
from dpl_core.store.files import write_json
from dpl_core.store.stages import Store
from dpl_core.tasks.rehearsal import estimate
from workers.attempt import Attempt
from workers.inputs import require_paths_here, require_same_data
from workers.nodes import hardware_on_ray, on_a_worker, require_shared_files
from workers.paths import train_on_ray


def drive_job(attempt: Attempt) -> None:
    (job, data), store, folder = _checked(attempt), Store(attempt.store), attempt.job_folder
    require_same_data(folder.events, [data])
    hardware = partial(hardware_on_ray, attempt.placement, job.resources.workers)
    plan = plan_job(job, data, store, folder, hardware, folder.events.append)
    train_on_ray(plan, attempt)
    conclude_job(plan, store, folder, folder.events.append)


def drive_plan(attempt: Attempt) -> None:
    (job, data), folder = _checked(attempt), attempt.job_folder
    spent_seconds = time.time() - psutil.Process().create_time()
    hardware = partial(hardware_on_ray, attempt.placement, job.resources.workers)
    settled, choices = settle(job, data, hardware, folder.choices)
    plan = compile_plan(settled, data)
    folder.events.append("progress", stage="rehearsal", step=0, steps=1, fraction=0.0, eta_seconds=None)
    costs = on_a_worker(attempt.placement, partial(_estimate, plan, attempt, spent_seconds))
    write_json(folder.result, describe_plan(plan, choices, Store(attempt.store), costs))


def _estimate(plan: Plan, attempt: Attempt, spent_seconds: float, device: torch.device) -> Document:
    require_shared_files(plan.job, plan.data, [attempt.own.heartbeat])
    return estimate(plan, Store(attempt.store), device, spent_seconds)


def _checked(attempt: Attempt) -> tuple[Job, JobData]:
    job, progress = validate(Job, attempt.document), check_progress(attempt.job_folder.events.append)
    require_paths_here(job, attempt)
    return job, check_job(job, attempt.data_roots, progress).data()
