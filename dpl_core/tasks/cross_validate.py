"""Runs `CrossValidate`: scores training with the source, and without it, on unseen labelled target images."""

import numpy as np
import torch

from dpl_core.data.formats.images import size_of
from dpl_core.method.metrics import confusion_matrix, mean_iou, overlaps
from dpl_core.networks.inference import classify
from dpl_core.plan.stages import CrossValidate, Predictor
from dpl_core.store.stages import Store, Summary
from dpl_core.tasks.context import StageContext
from dpl_core.tasks.inputs import load_predictors


@torch.inference_mode()
def cross_validate(stage: CrossValidate, context: StageContext) -> Summary:
    """Returns each mixture's mIoU over all folds together."""
    group, classes = context.group, stage.folds[0].with_source.architecture.classes
    confusions = np.zeros((2, classes, classes + 1), np.int64)
    for done, fold in enumerate(stage.folds, start=1):
        rivals = tuple(
            Predictor(model, fold.unseen.images) for model in (fold.with_source, fold.without_source)
        )
        predictions = load_predictors(context.store, rivals, group.device)
        for index in group.shard(len(fold.unseen.images)):
            labels = fold.unseen.read(index)
            for confusion, prediction in zip(confusions, predictions(index), strict=True):
                confusion += confusion_matrix(labels, classify([prediction], size_of(labels)), classes)
        context.report(done, len(stage.folds))
    with_source, without_source = (
        float(mean_iou(overlaps(confusion), range(classes)))
        for confusion in group.all_reduce(torch.from_numpy(confusions)).numpy()
    )
    return {"with_source": with_source, "without_source": without_source}


def keeps_source(store: Store, stage: CrossValidate) -> bool:
    scores = store.summary(stage)
    return bool(scores["with_source"] >= scores["without_source"])
