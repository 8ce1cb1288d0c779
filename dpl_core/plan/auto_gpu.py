"""`auto` with a CUDA GPU: the `vfm-uda` recipe, at the largest scale that the budget and the card allow."""

import math

from dpl_core.plan.choices import (
    AFFORDABLE,
    Chooser,
    Workload,
    crop_of,
    is_pretrained,
    multiple_of,
    pick_size,
    pick_steps,
    wanted_pixels,
)
from dpl_core.plan.hardware import (
    BASE,
    LARGE,
    PATCH,
    SMALL,
    Backbone,
    Hardware,
    backbone_named,
    is_transformer,
)
from dpl_core.spec.documents import look_up
from dpl_core.spec.presets import VFM_UDA

USUAL_MINUTES = 8 * 60
TRAINING = 0.85  # Of the budget. The rest is for the guard, scoring and the report.
STEPS, WARMUP_STEPS, BATCH, ROUNDS = 40_000, 1500, 8, 4
HEAD_MULTIPLIER = 10
ENOUGH_STEPS = 10_000  # A smaller network or crop is better than a schedule shorter than this.
# In forward passes: three for each of three views, the teacher's two, the control's three, and the warm-ups.
PASSES = 3 * 3 + 2 + 3 * 1.2
# Each backbone with the patches along a crop's side, the best first.
SCALES = [(LARGE, 73), (BASE, 73), (BASE, 51), (BASE, 37), (SMALL, 37), (SMALL, 24)]
LEAST_MEMORY_GB = {LARGE: 20, BASE: 10, SMALL: 0}  # With activation checkpointing, and one crop at a time.
LEARNING_RATES = {LARGE: 2.8e-6, BASE: 1.4e-5, SMALL: 1.4e-5}  # For a batch of 8.
PUBLISHED = "as published with VFM-UDA"


def choose_for_a_gpu(pick: Chooser, work: Workload, hardware: Hardware) -> None:
    minutes = pick("budget_minutes", USUAL_MINUTES, f"the usual limit for {hardware}") or USUAL_MINUTES
    batch = pick("training.batch", multiple_of(BATCH, hardware.workers), "the published batch")
    steps, reason = STEPS, "the published schedule, after a tenth as long on the source"
    if (enough := max(2000, 10 * max(work.source, work.target))) < steps:
        steps, reason = enough, "the published schedule, shortened for so few images"

    def affordable(backbone: Backbone, crop: list[int]) -> int:
        return math.floor(
            TRAINING * 60 * minutes / (PASSES * batch * hardware.encoding_seconds(backbone, math.prod(crop)))
        )

    named, memory = (
        look_up(pick.given, "segmenter.backbone"),
        hardware.memory_gb / (1 if hardware.mixed_precision else 2),
    )
    scales = [
        (backbone_named(named) if named else each, side)
        for each, side in SCALES
        if memory >= LEAST_MEMORY_GB[each]
    ]
    backbone, side = next(
        (
            scale
            for scale in scales
            if affordable(scale[0], crop_of(work.size, scale[1])) >= min(steps, ENOUGH_STEPS)
        ),
        scales[-1],
    )
    name = pick(
        "segmenter.backbone", backbone.name, f"the largest that {hardware} can train within the budget"
    )
    # The published images have twice a crop's pixels. Very large ones keep half of each side.
    most = min(4096 * 4096, max(2 * (side * PATCH + 2) ** 2, math.prod(work.size) // 4))
    size = pick_size(pick, work.size, wanted_pixels(work.size, most), "as many pixels as the budget allows")
    crop = pick("training.crop", crop_of(size, side), "whole patches, up to the published 1,024 pixels")
    if affordable(backbone, crop) < steps:
        steps, reason = affordable(backbone, crop), AFFORDABLE
    warm_up = pick_steps(pick, "source", steps // 10, reason)
    rounds = max(1, pick("rounds", ROUNDS, "parts of one schedule, among which the guard can choose"))
    each = pick_steps(pick, "round", steps // rounds, reason)
    pick_steps(pick, "labelled", warm_up // 4, "a few images need a quarter of the source's steps")
    # The rates do not depend on `rounds`, so that jobs that differ only in it share their stages.
    _choose_learning(pick, work, name, batch, min(steps, ROUNDS * each))
    pick("training.warmup_steps", min(rounds * each * WARMUP_STEPS // STEPS, warm_up // 2), PUBLISHED)


def _choose_learning(pick: Chooser, work: Workload, backbone: str, batch: int, steps: int) -> None:
    if work.source < 200 and is_pretrained(pick):
        pick("training.tuned", 0.25, "so few labelled images can steer only its last blocks")
    else:
        pick("training.tuned", 1, "the published recipes tune the whole backbone")
    rate = float(f"{LEARNING_RATES[backbone_named(backbone)] * math.sqrt(batch / BATCH):.2g}")
    if is_transformer(backbone) and is_pretrained(pick):  # Any other network needs the usual, larger rate.
        pick("training.learning_rate", rate, f"{PUBLISHED}, by the root of the batch")
        # At the published rate, a short schedule's decoder is never confident, and the target has no weight.
        multiplier = round(HEAD_MULTIPLIER * math.sqrt(max(1, STEPS / steps)))
        pick("training.head_multiplier", multiplier, f"{PUBLISHED}, and more for a shorter schedule")
    for section, settings in VFM_UDA.items():
        named = (
            {f"{section}.{key}": value for key, value in settings.items()}
            if isinstance(settings, dict)
            else {section: settings}
        )
        pick.each(named, "as under the preset vfm-uda")
