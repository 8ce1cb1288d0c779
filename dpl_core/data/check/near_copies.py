"""Finds images that show nearly the same as others, as the frames of one video do."""

from collections.abc import Sequence

import cv2
import numpy as np

SIDE = 24
MOST_COMPARED = 500  # Of a larger test set, this many images are compared with all the others.
# On the six benchmark pairs, different scenes stay below 0.6, and a copy shifted by 2% mostly reaches 0.8.
LEAST_CORRELATION = 0.7
_AT_ONCE = 4096


def thumbnail(pixels: np.ndarray) -> bytes:
    """Keeps an image's coarse detail, without the lighting and layout that all images of a camera share."""
    step = max(1, min(pixels.shape[:2]) // (8 * SIDE))
    green = np.nan_to_num(pixels[::step, ::step, 1].astype(np.float32), posinf=0, neginf=0)
    small = cv2.resize(green, (SIDE, SIDE), interpolation=cv2.INTER_AREA).astype(float)
    detail = small - cv2.GaussianBlur(small, (0, 0), 1.5)
    detail = np.sign(detail) * np.sqrt(np.abs(detail))  # One strong edge must not outweigh all the rest.
    return np.rint(detail * (127 / (np.abs(detail).max() or 1))).astype(np.int8).tobytes()


def closest(thumbnails: Sequence[bytes], others: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Returns for each thumbnail its highest correlation with one of the others, and that one's index."""
    ours = _unit_vectors(thumbnails)
    best, places = np.zeros(len(ours), np.float32), np.zeros(len(ours), int)
    for start in range(0, len(others), _AT_ONCE):
        correlations = ours @ _unit_vectors(others[start : start + _AT_ONCE]).T
        places = np.where(correlations.max(1) > best, start + correlations.argmax(1), places)
        best = np.maximum(best, correlations.max(1))
    return best, places


def _unit_vectors(thumbnails: Sequence[bytes]) -> np.ndarray:
    vectors = np.frombuffer(b"".join(thumbnails), np.int8).reshape(-1, SIDE * SIDE).astype(np.float32)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1)
