"""Records `auto`'s choices with their reasons, and has the rules that its CPU and GPU recipes share."""

import math
from dataclasses import dataclass, field
from typing import Any

from dpl_core.data.formats.images import working_size
from dpl_core.plan.hardware import FEWEST_PIXELS, PATCH
from dpl_core.spec.documents import look_up
from dpl_core.spec.settings import Size

FEWEST_STEPS = 50
AFFORDABLE = "as many as the budget allows"

Choices = list[dict[str, Any]]  # Each has `setting`, `value` and `reason`.


@dataclass
class Chooser:
    """Makes `auto`'s choices. `given` holds the settings that the job itself sets."""

    given: dict[str, Any]
    choices: Choices = field(default_factory=list)

    def __call__(self, setting: str, value: Any, reason: str) -> Any:
        """Returns the job's own value if it has one, and otherwise records and returns `value`."""
        if (own := look_up(self.given, setting, ...)) is not ...:
            return own
        self.choices.append({"setting": setting, "value": value, "reason": reason})
        return value

    def each(self, settings: dict[str, Any], reason: str) -> None:
        for setting, value in settings.items():
            self(setting, value, reason)


@dataclass(frozen=True)
class Workload:
    """The numbers of images that a job trains on."""

    source: int
    target: int
    size: Size  # The size of the median target image.


def pick_steps(pick: Chooser, stage: str, steps: int, reason: str) -> int:
    if steps < FEWEST_STEPS:
        steps, reason = FEWEST_STEPS, "the fewest that can learn anything, so the job may overrun its budget"
    return pick(f"steps.{stage}", steps, reason)


def is_pretrained(pick: Chooser) -> bool:
    return bool(look_up(pick.given, "segmenter.pretrained", True) or look_up(pick.given, "segmenter.weights"))


def wanted_pixels(size: Size, most: int) -> int:
    return max(FEWEST_PIXELS, min(math.prod(size), most))


def pick_size(pick: Chooser, own: Size, pixels: int, why_smaller: str) -> Size:
    why = why_smaller if pixels < math.prod(own) else "at that size, a patch would cover whole objects"
    reason = (
        "the target's own size" if pixels == math.prod(own) else f"the target is {own[0]}x{own[1]}; {why}"
    )
    width, height = pick("size", [min(side, 8192) for side in working_size(own, (pixels, 1))], reason) or own
    return width, height


def crop_of(size: Size, patches: int) -> list[int]:
    return [min(patches, max(5, side // PATCH)) * PATCH for side in size]


def multiple_of(least: int, workers: int) -> int:
    return math.ceil(least / workers) * workers
