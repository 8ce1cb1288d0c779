"""Training samples as pure functions of a seed and a position.

That makes resuming exact, and the global batch the same for any number of workers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from dpl_core.limits import IGNORE
from dpl_core.plan.settings import Augmentation

LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True)
class Crops:
    """An endless stream of augmented crops. Each pass over the images has its own order."""

    count: int
    read_image: Callable[[int], np.ndarray]  # [H, W, 3] float32
    read_labels: Callable[[int], np.ndarray] | None  # [H, W] uint8
    crop: tuple[int, int]
    augmentation: Augmentation
    seed: tuple[int, ...]

    def __getitem__(self, position: int) -> dict[str, np.ndarray]:
        epoch, place = divmod(position, self.count)
        index = int(_order(self.seed, epoch, self.count)[place])
        random = np.random.default_rng([*self.seed, 1, position])
        image = self.read_image(index)
        window = _random_window(random, image.shape[:2], self.crop, self.augmentation)
        image = _cut(image, window, self.crop, cv2.INTER_LINEAR, cv2.BORDER_REFLECT)
        sample = {"images": _jitter(random, image, self.augmentation.colour)}
        if self.read_labels:
            labels = self.read_labels(index)
            sample["labels"] = _cut(labels, window, self.crop, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT)
        return sample


def positions(step: int, batch: int, rank: int, workers: int) -> range:
    """One worker's part of a step's global batch."""
    share = batch // workers
    return range(step * batch + rank * share, step * batch + (rank + 1) * share)


@lru_cache(maxsize=4)
def _order(seed: tuple[int, ...], epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([*seed, 0, epoch]).permutation(count)


def _random_window(
    random: np.random.Generator, shape: tuple[int, ...], crop: tuple[int, int], augmentation: Augmentation
) -> np.ndarray:
    """The 2x3 map from a crop's pixels to the image's."""
    stride = augmentation.zoom ** random.uniform(-1, 1)
    spans = (np.array(crop) - 1) * stride
    # A window larger than the image has negative slack, and then hangs over its edges.
    left, top = np.rint((np.array(shape[::-1]) - 1 - spans) * random.random(2))
    if augmentation.flip and random.random() < 0.5:
        return np.array([[-stride, 0, left + spans[0]], [0, stride, top]])
    return np.array([[stride, 0, left], [0, stride, top]])


def _cut(
    pixels: np.ndarray, window: np.ndarray, crop: tuple[int, int], interpolation: int, border: int
) -> np.ndarray:
    flags = interpolation | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(pixels, window, crop, flags=flags, borderMode=border, borderValue=(IGNORE,))


def _jitter(random: np.random.Generator, image: np.ndarray, strength: float) -> np.ndarray:
    if not strength:
        return image
    brightness, contrast, saturation = map(float, random.uniform(1 - strength, 1 + strength, 3))
    # The three changes are linear, so they fold into one colour matrix and an offset.
    mixing = saturation * np.eye(3) + (1 - saturation) * LUMA
    offset = np.full((3, 1), (1 - contrast) * float(LUMA @ cv2.mean(image)[:3]))
    jittered = cv2.transform(image, brightness * np.hstack([contrast * mixing, offset]))
    return np.clip(jittered, 0, 1, out=jittered)
