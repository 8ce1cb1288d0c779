"""Training samples as pure functions of a seed and a position.

That makes resuming exact, and the global batch the same for any number of workers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from dpl_core.data.formats.images import size_of
from dpl_core.data.sampling.colours import jitter
from dpl_core.data.sampling.rarity import RareClasses
from dpl_core.data.tiles import tiles
from dpl_core.limits import IGNORE
from dpl_core.spec.settings import Augmentation

Sample = dict[str, np.ndarray]


@dataclass(frozen=True)
class Tokens:
    """Reads a frozen transformer's features, with one token for each square of `patch` pixels."""

    patch: int
    read: Callable[[np.ndarray], np.ndarray]  # Maps an image, or one of its tiles, to [h, w, D] features.


@dataclass(frozen=True)
class Crops:
    """An endless stream of augmented crops. Each pass over the images has its own order."""

    count: int
    read_image: Callable[[int], np.ndarray]  # [H, W, 3] float32
    read_labels: Callable[[int], np.ndarray] | None  # [H, W] uint8
    crop: tuple[int, int]
    augmentation: Augmentation
    seed: tuple[int, ...]
    rare_classes: RareClasses | None = None
    tokens: Tokens | None = None
    labels_padding: bool = False  # Whether the mirrored pixels beyond an edge have labels, or are ignored.

    def __getitem__(self, position: int) -> Sample:
        epoch, place = divmod(position, self.count)
        index, wanted = int(_order(self.seed, epoch, self.count)[place]), None
        random = np.random.default_rng([*self.seed, 1, position])
        if self.rare_classes and (drawn := self.rare_classes.draw(random)):
            index, wanted = drawn
        image = self.read_image(index)
        labels = self.read_labels(index) if self.read_labels else None
        anchor = None if labels is None or wanted is None else _pixel_of(random, labels, wanted)

        sample, crop = {}, self.crop
        if self.tokens:
            window, sample["features"] = self._token_window(random, self.tokens, image, anchor)
            crop = (
                sample["features"].shape[1] * self.tokens.patch,
                len(sample["features"]) * self.tokens.patch,
            )
        else:
            window = self._window(random, size_of(image), anchor)
        image = _cut(image, window, crop, cv2.INTER_LINEAR, cv2.BORDER_REFLECT)
        sample["images"] = jitter(random, image, self.augmentation.colour)
        if labels is not None:
            border = cv2.BORDER_REFLECT if self.labels_padding else cv2.BORDER_CONSTANT
            sample["labels"] = _cut(labels, window, crop, cv2.INTER_NEAREST, border)
        return sample

    def _window(
        self, random: np.random.Generator, size: tuple[int, int], anchor: np.ndarray | None
    ) -> np.ndarray:
        stride = self.augmentation.zoom ** random.uniform(-1, 1)
        spans = (np.array(self.crop) - 1) * stride
        corner = np.rint(_corner(random, np.array(size) - 1, spans, anchor))
        return _affine(corner, np.full(2, stride), spans, self._flips(random))

    def _token_window(
        self,
        random: np.random.Generator,
        tokens: Tokens,
        image: np.ndarray,
        anchor: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Crops whole tokens from the features of an image or tile, so the window is never zoomed."""
        size = size_of(image)
        x, y = random.integers(size) if anchor is None else anchor
        box = next(
            (rows, columns) for (ys, rows), (xs, columns) in tiles(size) if y < ys.stop and x < xs.stop
        )
        features = tokens.read(image[box])
        origin, end = np.array([[box[1].start, box[0].start], [box[1].stop, box[0].stop]])
        grid, counts = np.array(size_of(features)), np.array(self.crop) // tokens.patch
        cell = (end - origin) / grid
        place = None if anchor is None else (anchor - origin) // cell
        first = np.rint(_corner(random, grid - 1, counts - 1, place)).astype(int)

        flipped, strides = self._flips(random), cell / tokens.patch
        columns, rows = (_reflected(first[side] + np.arange(counts[side]), grid[side]) for side in (0, 1))
        corner = origin + first * cell + strides / 2 - 0.5
        window = _affine(corner, strides, (counts * tokens.patch - 1) * strides, flipped)
        return window, features[np.ix_(rows, columns[::-1] if flipped else columns)]

    def _flips(self, random: np.random.Generator) -> bool:
        return self.augmentation.flip and random.random() < 0.5


def positions(step: int, batch: int, rank: int, workers: int) -> range:
    """Returns the sample positions that one worker reads of a step's global batch."""
    share = batch // workers
    return range(step * batch + rank * share, step * batch + (rank + 1) * share)


@lru_cache(maxsize=32)
def _order(seed: tuple[int, ...], epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([*seed, 0, epoch]).permutation(count)


def _pixel_of(random: np.random.Generator, labels: np.ndarray, wanted: int) -> np.ndarray | None:
    """Returns (x, y) of a random pixel of the class, or None if resizing the mask has lost the class."""
    places = np.flatnonzero(labels == wanted)
    return np.array(divmod(random.choice(places), labels.shape[1])[::-1]) if len(places) else None


def _corner(
    random: np.random.Generator, last: np.ndarray, spans: np.ndarray, anchor: np.ndarray | None
) -> np.ndarray:
    """Draws a window's (left, top). A window that is larger than the image hangs over its edges."""
    slack, shares = last - spans, random.random(2)
    if anchor is None:
        return slack * shares
    return (anchor - spans * shares).clip(np.minimum(slack, 0), np.maximum(slack, 0))


def _affine(corner: np.ndarray, strides: np.ndarray, spans: np.ndarray, flipped: bool) -> np.ndarray:
    """Returns the 2x3 affine map from a crop's pixels to the image's."""
    across = [-strides[0], 0, corner[0] + spans[0]] if flipped else [strides[0], 0, corner[0]]
    return np.array([across, [0, strides[1], corner[1]]])


def _reflected(indexes: np.ndarray, length: int) -> np.ndarray:
    folded = indexes % (2 * length)
    return np.minimum(folded, 2 * length - 1 - folded)


def _cut(
    pixels: np.ndarray, window: np.ndarray, crop: tuple[int, int], interpolation: int, border: int
) -> np.ndarray:
    flags = interpolation | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(pixels, window, crop, flags=flags, borderMode=border, borderValue=(IGNORE,))
