"""Ranks images for labelling, so that any first few of them resemble as much of the set as they can."""

from collections.abc import Collection

import numpy as np


def rank_by_coverage(
    areas: np.ndarray, vectors: np.ndarray, labelled: Collection[int], barred: Collection[int], count: int
) -> list[int]:
    """Greedy facility location: each next image adds the most to what the earlier ones cover.

    `areas` [images, C] and `vectors` [images, C, D] describe each class in each image. Every class counts
    alike, as in mIoU. The `labelled` images cover from the start; neither they nor the `barred` are ranked.
    """
    classes = np.flatnonzero(areas.any(0))
    coverage = np.hstack([_class_coverage(areas[:, index], vectors[:, index]) for index in classes])
    covered = coverage[list(labelled)].max(0, initial=0)
    candidates = [index for index in range(len(areas)) if index not in labelled and index not in barred]
    ranked: list[int] = []
    while candidates and len(ranked) < count:
        gains = np.maximum(coverage, covered).sum(1, dtype=np.float64)
        ranked.append(candidates.pop(int(gains[candidates].argmax())))
        covered = np.maximum(covered, coverage[ranked[-1]])
    return ranked


def _class_coverage(areas: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Returns [images, images]: how much of the class's pixels in the second image the first stands for."""
    shares = areas / areas.sum()
    centred = vectors - shares @ vectors
    lengths = np.square(centred).sum(1)
    distances = (lengths[:, None] + lengths - 2 * centred @ centred.T).clip(min=0)
    likeness = np.exp(-distances / max(1e-6, shares @ distances @ shares))
    enough = np.sqrt(np.minimum(1, areas / (shares @ areas)))  # A speck of a class teaches little of it.
    return enough[:, None] * likeness * shares
