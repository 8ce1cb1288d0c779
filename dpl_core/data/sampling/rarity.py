"""Two remedies for rare classes: drawing them more often, and weighing them more."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

TEMPERATURE = 0.01  # DAFormer's: classes with over a twentieth of the pixels are hardly ever drawn.
MOST_REPEATS = 10  # How many times more often than other images a class's own may be drawn for it.
RAREST = 1e-4  # A class is weighed as if it had at least this share of the pixels.


@dataclass(frozen=True)
class RareClasses:
    share: float  # Of the samples that are drawn this way.
    pixels: np.ndarray  # [images, C]

    def draw(self, random: np.random.Generator) -> tuple[int, int] | None:
        """An image, and the class that its crop should show; or None, for an ordinary sample."""
        if random.random() >= self.share:
            return None
        wanted = _choose(random, self._chances)
        if wanted == self.pixels.shape[1]:
            return None
        # By the root of the area, so that neither one close-up nor many specks stand for the class.
        return _choose(random, np.sqrt(self.pixels[:, wanted], dtype=float)), wanted

    @cached_property
    def _chances(self) -> np.ndarray:
        """[C + 1]. The last takes what is denied to classes that few images hold, such as a stray id."""
        totals = self.pixels.sum(0)
        rarity = np.exp(-totals / totals.sum() / TEMPERATURE) * (totals > 0)
        chances = np.minimum(rarity / rarity.sum(), MOST_REPEATS * (self.pixels > 0).mean(0))
        return np.append(chances, max(0, 1 - chances.sum()))


def class_weights(pixels: np.ndarray, balance: float) -> np.ndarray:
    """[C] from [images, C]. A `balance` of 0 weighs pixels alike, and 1 classes alike."""
    return (pixels.sum(0) / max(1, pixels.sum()) + RAREST) ** -balance


def _choose(random: np.random.Generator, weights: np.ndarray) -> int:
    return int(random.choice(len(weights), p=weights / weights.sum()))
