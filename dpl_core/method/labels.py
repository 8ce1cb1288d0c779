"""Pseudo labels and label correction. Probabilities have the class last: [..., C]."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from dpl_core.limits import IGNORE

BINS = 2**14  # A power of two, so that bin edges are exact in float32.


def fuse(probabilities: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
    """Eq. 6."""
    if len(probabilities) == 1:
        return probabilities[0]
    fused = probabilities[0] * weights[0]
    for path, weight in zip(probabilities[1:], weights[1:], strict=True):
        fused.add_(path, alpha=weight)
    return fused


def most_confident(probabilities: Sequence[Tensor]) -> Tensor:
    """DPPLG-Max: for each pixel, the probabilities of the path that is surest of it."""
    return reduce(
        lambda best, path: torch.where(path.amax(-1, keepdim=True) > best.amax(-1, keepdim=True), path, best),
        probabilities,
    )


def count_confidences(histogram: Tensor, probabilities: Tensor) -> None:
    """Adds each pixel to `histogram` [C, BINS], under its winning class and that class's probability."""
    confidence, winner = probabilities.max(-1)
    cells = (winner * BINS + (confidence * BINS).long().clamp(0, BINS - 1)).flatten()
    histogram.view(-1).index_add_(0, cells, torch.ones_like(cells))


def class_thresholds(histogram: Tensor, cap: float, quantile: float) -> Tensor:
    """[C]: each class's confidence at rank round(quantile x count), to 1 / BINS below, and at most `cap`.

    So at most that share of a class's pixels is discarded. A class that never wins gets 0.
    """
    cumulative = histogram.cpu().cumsum(1)
    counts = cumulative[:, -1:]
    rank = torch.minimum((counts.double() * quantile).round().long(), counts - 1)
    return (torch.searchsorted(cumulative, rank, right=True)[:, 0] / BINS).clamp(max=cap)


def pseudo_labels(probabilities: Tensor, thresholds: Tensor) -> Tensor:
    """Eq. 7, with a threshold for each class."""
    confidence, winner = probabilities.max(-1)
    return torch.where(confidence >= thresholds[winner], winner, IGNORE)


def agreed_labels(labels: Sequence[Tensor]) -> Tensor:
    """DPPLG-Joint: only what every path labels, and labels alike."""
    return reduce(lambda first, other: torch.where(first == other, first, IGNORE), labels)


def corrected_labels(
    probabilities: Tensor, labels: Tensor, thresholds: Tensor, margin: float, fill_ignored: bool
) -> Tensor:
    """Eq. 1: a label gives way to a prediction that is confident and leads it by `margin`."""
    confidence, winner = probabilities.max(-1)
    labelled = labels != IGNORE
    of_label = probabilities.gather(-1, (labels.long() * labelled)[..., None])[..., 0] * labelled
    replace = (confidence >= thresholds[winner]) & (confidence - of_label >= margin)
    return torch.where(replace & (labelled | fill_ignored), winner, labels)
