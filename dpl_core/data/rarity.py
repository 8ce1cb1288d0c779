"""Two remedies for rare classes: drawing them more often, and weighing them more."""

from dataclasses import dataclass

import numpy as np

TEMPERATURE = 0.01  # DAFormer's: classes with over a twentieth of the pixels are hardly ever drawn.
RAREST = 1e-4  # A class is weighed as if it had at least this share of the pixels.


@dataclass(frozen=True)
class RareClasses:
    share: float  # Of the samples that are drawn this way.
    pixels: np.ndarray  # [images, C]

    def draw(self, random: np.random.Generator) -> tuple[int, int]:
        """An image, and the class that its crop should show."""
        totals = self.pixels.sum(0)
        wanted = _choose(random, np.exp(-totals / totals.sum() / TEMPERATURE) * (totals > 0))
        # By the root of the area, so that neither one close-up nor many specks stand for the class.
        return _choose(random, np.sqrt(self.pixels[:, wanted], dtype=float)), wanted


def class_weights(pixels: np.ndarray, balance: float) -> np.ndarray:
    """[C] from [images, C]. A `balance` of 0 weighs pixels alike, and 1 classes alike."""
    return (pixels.sum(0) / max(1, pixels.sum()) + RAREST) ** -balance


def _choose(random: np.random.Generator, weights: np.ndarray) -> int:
    return int(random.choice(len(weights), p=weights / weights.sum()))
