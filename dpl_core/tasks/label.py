"""Runs `Label`: pseudo labels from one path or both (DPPLG, Eq. 6 and Eq. 7), or label correction (Eq. 1)."""

import pickle
import tempfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from dpl_core.background import pipelined
from dpl_core.data.formats.images import write_png
from dpl_core.data.pictures import contact_sheet, examples, overlay, viewable
from dpl_core.data.tiles import Box
from dpl_core.limits import IGNORE
from dpl_core.method.labels import (
    BINS,
    agreed_labels,
    class_thresholds,
    correction_candidates,
    count_confidences,
    fuse,
    most_confident,
    packed,
    pseudo_labels,
    top1,
    unpacked,
    with_gaps_filled,
)
from dpl_core.networks.inference import Prediction, predicted_in_batches, probability_blocks
from dpl_core.networks.kernels import autocast
from dpl_core.plan.stages import Label
from dpl_core.store.stages import PICTURE, Summary
from dpl_core.tasks.context import StageContext
from dpl_core.tasks.inputs import load_predictors, numbered, read_labels, read_stored_labels, read_view
from dpl_core.training.devices import training_precision
from dpl_core.training.distributed import ProcessGroup


@dataclass(frozen=True)
class CachedPredictions:
    """One image's predictions, kept until the thresholds are known."""

    labels: np.ndarray  # [H, W]: the labels of the pixels that pass no threshold.
    blocks: list[tuple[Box, np.ndarray]]  # Each block has one packed `Top1` for each of the K fused maps.


@dataclass
class PixelCounts:
    """The pixel counts behind the thresholds and the stage's summary."""

    confidences: Tensor  # [K, C, BINS]. K is 1, or the number of paths under joint fusion.
    predicted: Tensor  # [C]: pixels by their most probable class.
    kept: Tensor  # [C]: pixels by their final label.
    agreed: Tensor
    changed: Tensor

    @classmethod
    def empty(cls, stage: Label, device: torch.device) -> Self:
        classes = stage.predictors[0].model.architecture.classes
        maps = len(stage.predictors) if stage.fusion == "joint" else 1
        shapes = ((maps, classes, BINS), (classes,), (classes,), (), ())
        return cls(*(torch.zeros(shape, dtype=torch.long, device=device) for shape in shapes))


@torch.inference_mode()
def label_images(stage: Label, context: StageContext) -> Summary:
    """Predicts every image, finds the thresholds, then applies them. Predictions wait on disk meanwhile."""
    group, images = context.group, stage.images
    precision = training_precision(group.device)
    with autocast(group.device, precision):
        predictions = load_predictors(context.store, stage.predictors, group.device)
    ranked = stage.threshold.quantile is not None
    sample = set(examples(len(images), stage.threshold.max_images or len(images)) if ranked else ())
    shard, counts = group.shard(len(images)), PixelCounts.empty(stage, group.device)

    with tempfile.TemporaryFile(dir=context.draft) as file:
        with autocast(group.device, precision):
            read = pipelined(lambda index: (_given_labels(stage, context, index), predictions(index)), shard)
            predicted = (
                _predict(stage, paths, labels, counts, index in sample)
                for index, (labels, paths) in zip(
                    shard, predicted_in_batches(read, group.device), strict=True
                )
            )
            for done, packed_bytes in enumerate(pipelined(_compressed, predicted), start=1):
                pickle.dump(packed_bytes, file)
                context.report(done, 2 * len(shard))
        thresholds = _thresholds(stage, group.all_reduce(counts.confidences)).to(group.device)
        file.seek(0)
        cached = pipelined(_decompressed, (pickle.load(file) for _ in shard))
        labelled = (
            (
                numbered(context.draft, index),
                _apply_thresholds(each, thresholds, stage.threshold.fill_gaps, counts),
            )
            for index, each in zip(shard, cached, strict=True)
        )
        for done, _ in enumerate(pipelined(lambda each: write_png(*each), labelled), start=len(shard) + 1):
            context.report(done, 2 * len(shard))

    summary = _summary(stage, counts, group)  # Also waits for the other workers' files.
    if group.is_main:
        _draw(stage, context)
    return {"thresholds": thresholds.tolist(), **summary}


def _compressed(predictions: CachedPredictions) -> bytes:
    return zlib.compress(pickle.dumps(predictions), level=1)


