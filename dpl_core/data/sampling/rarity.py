"""Two remedies for rare classes: drawing them more often, and weighing them more."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

MOST_REPEATS = 10  # A class's images are drawn at most this many times as often as other images.
RAREST = 1e-4  # A class is weighed as if it had at least this share of the pixels.


@dataclass(frozen=True)
class RareClasses:
    share: float  # The share of all samples that are drawn for a rare class.
    pixels: np.ndarray  # [images, C]
    temperature: float = 0.01  # A class with over five times this share of the pixels is hardly ever drawn.

    def draw(self, random: np.random.Generator) -> tuple[int, int] | None:
        """Draws an image and the class that its crop should show, or None for an ordinary sample."""
        if random.random() >= self.share:
            return None
        wanted = _choose(random, self._chances)
        if wanted == self.pixels.shape[1]:
            return None
        # Images are weighed by the root of the class's area, so that no close-up or speck dominates.
        return _choose(random, np.sqrt(self.pixels[:, wanted], dtype=float)), wanted

    @cached_property
    def _chances(self) -> np.ndarray:
        """Each class's probability, then that of an ordinary sample, which `MOST_REPEATS` leaves over."""
        totals = self.pixels.sum(0)
        rarity = np.exp(-totals / totals.sum() / self.temperature) * (totals > 0)
        chances = np.minimum(rarity / rarity.sum(), MOST_REPEATS * (self.pixels > 0).mean(0))
        return np.append(chances, max(0, 1 - chances.sum()))


def class_weights(pixels: np.ndarray, balance: float) -> np.ndarray:
    """Gives [C] loss weights from [images, C] counts. `balance` 0 weighs pixels alike; 1, classes."""
    return (pixels.sum(0) / max(1, pixels.sum()) + RAREST) ** -balance


def _choose(random: np.random.Generator, weights: np.ndarray) -> int:
    return int(random.choice(len(weights), p=weights / weights.sum()))
