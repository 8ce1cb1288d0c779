"""`Label`: pseudo labels from one path or both (DPPLG, Eq. 6 and 7), and label correction (Eq. 1)."""

import gzip
import pickle
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from dpl_core.data.formats.images import write_png
from dpl_core.data.pictures import examples, overlay, viewable, write_sheet
from dpl_core.data.tiles import Box
from dpl_core.limits import IGNORE
from dpl_core.method.labels import (
    BINS,
    agreed_labels,
    class_thresholds,
    count_confidences,
    fuse,
    most_confident,
    packed,
    pseudo_labels,
    unpacked,
    vote_against,
    vote_of,
)
from dpl_core.networks.inference import Prediction, probability_blocks
from dpl_core.plan.stages import Label, originals
from dpl_core.store.stages import PICTURE, Summary
from dpl_core.tasks.context import StageContext
from dpl_core.tasks.inputs import load_predictors, numbered, read_labels, read_stored_labels, read_view
from dpl_core.training.devices import autocast, training_precision
from dpl_core.training.distributed import ProcessGroup


@dataclass(frozen=True)
class CachedPredictions:
    """All that one image's labels need, but for the thresholds."""

    labels: np.ndarray  # [H, W], for where no vote passes.
    blocks: list[tuple[Box, np.ndarray]]  # Packed votes: [votes, 2, h, w].


@dataclass
class Tally:
    """Counts of pixels."""

    confidences: Tensor  # [votes, C, BINS]
    won: Tensor  # [C]
    kept: Tensor  # [C]
    agreed: Tensor
    changed: Tensor

    @classmethod
    def empty(cls, stage: Label, device: torch.device) -> Self:
        classes = stage.predictors[0].model.architecture.classes
        votes = len(stage.predictors) if stage.fusion == "joint" else 1
        shapes = ((votes, classes, BINS), (classes,), (classes,), (), ())
        return cls(*(torch.zeros(shape, dtype=torch.long, device=device) for shape in shapes))


@torch.inference_mode()
def label_images(stage: Label, context: StageContext) -> Summary:
    """The thresholds depend on every image, so each one's votes wait on disk, and memory stays level."""
    group, images = context.group, originals(stage.predictors[0].images)
    precision = training_precision(group.device)
    predictions = load_predictors(context.store, stage.predictors, group.device, precision)
    ranked = stage.threshold.quantile is not None
    sample = set(examples(len(images), stage.threshold.max_images or len(images)) if ranked else ())
    shard, tally = group.shard(len(images)), Tally.empty(stage, group.device)

    with tempfile.TemporaryFile(dir=context.draft) as file:
        with gzip.open(file, "wb", compresslevel=1) as cache, autocast(group.device, precision):
            for done, index in enumerate(shard, start=1):
                labels = _given_labels(stage, context, index)
                pickle.dump(_poll(stage, predictions(index), labels, tally, index in sample), cache)
                context.progress.step(done, 2 * len(shard))
        thresholds = _thresholds(stage, group.all_reduce(tally.confidences)).to(group.device)
        file.seek(0)
        with gzip.open(file, "rb") as cache:
            for done, index in enumerate(shard, start=len(shard) + 1):
                write_png(numbered(context.draft, index), _decide(pickle.load(cache), thresholds, tally))
                context.progress.step(done, 2 * len(shard))

    summary = _summary(stage, tally, group)  # Also waits for the other workers' files.
    if group.is_main:
        _draw(stage, context)
    return {"thresholds": thresholds.tolist(), **summary}


def _given_labels(stage: Label, context: StageContext, index: int) -> np.ndarray:
    if stage.correction:
        return read_labels(context.store, stage.correction.labels, index).copy()
    return np.full(originals(stage.predictors[0].images).size_at(index)[::-1], IGNORE, np.uint8)


def _poll(
    stage: Label, predictions: Sequence[Prediction], labels: np.ndarray, tally: Tally, sampled: bool
) -> CachedPredictions:
    blocks = []
    for box, paths in probability_blocks(predictions, (labels.shape[1], labels.shape[0])):
        fused = _fused(stage, paths)
        votes = list(map(vote_of, fused))
        tally.won += _by_class(votes[0].winner, len(tally.won))
        if len(paths) > 1:
            tally.agreed += (vote_of(paths[0]).winner == vote_of(paths[-1]).winner).sum()
        if sampled:
            for histogram, vote in zip(tally.confidences, votes, strict=True):
                count_confidences(histogram, vote)
        if correction := stage.correction:
            given = torch.tensor(labels[box], device=fused[0].device)
            votes = [vote_against(votes[0], fused[0], given, correction.margin, correction.fill_ignored)]
        blocks.append((box, torch.stack([packed(vote, stage.threshold.cap) for vote in votes]).cpu().numpy()))
    return CachedPredictions(labels, blocks)


def _fused(stage: Label, paths: list[Tensor]) -> list[Tensor]:
    """The probabilities that are thresholded: the paths' together, or each one's own."""
    if stage.fusion == "joint":
        return paths
    if stage.fusion == "max":
        return [most_confident(paths)]
    return [fuse(paths, [predictor.weight for predictor in stage.predictors])]


def _thresholds(stage: Label, histograms: Tensor) -> Tensor:
    """[votes, C]"""
    cap, quantile = stage.threshold.cap, stage.threshold.quantile
    if quantile is None:
        return torch.full(histograms.shape[:2], cap)
    return torch.stack([class_thresholds(histogram, cap, quantile) for histogram in histograms])


def _decide(cached: CachedPredictions, thresholds: Tensor, tally: Tally) -> np.ndarray:
    for box, numbers in cached.blocks:
        given = torch.tensor(cached.labels[box], device=thresholds.device)
        votes = map(unpacked, torch.tensor(numbers, device=thresholds.device))
        chosen = agreed_labels([pseudo_labels(*each, given) for each in zip(votes, thresholds, strict=True)])
        tally.kept += _by_class(chosen, len(tally.kept))
        tally.changed += (chosen != given).sum()
        cached.labels[box] = chosen.byte().cpu().numpy()
    return cached.labels


def _by_class(labels: Tensor, classes: int) -> Tensor:
    return labels.flatten().bincount(minlength=IGNORE + 1)[:classes]


def _summary(stage: Label, tally: Tally, group: ProcessGroup) -> Summary:
    won, kept = (group.all_reduce(counts).tolist() for counts in (tally.won, tally.kept))
    agreed, changed = (int(group.all_reduce(count)) for count in (tally.agreed, tally.changed))
    pixels = sum(won)
    summary = {"coverage": 100 * sum(kept) / pixels, "predicted_pixels": won, "labelled_pixels": kept}
    if len(stage.predictors) > 1:
        summary["agreement"] = 100 * agreed / pixels
    if stage.correction:
        summary["corrected"] = 100 * changed / pixels
    return summary


def _draw(stage: Label, context: StageContext) -> None:
    view = stage.predictors[0].images

    def column(index: int) -> list[np.ndarray]:
        image = viewable(read_view(context.store, view, index), originals(view).white_level)
        return [image, overlay(image, read_stored_labels(context.draft, index))]

    write_sheet(context.draft / PICTURE, map(column, examples(len(originals(view)))))
