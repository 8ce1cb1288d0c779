"""Estimates what a job will cost, by profiling a few real steps of each of its kinds of stage."""

import os
import resource
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

from dpl_core.data.formats.images import to_unit_range
from dpl_core.data.sampling import cache
from dpl_core.data.sets import Images
from dpl_core.disk import matching
from dpl_core.plan.compile import Plan
from dpl_core.plan.costs import frozen_readings, pixels_in, work_in
from dpl_core.plan.short import cost_group, short_plan
from dpl_core.plan.stages import Label, TrainSegmenter, Translate, is_training
from dpl_core.report.outputs import write_outputs
from dpl_core.spec.job import Job
from dpl_core.store.files import size_of
from dpl_core.store.folders import JobFolder
from dpl_core.store.keys import Stage
from dpl_core.store.stages import Store
from dpl_core.tasks.dry_run import find_fit
from dpl_core.tasks.inputs import feature_cache, frozen_segmenter
from dpl_core.tasks.runner import run_stage
from dpl_core.training.batches import loader_processes
from dpl_core.training.checkpoints import KEPT
from dpl_core.training.devices import training_precision
from dpl_core.training.distributed import ProcessGroup
from dpl_core.training.fitting import PLAIN

STEPS = 6
QUICK_PIXELS = 2**20
CHECKPOINT_PER_WEIGHT = 3  # A checkpoint has each weight and Adam's two moments of it.


@dataclass(frozen=True)
class Cost:
    seconds: float = 0
    bytes: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.seconds + other.seconds, self.bytes + other.bytes)

    def __mul__(self, factor: float) -> "Cost":
        return Cost(self.seconds * factor, self.bytes * factor)


def is_quick(job: Job, device: torch.device) -> bool:
    """Whether profiling the job takes well under a minute."""
    light = job.segmenter.head == "light" and job.translator.network == "lighting"
    pixels = max(each.batch * prod(each.crop) for each in (job.training, job.translator))
    return device.type != "cpu" or (light and pixels <= QUICK_PIXELS)


def estimate(plan: Plan, store: Store, device: torch.device, spent_seconds: float) -> dict[str, Any]:
    """`spent_seconds` is what starting and checking the files took, as it will again in the job.

    One worker's share is profiled, so several workers are taken to lose nothing by working together.
    """
    small, workers = short_plan(plan, STEPS), plan.job.resources.workers
    missing = [stage for stage in plan.stages if not store.has(stage)]
    began, others_before = time.monotonic(), _cpu_seconds_of_others()
    with tempfile.TemporaryDirectory() as folder:
        scratch, group = Store(Path(folder, "store")), ProcessGroup(device)
        rates = {cost_group(stage): _profile(stage, scratch, group) for stage in small.stages}
        started = time.monotonic()
        outputs = JobFolder(Path(folder, "outputs"))
        outputs.path.mkdir()
        write_outputs(small, scratch, outputs)
        total = Cost(spent_seconds + time.monotonic() - started, size_of(outputs.path))
        models = [small.timing.model, *([small.student.model] if small.student else [])]
        encoding = [_encoding(model, small.data.target, scratch, device) for model in models]
    taken_cores = (_cpu_seconds_of_others() - others_before) / (time.monotonic() - began)

    costs, before_student = {}, {stage.key for stage in plan.before_student}
    for stage in missing:
        of_its_kind = (rate for (kind, *_), rate in rates.items() if kind == stage.kind)
        fixed, per_work = rates.get(cost_group(stage)) or next(of_its_kind, (Cost(), Cost()))
        costs[stage.key] = fixed + replace(per_work, seconds=per_work.seconds / workers) * work_in(stage)
    for stage, pixels in frozen_readings(missing):
        per_pixel = encoding[0 if stage.key in before_student or stage.kind == "Label" else -1]
        costs[stage.key] += replace(per_pixel, seconds=per_pixel.seconds / workers) * pixels
    total = sum(costs.values(), total)
    weights = max((rates[cost_group(each)][0].bytes for each in small.stages if is_training(each)), default=0)
    # The cache has each image twice, as it is and translated, at four bytes a pixel with its labels.
    decoded = 2 * 4 * sum(map(pixels_in, (plan.data.source.images, plan.data.target)))
    return {
        "seconds": round(total.seconds),
        "memory_bytes": peak_process_memory()
        + min(cache.MAX_BYTES, decoded) * max(1, loader_processes(device)),
        "gpu_memory_bytes": torch.cuda.max_memory_reserved(device) if device.type == "cuda" else None,
        "disk_bytes": round(total.bytes + bool(missing) * KEPT * CHECKPOINT_PER_WEIGHT * weights),
        "machine_was_busy": taken_cores > (os.cpu_count() or 1) - torch.get_num_threads() + 0.5,
        "stage_seconds": {key: round(cost.seconds, 1) for key, cost in costs.items()},
    }


def _profile(stage: Stage, store: Store, group: ProcessGroup) -> tuple[Cost, Cost]:
    """Runs a stage, and returns its fixed cost and the cost of each unit of its work."""
    fit = find_fit(stage, store, group.device) if group.device.type == "cuda" else PLAIN
    started, marks = time.monotonic(), []
    run_stage(stage, store, group, report=lambda *_: marks.append(time.monotonic()), fit=fit)
    seconds = time.monotonic() - started
    passes = np.split(np.array(marks), 2 if isinstance(stage, Label) else 1)
    working = sum(map(_steady_seconds, passes)) if len(passes[0]) > 1 else seconds * bool(marks)
    folder = store.folder(stage.key)
    per_image = sum(map(size_of, matching(folder, "*.png"))) if isinstance(stage, Translate | Label) else 0
    fixed = Cost(max(0, seconds - working), size_of(folder) - per_image)
    return fixed, Cost(working, per_image) * (1 / (work_in(stage) or 1))


def _steady_seconds(marks: np.ndarray) -> float:
    """Returns the time of all steps at the later ones' pace, since the first also decode and warm up."""
    steps = np.diff(marks)
    return float(np.median(steps[len(steps) // 3 :])) * len(marks)


def _encoding(model: TrainSegmenter, images: Images, store: Store, device: torch.device) -> Cost:
    """Returns the cost of each pixel that a frozen transformer encodes."""
    features = feature_cache(store, model, frozen_segmenter(store, model, device), training_precision(device))
    if not features:
        return Cost()
    unseen, started = 1 - to_unit_range(images.read(0), images.white_level), time.monotonic()
    size = features.read(unseen).nbytes
    return Cost(time.monotonic() - started, size) * (1 / unseen[..., 0].size)


def _cpu_seconds_of_others() -> float:
    everyone = psutil.cpu_times()
    return everyone.user + everyone.nice + everyone.system - time.process_time()


def peak_process_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
