"""Finds images that were saved again, and those that show nearly the same, as the frames of one video do."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

SIDE = 24
MOST_COMPARED = 500  # Of a larger test set, this many images are compared with all the others.
# On the six benchmark pairs, different scenes stay below 0.6, and a copy shifted by 2% mostly reaches 0.8.
LEAST_CORRELATION = 0.7
# On those pairs, an image that is resized or saved as a JPEG of quality 40 stays above this.
COPY_CORRELATION = 0.94
COPY_LEAD = 3  # A copy is this many times nearer to its original than to any other image.
# Of an image's range. Usual compression changes no area by over 2%, and a waiting car's frames by more.
COPY_DIFFERENCE = 0.03
_AT_ONCE = 2**24  # Correlations.


def thumbnail(pixels: np.ndarray) -> bytes:
    """Keeps an image's coarse detail, without the lighting and layout that all images of a camera share."""
    step = max(1, min(pixels.shape[:2]) // (8 * SIDE))
    green = np.nan_to_num(pixels[::step, ::step, 1].astype(np.float32), posinf=0, neginf=0)
    small = cv2.resize(green, (SIDE, SIDE), interpolation=cv2.INTER_AREA).astype(float)
    detail = small - cv2.GaussianBlur(small, (0, 0), 1.5)
    detail = np.sign(detail) * np.sqrt(np.abs(detail))  # One strong edge must not outweigh all the rest.
    return np.rint(detail * (127 / (np.abs(detail).max() or 1))).astype(np.int8).tobytes()


class Closest(NamedTuple):
    """For each thumbnail: the most similar of the others, their correlation, and the runner-up's."""

    places: np.ndarray
    best: np.ndarray
    second: np.ndarray


def closest(thumbnails: Sequence[bytes], others: Sequence[bytes]) -> Closest:
    count = len(thumbnails)
    found = Closest(np.zeros(count, int), np.zeros(count), np.zeros(count))
    if not others:
        return found
    ours, theirs = _unit_vectors(thumbnails), _unit_vectors(others)
    step = max(1, _AT_ONCE // len(others))
    for start in range(0, len(ours), step):
        rows = slice(start, start + step)
        correlations = ours[rows] @ theirs.T
        found.places[rows], found.best[rows] = correlations.argmax(1), correlations.max(1)
        np.put_along_axis(correlations, found.places[rows, None], 0, axis=1)
        found.second[rows] = correlations.max(1)
    return found


def likely_copies(thumbnails: Sequence[bytes], others: Sequence[bytes]) -> dict[int, int]:
    """Maps the index of each image that may be one of the others, saved again, to the index of that one.

    All images of a fixed camera are alike, so the original must also stand out from the rest.
    """
    distinct = {each: index for index, each in enumerate(others)}  # A twin would be its runner-up.
    places, best, second = closest(thumbnails, list(distinct))
    is_copy = (best >= COPY_CORRELATION) & (COPY_LEAD * np.maximum(1 - best, 1e-4) < 1 - second)
    originals = list(distinct.values())
    return {int(index): originals[places[index]] for index in np.flatnonzero(is_copy)}


def look_the_same(pixels: np.ndarray, other: np.ndarray) -> bool:
    """Whether no small area of two images differs by more than compression explains."""
    ours, theirs = _coarse_grey(pixels), _coarse_grey(other)
    return bool(np.abs(ours - theirs).max() <= COPY_DIFFERENCE * np.ptp(theirs))


def _coarse_grey(pixels: np.ndarray) -> np.ndarray:
    """Returns [SIDE, SIDE] with a mean of 0 and a deviation of 1, so that the bit depth does not matter."""
    grey = cv2.cvtColor(np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0), cv2.COLOR_RGB2GRAY)
    small = cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA).astype(float)
    return (small - small.mean()) / (small.std() or 1)


def _unit_vectors(thumbnails: Sequence[bytes]) -> np.ndarray:
    vectors = np.frombuffer(b"".join(thumbnails), np.int8).reshape(-1, SIDE * SIDE).astype(np.float32)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1)
