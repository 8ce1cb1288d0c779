"""Signs that adaptation has gone wrong, none of which needs a target label.

The limits are loose on purpose. Adaptation that works also changes many predictions, and removes
classes that the first model only imagined.
"""

from collections.abc import Sequence
from dataclasses import dataclass

VANISHED = 0.2  # Of the pixels that round 0 was confident about.
SEEN = 0.1  # Of a class's share in the source. With less, round 0 may only have imagined it.
SOURCE_SCORE_KEPT = 0.8
PATHS_AGREE = 50


@dataclass(frozen=True)
class Signs:
    """One round's. Shares are percentages of the target images' pixels, by class."""

    predicted: Sequence[float]
    confident: Sequence[float]
    held_out_miou: float | None = None
    agreement: float | None = None  # Between the paths, on the pseudo labels that trained this round.


def collapse(first: Signs, now: Signs, classes: Sequence[str], source_shares: Sequence[float]) -> str | None:
    """What shows that a round has collapsed since round 0, if anything does."""
    for name, in_source, before, after in zip(
        classes, source_shares, first.confident, now.predicted, strict=True
    ):
        if before > SEEN * in_source and after < VANISHED * before:
            return f"'{name}' fell from {before:.2f}% of the predicted pixels to {after:.2f}%"
    before_miou, after_miou = first.held_out_miou, now.held_out_miou
    if before_miou and after_miou is not None and after_miou < SOURCE_SCORE_KEPT * before_miou:
        return f"the mIoU on held-out source images fell from {before_miou:.1f} to {after_miou:.1f}"
    if now.agreement is not None and now.agreement < PATHS_AGREE:
        return f"the two paths agreed on only {now.agreement:.0f}% of the pixels"
    return None
