"""The `auto` preset: settings chosen from the data's size, the hardware and a time budget.

Choices come from a table of costs and not from timing, so that the same job gets the same stage keys.
Test data has no say in them.
"""

import math
import statistics
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dpl_core.data.check import JobData
from dpl_core.data.images import working_size
from dpl_core.plan.costs import BASE, LARGE, PATCH, SMALL, Backbone, Hardware, backbone_named
from dpl_core.plan.presets import PRESETS
from dpl_core.plan.spec import Job

FEWEST_PIXELS = 336 * 252  # Smaller images are enlarged, or a patch would cover whole objects.
AMPLE_PIXELS = 448 * 336  # Above this, a larger backbone is worth more than more pixels.
MOST_PIXELS = 1024 * 1024
FEWEST_IMAGES = 50
FEWEST_STEPS = 50
SOURCE_STEPS, ROUND_STEPS = 800, 300  # Of a frozen backbone's decoder.
MEASURED = "it did well on both benchmarks' development labels"

# Shares of the budget. The rest is for labelling, scoring and the report.
ENCODING = 0.45
TRAINING = 0.3


class Choice(NamedTuple):
    setting: str
    value: Any
    reason: str


@dataclass
class _Chooser:
    given: dict[str, Any]
    choices: list[Choice] = field(default_factory=list)

    def own(self, setting: str, default: Any = None) -> Any:
        *sections, key = setting.split(".")
        return (self.given.get(sections[0], {}) if sections else self.given).get(key, default)

    def __call__(self, setting: str, value: Any, reason: str) -> Any:
        """The job's own value wins, and later choices build on it."""
        if (own := self.own(setting, ...)) is not ...:
            return own
        self.choices.append(Choice(setting, value, reason))
        return value

    def each(self, settings: dict[str, Any], reason: str) -> None:
        for setting, value in settings.items():
            self(setting, value, reason)


def choose(job: Job, data: JobData, hardware: Hardware) -> list[Choice]:
    pick = _Chooser(job.given_settings())
    recipe = pick("recipe", "self_training", "on DINOv2, the translator and the second path did not pay")
    pick("guard", True, "a collapsed model should never be delivered")
    pick("adversarial.weight", 0, "the recipes that `auto` follows have no discriminator")
    (_tuned_backbone if hardware.device == "cuda" else _frozen_backbone)(pick, data, hardware)
    if recipe == "dpl":
        translator = {**PRESETS["compact"]["translator"], "batch": _multiple(4, hardware.workers)}
        pick.each(
            {f"translator.{key}": value for key, value in translator.items()}, "that is the compact preset's"
        )
    return pick.choices


def _frozen_backbone(pick: _Chooser, data: JobData, hardware: Hardware) -> None:
    """For a CPU: the backbone reads each image once, and only the decoder learns."""
    usual = 45 if hardware.mixed_precision else 90
    seconds = 60 * pick("budget_minutes", usual, f"the usual limit for {hardware}")
    counts, own_size = (len(data.source.files), len(data.target)), _typical_size(data)
    backbone = _backbone(pick, hardware, counts, own_size, ENCODING * seconds)

    def encoding(pixels: int, most: float = math.inf) -> float:
        return hardware.encoding_seconds(backbone, pixels) * sum(min(count, most) for count in counts)

    pixels = _wanted_pixels(own_size, MOST_PIXELS)
    while pixels > FEWEST_PIXELS and encoding(pixels) > ENCODING * seconds:
        pixels = max(FEWEST_PIXELS, round(0.8 * pixels))
    size = _size(pick, own_size, pixels, "as many pixels as the budget allows, up to a million")
    if encoding(math.prod(size)) > ENCODING * seconds:
        spare = ENCODING * seconds / hardware.encoding_seconds(backbone, math.prod(size))
        most = max(FEWEST_IMAGES, math.floor(max(spare / 2, spare - min(counts))))
        pick("max_images", most, "the backbone cannot read more of each domain within the budget")

    pick("training.tuned", 0, "tuning the backbone would take days without a GPU")
    crop = pick(
        "training.crop",
        [min(side, 16 * PATCH) for side in _whole_patches(size)],
        "16 patches give the decoder context enough",
    )
    batch = pick(
        "training.batch", _multiple(4, hardware.workers), "the smallest batch that steadies batch norm"
    )
    pick.each(
        {
            "training.learning_rate": 1.5e-4,
            "training.warmup_steps": 20,
            "training.class_balance": 0.25,
            "training.rare_classes": 0.5,
            "augmentation.colour": 0.5,
            "steps.calibration": 40,
        },
        MEASURED,
    )
    rounds = pick("rounds", 2, MEASURED)
    # A round's step reads both domains, and the control repeats every step on one.
    passes = 2 * SOURCE_STEPS + 3 * ROUND_STEPS * rounds
    affordable = TRAINING * seconds / hardware.decoder_seconds(passes * batch * math.prod(crop))
    reason = "longer training gained little" if affordable >= 1 else "as many as the budget allows"
    for stage, steps in {"source": SOURCE_STEPS, "round": ROUND_STEPS}.items():
        pick(f"steps.{stage}", max(FEWEST_STEPS, round(steps * min(1, affordable))), reason)


