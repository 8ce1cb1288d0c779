"""A plan cut down to a few steps and images, which tries each kind of stage at its full size."""

from dataclasses import replace
from typing import Any

import numpy as np

from dpl_core.data.check.job import JobData
from dpl_core.plan.compile import Plan, compile_plan
from dpl_core.plan.stages import Evaluate, Label, TrainSegmenter, TrainTranslator
from dpl_core.spec.documents import merge, validate
from dpl_core.spec.job import Job
from dpl_core.store.keys import Stage

IMAGES = 3


def short_plan(plan: Plan, steps: int) -> Plan:
    """Returns one worker's part of one short round, with random weights, which need no download."""
    job = plan.job
    workers, counts = job.resources.workers, job.steps.model_dump(exclude={"translator_epochs"})
    changes = {
        "steps": {name: steps * (count != 0) for name, count in counts.items()},
        "rounds": min(1, job.rounds),
        "warmup_rounds": min(1, job.warmup_rounds),
        "bdl": {"iterations": 1, "probe": False},
        "control": False,
        "segmenter": {"pretrained": False},
        "student": plan.student and {"steps": steps, "tuned": plan.student.model.training.tuned},
        "augmentation": {"views": 0},  # Their encoding would outweigh so few steps.
        "training": {"batch": job.training.batch // workers},
        "translator": {"batch": max(1, job.translator.batch // workers)},
        "resources": {"workers": 1},
    }
    return compile_plan(validate(Job, merge(job.model_dump(mode="json"), changes)), _few_images(plan.data))


def _few_images(data: JobData) -> JobData:
    """Keeps a few images of each set, all with labelled pixels. The target keeps the audited ones."""
    few = data.map_labels(
        lambda _, labels: labels.subset(np.flatnonzero(labels.class_pixels().sum(1))[:IMAGES].tolist())
    )
    target = few.audit.images if few.audit else data.target.subset(range(len(data.target))[:IMAGES])
    return replace(few, target=target)


def cost_group(stage: Stage) -> tuple[Any, ...]:
    """Returns a key that is equal for stages that take the same time and memory for the same work."""
    match stage:
        case TrainSegmenter():
            parts = (stage.steps, stage.calibration, stage.target, stage.shared_branch, stage.supervision)
            return stage.kind, stage.architecture, stage.training.tuned, *map(bool, parts)
        case TrainTranslator():
            return stage.kind, bool(stage.perception)
        case Label():
            return stage.kind, len(stage.predictors), bool(stage.correction)
        case Evaluate():
            models = stage.subject if isinstance(stage.subject, tuple) else ()
            return stage.kind, *(predictor.model.architecture for predictor in models)
    return (stage.kind,)
