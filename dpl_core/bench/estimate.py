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

from dpl_core.data.check.job import JobData
from dpl_core.data.formats.images import to_unit_range
from dpl_core.data.sampling import cache
from dpl_core.plan.compile import Plan, compile_plan
from dpl_core.plan.costs import frozen_readings, pixels_in, work_in
from dpl_core.plan.stages import Evaluate, Label, TrainSegmenter, TrainTranslator, Translate, is_training
from dpl_core.report.outputs import write_outputs
from dpl_core.spec.documents import merge, validate
from dpl_core.spec.job import Job
from dpl_core.store.files import size_of
from dpl_core.store.folders import JobFolder
from dpl_core.store.keys import Stage
from dpl_core.store.stages import Store
from dpl_core.tasks.inputs import feature_cache, frozen_segmenter
from dpl_core.tasks.runner import run_stage
from dpl_core.training.batches import loader_processes
from dpl_core.training.checkpoints import KEPT
from dpl_core.training.devices import training_precision
from dpl_core.training.distributed import ProcessGroup

STEPS, IMAGES = 6, 3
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
    small, workers = compile_plan(_short(plan.job), _few_images(plan.data)), plan.job.resources.workers
    missing = [stage for stage in plan.stages if not store.has(stage)]
    began, others_before = time.monotonic(), _cpu_seconds_of_others()
    with tempfile.TemporaryDirectory() as folder:
        scratch, group = Store(Path(folder, "store")), ProcessGroup(device)
        rates = {_cost_group(stage): _profile(stage, scratch, group) for stage in small.stages}
        started = time.monotonic()
        outputs = JobFolder(Path(folder, "outputs"))
        outputs.path.mkdir()
        write_outputs(small, scratch, outputs)
        total = Cost(spent_seconds + time.monotonic() - started, size_of(outputs.path))
        encoding = {scoring: _encoding(small, scratch, device, scoring) for scoring in (False, True)}
    taken_cores = (_cpu_seconds_of_others() - others_before) / (time.monotonic() - began)

    costs = {}
    for stage in missing:
        of_its_kind = (rate for (kind, *_), rate in rates.items() if kind == stage.kind)
        fixed, per_work = rates.get(_cost_group(stage)) or next(of_its_kind, (Cost(), Cost()))
        costs[stage.key] = fixed + replace(per_work, seconds=per_work.seconds / workers) * work_in(stage)
    for stage, pixels, scoring in frozen_readings(missing):
        shared = replace(encoding[scoring], seconds=encoding[scoring].seconds / workers)
        costs[stage.key] += shared * pixels
    total = sum(costs.values(), total)
    weights = max(
        (rates[_cost_group(each)][0].bytes for each in small.stages if is_training(each)), default=0
    )
    # The cache has each image twice, as it is and translated, at four bytes a pixel with its labels.
    decoded = 2 * 4 * sum(map(pixels_in, (plan.data.source.images, plan.data.target)))
    return {
        "seconds": round(total.seconds),
        "memory_bytes": _peak_memory() + min(cache.MAX_BYTES, decoded) * max(1, loader_processes(device)),
        "gpu_memory_bytes": torch.cuda.max_memory_reserved(device) if device.type == "cuda" else None,
        "disk_bytes": round(total.bytes + bool(missing) * KEPT * CHECKPOINT_PER_WEIGHT * weights),
        "machine_was_busy": taken_cores > (os.cpu_count() or 1) - torch.get_num_threads() + 0.5,
        "stage_seconds": {key: round(cost.seconds, 1) for key, cost in costs.items()},
    }


def _short(job: Job) -> Job:
    """Cuts a job to one worker's part of one short round, with random weights, which need no download."""
    workers, steps = job.resources.workers, job.steps.model_dump(exclude={"translator_epochs"})
    changes = {
        "steps": {name: STEPS * (count != 0) for name, count in steps.items()},
        "rounds": min(1, job.rounds),
        "warmup_rounds": min(1, job.warmup_rounds),
        "bdl": {"iterations": 1, "probe": False},
        "control": False,
        "segmenter": {"pretrained": False},
        "augmentation": {"views": 0},  # Their encoding is counted apart from the steps.
        "training": {"batch": job.training.batch // workers},
        "translator": {"batch": max(1, job.translator.batch // workers)},
        "resources": {"workers": 1},
    }
    return validate(Job, merge(job.model_dump(mode="json"), changes))


def _few_images(data: JobData) -> JobData:
    """Keeps a few images of each set, all with labelled pixels. The target keeps the audited ones."""
    few = data.map_labels(
        lambda _, labels: labels.subset(np.flatnonzero(labels.class_pixels().sum(1))[:IMAGES].tolist())
    )
    target = few.audit.images if few.audit else data.target.subset(range(len(data.target))[:IMAGES])
    return replace(few, target=target)


def _cost_group(stage: Stage) -> tuple[Any, ...]:
    """Returns a key that is equal for stages that take the same time for the same work."""
    match stage:
        case TrainSegmenter():
            parts = (stage.steps, stage.calibration, stage.target, stage.shared_branch, stage.supervision)
            return stage.kind, *map(bool, parts)
        case TrainTranslator():
            return stage.kind, bool(stage.perception)
        case Label():
            return stage.kind, len(stage.predictors), bool(stage.correction)
        case Evaluate():
            return stage.kind, len(stage.subject) if isinstance(stage.subject, tuple) else 0
    return (stage.kind,)


def _profile(stage: Stage, store: Store, group: ProcessGroup) -> tuple[Cost, Cost]:
    """Runs a stage, and returns its fixed cost and the cost of each unit of its work."""
    started, marks = time.monotonic(), []
    run_stage(stage, store, group, report=lambda *_: marks.append(time.monotonic()))
    seconds = time.monotonic() - started
    passes = np.split(np.array(marks), 2 if isinstance(stage, Label) else 1)
    working = sum(map(_steady_seconds, passes)) if len(passes[0]) > 1 else seconds * bool(marks)
    folder = store.folder(stage.key)
    per_image = sum(map(size_of, folder.glob("*.png"))) if isinstance(stage, Translate | Label) else 0
    fixed = Cost(max(0, seconds - working), size_of(folder) - per_image)
    return fixed, Cost(working, per_image) * (1 / (work_in(stage) or 1))


def _steady_seconds(marks: np.ndarray) -> float:
    """Returns the time of all steps at the later ones' pace, since the first also decode and warm up."""
    steps = np.diff(marks)
    return float(np.median(steps[len(steps) // 3 :])) * len(marks)


def _encoding(plan: Plan, store: Store, device: torch.device, scoring: bool) -> Cost:
    """Returns the cost of each pixel that a frozen transformer encodes."""
    model, images = plan.adaptation.rounds[0].source_model, plan.data.target
    precision = torch.float32 if scoring else training_precision(device)
    features = feature_cache(store, model, frozen_segmenter(store, model, device), precision)
    if not features:
        return Cost()
    unseen, started = 1 - to_unit_range(images.read(0), images.white_level), time.monotonic()
    size = features.read(unseen).nbytes
    return Cost(time.monotonic() - started, size) * (1 / unseen[..., 0].size)


def _cpu_seconds_of_others() -> float:
    everyone = psutil.cpu_times()
    return everyone.user + everyone.nice + everyone.system - time.process_time()


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