def _backbone(
    pick: _Chooser, hardware: Hardware, counts: tuple[int, int], size: tuple[int, int], seconds: float
) -> Backbone:
    needed = sum(counts) * hardware.encoding_seconds(BASE, _wanted_pixels(size, AMPLE_PIXELS))
    fits = needed <= seconds
    reason = f"ViT-B needs about {math.ceil(needed / 60)} minutes to read {sum(counts):,} images, which "
    reason += "the budget allows" if fits else "is too much of the budget"
    return backbone_named(pick("segmenter.backbone", (BASE if fits else SMALL).name, reason))


def _tuned_backbone(pick: _Chooser, data: JobData, hardware: Hardware) -> None:
    """For a GPU: the recipe of DAFormer and MIC, on DINOv2 as in VFM-UDA."""
    memory = hardware.memory_gb / (1 if hardware.mixed_precision else 2)
    fitting = LARGE if memory >= 38 else BASE if memory >= 11 else SMALL
    backbone = backbone_named(
        pick("segmenter.backbone", fitting.name, f"the largest DINOv2 that trains on {hardware}")
    )
    few = len(data.source.files) < 200
    pick(
        "training.tuned",
        *(
            (0.25, "so few labelled images can only steer its last blocks")
            if few
            else (1, "there are images enough to tune all of it")
        ),
    )
    pick("segmenter.head_width", 128, "a GPU has room for a wider decoder")
    own_size = _typical_size(data)
    size = _size(
        pick,
        own_size,
        _wanted_pixels(own_size, 1024 * 512),
        "the published recipes train on half a million pixels",
    )
    crop = pick(
        "training.crop",
        [min(side, 37 * PATCH) for side in _whole_patches(size)],
        "the published 512 pixels, in whole patches",
    )
    batch = pick(
        "training.batch", 2 * hardware.workers, "the published two crops of each domain, on each worker"
    )
    pick.each(
        {
            "rounds": 1,
            "training.learning_rate": 6e-5,
            "training.decay_power": 1,
            "training.rare_classes": 1,
            "consistency.teacher": 0.999,
            "consistency.class_mix": True,
            "consistency.colour": 0.2,
            "consistency.mask": 0.7,
        },
        "DAFormer and MIC publish it",
    )
    steps, reason = 40_000, "the published schedule, after a tenth as long on the source"
    if (enough := max(2000, 40 * max(len(data.source.files), len(data.target)))) < steps:
        steps, reason = enough, "the published schedule, shortened for so few images"
    if budget := pick.own("budget_minutes"):
        # In forward passes: three views learnt from and the teacher's, then the control and the warm-ups.
        passes = (3 * 3 + 1) + 3 * 1.2
        step_seconds = passes * batch * hardware.encoding_seconds(backbone, math.prod(crop))
        if (affordable := math.floor((ENCODING + TRAINING) * 60 * budget / step_seconds)) < steps:
            steps, reason = max(FEWEST_STEPS, affordable), "as many as the budget allows"
    steps = pick("steps.round", steps, reason)
    warm_up = pick("steps.source", max(FEWEST_STEPS, steps // 10), reason)
    pick(
        "training.warmup_steps", min(steps * 1500 // 40_000, warm_up // 2), "the published share of the steps"
    )


def _typical_size(data: JobData) -> tuple[int, int]:
    return statistics.median_low((math.prod(file.size), file.size) for file in data.target.files)[1]


def _wanted_pixels(size: tuple[int, int], most: int) -> int:
    return max(FEWEST_PIXELS, min(math.prod(size), most))


def _size(pick: _Chooser, own: tuple[int, int], pixels: int, why_smaller: str) -> tuple[int, int]:
    width, height = (min(side, 8192) for side in working_size(own, (pixels, 1)))
    reason = f"{why_smaller}; the target's images are {own[0]}x{own[1]}"
    if pixels >= math.prod(own):
        reason = (
            "the target's own size"
            if (width, height) == own
            else "patches would be too coarse at the images' own size"
        )
    width, height = pick("size", [width, height], reason) or own
    return width, height


def _whole_patches(size: tuple[int, int]) -> list[int]:
    return [max(5, side // PATCH) * PATCH for side in size]


def _multiple(least: int, workers: int) -> int:
    return math.ceil(least / workers) * workers
