"""Pseudo labels and label correction. Probabilities have the class last: [..., C]."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from dpl_core.limits import IGNORE

BINS = 2**14  # A power of two, so that bin edges are exact in float32.


class Vote(NamedTuple):
    """Each pixel's most probable class, and that probability."""

    confidence: Tensor
    winner: Tensor


def vote_of(probabilities: Tensor) -> Vote:
    return Vote(*probabilities.max(-1))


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


def count_confidences(histogram: Tensor, vote: Vote) -> None:
    """Adds each pixel to `histogram` [C, BINS]."""
    cells = (vote.winner * BINS + (vote.confidence * BINS).long().clamp(0, BINS - 1)).flatten()
    histogram.view(-1).index_add_(0, cells, torch.ones_like(cells))


def class_thresholds(histogram: Tensor, cap: float, quantile: float) -> Tensor:
    """[C]: each class's confidence at rank round(quantile x count), to 1 / BINS below, and at most `cap`.

    So at most that share of a class's pixels is discarded. A class that never wins gets 0.
    """
    cumulative = histogram.cpu().cumsum(1)
    counts = cumulative[:, -1:]
    rank = torch.minimum((counts.double() * quantile).round().long(), counts - 1)
    return (torch.searchsorted(cumulative, rank, right=True)[:, 0] / BINS).clamp(max=cap)


def packed(vote: Vote, cap: float) -> Tensor:
    """[2, ...] int16, which passes the very same thresholds. Sure pixels are alike, so it compresses well."""
    bins = torch.where(vote.confidence >= cap, BINS, vote.confidence * BINS)
    return torch.stack([bins.short(), vote.winner.short()])


def unpacked(numbers: Tensor) -> Vote:
    return Vote(numbers[0] / BINS, numbers[1].long())


def pseudo_labels(vote: Vote, thresholds: Tensor, otherwise: Tensor | int = IGNORE) -> Tensor:
    """Eq. 7, with a threshold for each class."""
    return torch.where(vote.confidence >= thresholds[vote.winner], vote.winner, otherwise)


def agreed_labels(labels: Sequence[Tensor]) -> Tensor:
    """DPPLG-Joint: only what every path labels, and labels alike."""
    return reduce(lambda first, other: torch.where(first == other, first, IGNORE), labels)


def vote_against(
    vote: Vote, probabilities: Tensor, labels: Tensor, margin: float, fill_ignored: bool
) -> Vote:
    """Eq. 1: only a prediction that leads the label by `margin` can pass a threshold, and so replace it."""
    confidence, winner = vote
    labelled = labels != IGNORE
    of_label = probabilities.gather(-1, (labels.long() * labelled)[..., None])[..., 0] * labelled
    is_main = (confidence - of_label >= margin) & (labelled | fill_ignored)
    return Vote(torch.where(is_main, confidence, -1), winner)