def _decompressed(content: bytes) -> CachedPredictions:
    return pickle.loads(zlib.decompress(content))


def _given_labels(stage: Label, context: StageContext, index: int) -> np.ndarray:
    if stage.correction:
        return read_labels(context.store, stage.correction.labels, index).copy()
    return np.full(stage.images.size_at(index)[::-1], IGNORE, np.uint8)


def _predict(
    stage: Label, predictions: Sequence[Prediction], labels: np.ndarray, counts: PixelCounts, sampled: bool
) -> CachedPredictions:
    blocks = []
    for box, paths in probability_blocks(predictions, (labels.shape[1], labels.shape[0])):
        fused = _fused(stage, paths)
        tops = list(map(top1, fused))
        counts.predicted += _by_class(tops[0].label, len(counts.predicted))
        if len(paths) > 1:
            counts.agreed += (top1(paths[0]).label == top1(paths[-1]).label).sum()
        if sampled:
            for histogram, top in zip(counts.confidences, tops, strict=True):
                count_confidences(histogram, top)
        if correction := stage.correction:
            given = torch.tensor(labels[box], device=fused[0].device)
            tops = [
                correction_candidates(tops[0], fused[0], given, correction.margin, correction.fill_ignored)
            ]
        blocks.append((box, torch.stack([packed(top, stage.threshold.cap) for top in tops]).cpu().numpy()))
    return CachedPredictions(labels, blocks)


def _fused(stage: Label, paths: list[Tensor]) -> list[Tensor]:
    """Returns the probabilities to threshold: one fused map or, under joint fusion, each path's own."""
    if stage.fusion == "joint":
        return paths
    if stage.fusion == "max":
        return [most_confident(paths)]
    return [fuse(paths, [predictor.weight for predictor in stage.predictors])]


def _thresholds(stage: Label, histograms: Tensor) -> Tensor:
    """Returns [K, C]: a threshold for each class of each fused map."""
    cap, quantile = stage.threshold.cap, stage.threshold.quantile
    if quantile is None:
        return torch.full(histograms.shape[:2], cap)
    return torch.stack([class_thresholds(histogram, cap, quantile) for histogram in histograms])


def _apply_thresholds(
    cached: CachedPredictions, thresholds: Tensor, fill_gaps: int, counts: PixelCounts
) -> np.ndarray:
    labels, predicted = cached.labels.copy(), np.empty_like(cached.labels)
    for box, numbers in cached.blocks:
        given = torch.tensor(labels[box], device=thresholds.device)
        tops = list(map(unpacked, torch.tensor(numbers, device=thresholds.device)))
        chosen = agreed_labels([pseudo_labels(*each, given) for each in zip(tops, thresholds, strict=True)])
        labels[box] = chosen.byte().cpu().numpy()
        predicted[box] = tops[0].label.byte().cpu().numpy()
    if fill_gaps:
        labels = with_gaps_filled(labels, predicted, fill_gaps)
    counts.kept += _by_class(torch.tensor(labels), len(counts.kept)).to(counts.kept.device)
    counts.changed += int(np.count_nonzero(labels != cached.labels))
    return labels


def _by_class(labels: Tensor, classes: int) -> Tensor:
    return labels.flatten().bincount(minlength=IGNORE + 1)[:classes]


def _summary(stage: Label, counts: PixelCounts, group: ProcessGroup) -> Summary:
    predicted, kept = (group.all_reduce(each).tolist() for each in (counts.predicted, counts.kept))
    agreed, changed = (int(group.all_reduce(count)) for count in (counts.agreed, counts.changed))
    pixels = sum(predicted)
    summary = {"coverage": 100 * sum(kept) / pixels, "predicted_pixels": predicted, "labelled_pixels": kept}
    if len(stage.predictors) > 1:
        summary["agreement"] = 100 * agreed / pixels
    if stage.correction:
        summary["corrected"] = 100 * changed / pixels
    return summary


def _draw(stage: Label, context: StageContext) -> None:
    view = stage.predictors[0].images

    def column(index: int) -> list[np.ndarray]:
        image = viewable(read_view(context.store, view, index), stage.images.white_level)
        return [image, overlay(image, read_stored_labels(context.draft, index))]

    (context.draft / PICTURE).write_bytes(contact_sheet(map(column, examples(len(stage.images)))))
