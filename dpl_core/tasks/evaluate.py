"""Runs `Evaluate`, the only task that reads held-out labels. No stage takes its output."""

from collections.abc import Callable

import numpy as np
import torch

from dpl_core.data.formats.images import resize_labels, size_of
from dpl_core.data.pictures import contact_sheet, examples, overlay, viewable
from dpl_core.method.metrics import confusion_matrix, overlaps
from dpl_core.networks.inference import classify
from dpl_core.plan.stages import Evaluate, Label
from dpl_core.store.stages import PICTURE, Store, Summary
from dpl_core.tasks.context import StageContext
from dpl_core.tasks.inputs import load_predictors, read_labels

OVERLAPS_FILE = "overlaps.npy"  # [images, 3, C]; see `method.metrics.overlaps`.

Predict = Callable[[int, tuple[int, int]], np.ndarray]  # Maps an image's index and a size to a mask.


@torch.inference_mode()
def evaluate(stage: Evaluate, context: StageContext) -> Summary:
    """Scores in float32 on any hardware, so that the score is that of the model as it ships."""
    group, truth = context.group, stage.truth
    predictors = stage.subject.predictors if isinstance(stage.subject, Label) else stage.subject
    classes = predictors[0].model.architecture.classes
    predict = mask_predictor(stage, context.store, group.device)

    confusion = np.zeros((classes, classes + 1), np.int64)
    per_image = np.zeros((len(truth.images), 3, classes), np.int64)
    shard = group.shard(len(truth.images))
    for done, index in enumerate(shard, start=1):
        labels = truth.read(index)
        counts = confusion_matrix(labels, predict(index, size_of(labels)), classes)
        confusion += counts
        per_image[index] = overlaps(counts)
        context.report(done, len(shard))

    confusion = group.all_reduce(torch.from_numpy(confusion)).numpy()
    per_image = group.all_reduce(torch.from_numpy(per_image)).numpy()
    if group.is_main:
        np.save(context.draft / OVERLAPS_FILE, per_image)
        columns = (comparison(stage, [predict], index) for index in examples(len(truth.images)))
        (context.draft / PICTURE).write_bytes(contact_sheet(columns))
    return {"confusion": confusion.tolist()}


def mask_predictor(stage: Evaluate, store: Store, device: torch.device) -> Predict:
    """Returns a function that gives the masks to score: stored pseudo labels, or the models' predictions."""
    if isinstance(subject := stage.subject, Label):
        positions = {file.digest: position for position, file in enumerate(subject.images.files)}
        audited = [positions[file.digest] for file in stage.truth.images.files]
        return lambda index, size: resize_labels(read_labels(store, subject, audited[index]), size)
    predictions = load_predictors(store, subject, device)
    return lambda index, size: classify(predictions(index), size)


def comparison(stage: Evaluate, predictors: list[Predict], index: int) -> list[np.ndarray]:
    """Returns pictures of an image, its true labels and each prediction."""
    images = stage.truth.images
    image = viewable(images.read(index), images.white_level)
    labels = [stage.truth.read(index), *(predict(index, size_of(image)) for predict in predictors)]
    return [image, *(overlay(image, each) for each in labels)]
