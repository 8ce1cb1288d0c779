"""IoU, and a bootstrap confidence interval for a gain in it."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dpl_core.limits import IGNORE

CHUNK = 2**22
RESAMPLES = 2000


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Returns [C, C + 1] pixel counts by true and predicted class. The last column is for no prediction."""
    truth, predicted = truth.ravel(), predicted.ravel()
    counts = np.zeros(256 * 256, np.int64)
    for start in range(0, len(truth), CHUNK):
        cells = truth[start : start + CHUNK].astype(np.intp) << 8 | predicted[start : start + CHUNK]
        counts += np.bincount(cells, minlength=len(counts))
    return counts.reshape(256, 256)[:classes, [*range(classes), IGNORE]]


def total_confusion(masks: Iterable[tuple[np.ndarray, np.ndarray]], classes: int) -> np.ndarray:
    """Adds up the confusion matrices of pairs of a true and a predicted mask."""
    empty = np.zeros((classes, classes + 1), np.int64)
    return sum((confusion_matrix(truth, predicted, classes) for truth, predicted in masks), empty)


def pixel_accuracy(confusion: np.ndarray) -> float:
    return float(100 * confusion.trace() / confusion.sum())


def overlaps(confusion: np.ndarray) -> np.ndarray:
    """Returns [3, C]: each class's intersection, union and true pixels. These add up over images."""
    intersection, true = confusion.diagonal(), confusion.sum(1)
    return np.stack([intersection, true + confusion.sum(0)[:-1] - intersection, true])


def class_iou(totals: np.ndarray) -> np.ndarray:
    """Turns `overlaps` [..., 3, C] into percentages [..., C]. A class that is not in the truth gets NaN."""
    intersection, union, true = np.moveaxis(totals, -2, 0)
    return np.where(true > 0, 100 * intersection / np.maximum(union, 1), np.nan)


def mean_iou(totals: np.ndarray, scored: Sequence[int]) -> np.ndarray:
    """Returns the mean IoU of those `scored` classes that are in the truth, or NaN if none is."""
    iou = class_iou(totals)[..., list(scored)]
    with np.errstate(invalid="ignore"):
        return np.nansum(iou, -1) / np.isfinite(iou).sum(-1)


def scored_indexes(classes: Sequence[str], score_classes: Sequence[str] | None) -> list[int]:
    wanted = {name.casefold() for name in score_classes or classes}
    return [index for index, name in enumerate(classes) if name.casefold() in wanted]


def score(confusion: np.ndarray, classes: Sequence[str], scored: Sequence[int]) -> dict[str, Any]:
    totals = overlaps(confusion)
    iou = {name: float(value) for name, value in zip(classes, class_iou(totals), strict=True) if value >= 0}
    return {"miou": float(mean_iou(totals, scored)), "iou": iou}


def gain_interval(after: np.ndarray, before: np.ndarray, scored: Sequence[int]) -> tuple[float, float]:
    """Returns the paired bootstrap's 95% interval of the mIoU gain. Both inputs are [images, 3, C]."""
    random, count = np.random.default_rng(0), len(after)
    both = np.stack([after, before], axis=1).astype(np.float64)
    gains = []
    for _ in range(RESAMPLES):
        times_drawn = np.bincount(random.integers(count, size=count), minlength=count)
        resampled_after, resampled_before = mean_iou(np.tensordot(times_drawn, both, 1), scored)
        gains.append(resampled_after - resampled_before)
    low, high = np.nanpercentile(gains, [2.5, 97.5])
    return float(low), float(high)
