"""Says what the delivered models cost, and how closely the student follows its teacher."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from dpl_core.data.formats.images import size_of
from dpl_core.method.metrics import mean_iou, overlaps, pixel_accuracy, scored_indexes, total_confusion
from dpl_core.networks.inference import classify
from dpl_core.plan.compile import Plan
from dpl_core.plan.stages import Predictor
from dpl_core.plan.student import Student
from dpl_core.store.models import SEGMENTER_FILE
from dpl_core.store.stages import Store
from dpl_core.tasks.inputs import load_predictors, read_labels


def model_costs(plan: Plan, store: Store) -> dict[str, dict[str, Any]]:
    timings = {"adapted": plan.timing} | ({"student": plan.student.timing} if plan.student else {})
    return {
        name: {
            "bytes": (store.folder(timing.model.key) / SEGMENTER_FILE).stat().st_size,
            **store.summary(timing),
        }
        for name, timing in timings.items()
    }


@torch.inference_mode()
def student_agreement(student: Student, store: Store) -> dict[str, Any]:
    """Compares the student's masks with the teacher's, on target images that the student has not seen."""
    job, images = student.job, replace(student.labels.images, size=student.job.size)
    figures = {
        "backbone": job.segmenter.backbone,
        "images": len(student.unseen),
        "agreement": None,
        "miou": None,
    }
    if not student.unseen:
        return figures
    predictions = load_predictors(store, (Predictor(student.model, images),), torch.device("cpu"))
    taught = {index: read_labels(store, student.labels, index) for index in student.unseen}
    masks = ((labels, classify(predictions(index), size_of(labels))) for index, labels in taught.items())
    confusion = total_confusion(masks, len(job.classes))
    miou = float(mean_iou(overlaps(confusion), scored_indexes(job.classes, job.score_classes)))
    return figures | {
        "agreement": pixel_accuracy(confusion),
        "miou": miou if np.isfinite(miou) else None,
    }
