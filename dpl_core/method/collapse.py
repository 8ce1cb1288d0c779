"""Signs that adaptation has gone wrong, none of which needs a target label.

The limits are loose on purpose. Adaptation that works also changes many predictions, and removes
classes that the first model only imagined.
"""

from collections.abc import Sequence
from dataclasses import dataclass

FACTOR = 5  # A class must shrink or grow this much, against both round 0 and the source.
# A class counts as present in the target if round 0 predicts this much of its share of the source.
SEEN_CONFIDENTLY, SEEN = 0.1, 0.5
DOMINANT_SHARE = 20  # A class that grows must also exceed this percentage of all pixels.
SOURCE_SCORE_KEPT = 0.8
PATHS_AGREE = 50


@dataclass(frozen=True)
class RoundStats:
    """What one round's model predicts. The shares are each class's percentage of the target's pixels."""

    predicted: Sequence[float]
    confident: Sequence[float]
    held_out_miou: float | None = None
    agreement: float | None = None  # The percentage of pixels on which the two paths agree.


def collapse(
    first: RoundStats, now: RoundStats, classes: Sequence[str], source_shares: Sequence[float]
) -> str | None:
    """Describes the first sign that a round has collapsed since round 0, or returns None."""
    for index, name in enumerate(classes):
        in_source, before, after = source_shares[index], first.predicted[index], now.predicted[index]
        seen = first.confident[index] > SEEN_CONFIDENTLY * in_source or before > SEEN * in_source
        vanished = seen and after < min(before, in_source) / FACTOR
        if vanished or after > max(DOMINANT_SHARE, FACTOR * before, FACTOR * in_source):
            return f"'{name}' went from {before:.2f}% of the predicted pixels to {after:.2f}%"
    before_miou, after_miou = first.held_out_miou, now.held_out_miou
    if before_miou and after_miou is not None and after_miou < SOURCE_SCORE_KEPT * before_miou:
        return f"the mIoU on held-out source images fell from {before_miou:.1f} to {after_miou:.1f}"
    if now.agreement is not None and now.agreement < PATHS_AGREE:
        return f"the two paths agreed on only {now.agreement:.0f}% of the pixels"
    return None
