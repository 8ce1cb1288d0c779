"""Runs `Evaluate`, the only task that reads held-out labels. No stage takes its output."""

from collections.abc import Callable

import numpy as np
import torch

from dpl_core.background import pipelined
from dpl_core.data.formats.images import resize_labels, size_of
from dpl_core.data.pictures import contact_sheet, examples, overlay, viewable
from dpl_core.method.metrics import confusion_matrix, overlaps
from dpl_core.networks.inference import Prediction, classify, predicted_in_batches
from dpl_core.plan.stages import Evaluate, Label
from dpl_core.store.stages import PICTURE, Store, Summary
from dpl_core.tasks.context import StageContext
from dpl_core.tasks.inputs import load_predictors, read_labels

OVERLAPS_FILE = "overlaps.npy"  # [images, 3, C]; see `method.metrics.overlaps`.

Predict = Callable[[int, tuple[int, int]], np.ndarray]  # Maps an image's index and a size to a mask.


@torch.inference_mode()
def evaluate(stage: Evaluate, context: StageContext) -> Summary:
    """Scores in the precision in which `dpl predict` would run on this device."""
    group, truth = context.group, stage.truth
    predictors = stage.subject.predictors if isinstance(stage.subject, Label) else stage.subject
    classes = predictors[0].model.architecture.classes
    read, predict = _readers(stage, context.store, group.device)

    confusion = np.zeros((classes, classes + 1), np.int64)
    per_image = np.zeros((len(truth.images), 3, classes), np.int64)
    shard = group.shard(len(truth.images))
    loaded = pipelined(lambda index: ((index, truth.read(index)), read(index)), shard)
    masks = (
        (labels, classify(paths, size_of(labels)) if paths else predict(index, size_of(labels)))
        for (index, labels), paths in predicted_in_batches(loaded, group.device)
    )
    counted = pipelined(lambda pair: confusion_matrix(*pair, classes), masks)
    for done, (index, counts) in enumerate(zip(shard, counted, strict=True), start=1):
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
    return _readers(stage, store, device)[1]


def _readers(
    stage: Evaluate, store: Store, device: torch.device
) -> tuple[Callable[[int], list[Prediction]], Predict]:
    """Returns the readers of an image's predictions, of which stored labels have none, and of its mask."""
    if isinstance(subject := stage.subject, Label):
        positions = {file.digest: position for position, file in enumerate(subject.images.files)}
        audited = [positions[file.digest] for file in stage.truth.images.files]
        return lambda _: [], lambda index, size: resize_labels(
            read_labels(store, subject, audited[index]), size
        )
    predictions = load_predictors(store, subject, device)
    return predictions, lambda index, size: classify(predictions(index), size)


def comparison(stage: Evaluate, predictors: list[Predict], index: int) -> list[np.ndarray]:
    """Returns pictures of an image, its true labels and each prediction."""
    images = stage.truth.images
    image = viewable(images.read(index), images.white_level)
    labels = [stage.truth.read(index), *(predict(index, size_of(image)) for predict in predictors)]
    return [image, *(overlay(image, each) for each in labels)]
