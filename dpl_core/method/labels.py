"""Pseudo labels and label correction. Probabilities have the class last: [..., C]."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from dpl_core.limits import IGNORE

BINS = 2**14  # A power of two, so that bin edges are exact in float32.


class Top1(NamedTuple):
    """Each pixel's most probable class, and that probability."""

    confidence: Tensor
    label: Tensor


def top1(probabilities: Tensor) -> Top1:
    return Top1(*probabilities.max(-1))


def fuse(probabilities: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
    """Eq. 6: the weighted mean of the paths' class probabilities."""
    if len(probabilities) == 1:
        return probabilities[0]
    fused = probabilities[0] * weights[0]
    for path, weight in zip(probabilities[1:], weights[1:], strict=True):
        fused.add_(path, alpha=weight)
    return fused


def most_confident(probabilities: Sequence[Tensor]) -> Tensor:
    """DPPLG-Max: each pixel takes the probabilities of the path that is most confident of it."""
    return reduce(
        lambda best, path: torch.where(path.amax(-1, keepdim=True) > best.amax(-1, keepdim=True), path, best),
        probabilities,
    )


def count_confidences(histogram: Tensor, top: Top1) -> None:
    """Counts each pixel in `histogram` [C, BINS], by its class and confidence."""
    cells = (top.label * BINS + (top.confidence * BINS).long().clamp(0, BINS - 1)).flatten()
    histogram.view(-1).index_add_(0, cells, torch.ones_like(cells))


def class_thresholds(histogram: Tensor, cap: float, quantile: float) -> Tensor:
    """Returns each class's `quantile` of confidence, rounded down to its bin and at most `cap`.

    So at most that share of a class's pixels is discarded. A class that is never predicted gets 0.
    """
    cumulative = histogram.cpu().cumsum(1)
    counts = cumulative[:, -1:]
    rank = torch.minimum((counts.double() * quantile).round().long(), counts - 1)
    return (torch.searchsorted(cumulative, rank, right=True)[:, 0] / BINS).clamp(max=cap)


def packed(top: Top1, cap: float) -> Tensor:
    """Packs confidence bins and labels as int16 [2, ...], which passes exactly the same thresholds."""
    bins = torch.where(top.confidence >= cap, BINS, top.confidence * BINS)
    return torch.stack([bins.short(), top.label.short()])


def unpacked(numbers: Tensor) -> Top1:
    return Top1(numbers[0] / BINS, numbers[1].long())


def pseudo_labels(top: Top1, thresholds: Tensor, otherwise: Tensor | int = IGNORE) -> Tensor:
    """Eq. 7: a pixel's label is its most probable class, if that reaches the class's threshold."""
    return torch.where(top.confidence >= thresholds[top.label], top.label, otherwise)


def with_gaps_filled(labels: np.ndarray, predicted: np.ndarray, radius: int) -> np.ndarray:
    """Gives the narrow strips of ignored pixels in [H, W] their predicted class. Wide areas stay ignored.

    Every edge is unconfident. Left without labels, it drifts towards the rarer class in each round.
    """
    square = np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)
    wide = cv2.morphologyEx((labels == IGNORE).astype(np.uint8), cv2.MORPH_OPEN, square)
    return np.where((labels == IGNORE) & (wide == 0), predicted, labels)


def agreed_labels(labels: Sequence[Tensor]) -> Tensor:
    """DPPLG-Joint: a pixel keeps its label only if every path gives it the same one."""
    return reduce(lambda first, other: torch.where(first == other, first, IGNORE), labels)


def correction_candidates(
    top: Top1, probabilities: Tensor, labels: Tensor, margin: float, fill_ignored: bool
) -> Top1:
    """Eq. 1: a prediction may replace a source label only if its probability is higher by `margin`.

    The other pixels get a confidence of -1, which passes no threshold.
    """
    labelled = labels != IGNORE
    of_label = probabilities.gather(-1, (labels.long() * labelled)[..., None])[..., 0] * labelled
    ahead = (top.confidence - of_label >= margin) & (labelled | fill_ignored)
    return Top1(torch.where(ahead, top.confidence, -1), top.label)
