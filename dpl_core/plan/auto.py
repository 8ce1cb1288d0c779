"""The `auto` preset: settings chosen from the data's size, the hardware and a time budget.

Choices come from a table of costs and not from timing, so that the same job gets the same stage keys.
Test data has no say in them.
"""

import math
import statistics
from dataclasses import dataclass

from dpl_core.data.check.job import JobData
from dpl_core.data.formats.images import working_size
from dpl_core.data.sampling.views import view_size
from dpl_core.plan.choices import Choices, Chooser
from dpl_core.plan.hardware import BASE, LARGE, PATCH, SMALL, Backbone, Hardware, backbone_named
from dpl_core.spec.documents import look_up
from dpl_core.spec.job import Job
from dpl_core.spec.presets import PRESETS
from dpl_core.spec.settings import Size

FEWEST_PIXELS = 336 * 252  # Smaller images are enlarged, or a patch would cover whole objects.
AMPLE_PIXELS = 448 * 336  # Above this, a larger backbone is worth more than more pixels.
MOST_CPU_PIXELS = 1024 * 1024
FEWEST_IMAGES = 50
FEWEST_STEPS = 50
FEWEST_VIEWS = 20  # Fewer would be learnt by heart.
AFFORDABLE = "as many as the budget allows"

# Shares of the budget. The rest is for labelling, scoring and the report.
ENCODING = 0.4
VIEWS = 0.1
TRAINING = 0.25

CPU_STEPS = {"source": 1200, "round": 200, "labelled": 150}
CPU_VIEWS, KINDS_OF_VIEW = 150, 4
CPU_SETTINGS = {
    "training.learning_rate": 1.5e-4,
    "training.warmup_steps": 20,
    "training.class_balance": 0.25,
    "training.rare_classes": 0.5,
    "augmentation.colour": 0.5,
    "restart_multiplier": 0.7,
    "pseudo_labels.neighbours": 20,
    "pseudo_labels.fill_gaps": 4,
}
GPU_STEPS, GPU_WARMUP_STEPS = 40_000, 1500
GPU_SETTINGS = {
    "training.learning_rate": 6e-5,
    "training.decay_power": 1,
    "consistency.teacher": 0.999,
    "consistency.class_mix": True,
    "consistency.colour": 0.2,
    "consistency.mask": 0.7,
}


@dataclass(frozen=True)
class _Workload:
    source: int
    target: int
    size: Size  # The size of the median target image.


def choose(job: Job, data: JobData, hardware: Hardware) -> Choices:
    pick = Chooser(job.given_settings())
    source, target = (
        min(len(files), job.max_images or len(files)) for files in (data.source.files, data.target.files)
    )
    _, size = statistics.median_low((math.prod(file.size), file.size) for file in data.target.files)
    pick("guard", True, "a collapsed model should never be delivered")
    recipe = pick("recipe", "self_training", "on DINOv2, a second network added little for its cost")
    if recipe != "self_training":
        translator = {**PRESETS["compact"]["translator"], "batch": _multiple(4, hardware.workers)}
        pick.each({f"translator.{key}": value for key, value in translator.items()}, "as under compact")
    else:
        pick("adversarial.weight", 0, "self-training needs no discriminator")
    (_for_a_gpu if hardware.device == "cuda" else _for_a_cpu)(pick, _Workload(source, target, size), hardware)
    return pick.choices


def _for_a_cpu(pick: Chooser, work: _Workload, hardware: Hardware) -> None:
    """Chooses a frozen backbone, which encodes each image once, under a decoder that learns."""
    usual = 45 if hardware.mixed_precision else 90
    seconds = 60 * (pick("budget_minutes", usual, f"the usual limit for {hardware}") or usual)
    name = _cpu_backbone(pick, work, hardware, ENCODING * seconds)
    backbone = backbone_named(name)
    if name.startswith("vit") and _is_pretrained(pick):
        tuned = pick("training.tuned", 0, "without a GPU, tuning the backbone costs far more than it gives")
    else:
        tuned = pick("training.tuned", 1, "only a pretrained ViT serves as it is")
    size = _cpu_size(pick, work, hardware, backbone, ENCODING * seconds)
    crop = pick("training.crop", _crop(size, patches=16), "16 patches give the decoder context enough")
    batch = pick("training.batch", _multiple(4, hardware.workers), "a small batch that steadies batch norm")
    measured = "the recipe that docs/results.md measures on six pairs"
    pick.each(CPU_SETTINGS, measured)
    if not tuned:
        view_seconds = KINDS_OF_VIEW * hardware.encoding_seconds(backbone, math.prod(view_size(crop)))
        views = min(CPU_VIEWS, math.floor(VIEWS * seconds / view_seconds))
        pick(
            "augmentation.views",
            views * (views >= FEWEST_VIEWS),
            measured if views == CPU_VIEWS else AFFORDABLE,
        )

    crop_seconds = hardware.decoder_seconds(math.prod(crop))
    if tuned:
        crop_seconds += 3 * hardware.encoding_seconds(backbone, math.prod(crop))
    # A round's step reads both domains, and the control repeats every step on one.
    batches = 2 * CPU_STEPS["source"] + 3 * CPU_STEPS["round"] * pick("rounds", 2, measured)
    share = min(1, TRAINING * seconds / (batches * batch * crop_seconds))
    for stage, steps in CPU_STEPS.items():
        _steps(pick, stage, round(steps * share), measured if share == 1 else AFFORDABLE)


def _cpu_backbone(pick: Chooser, work: _Workload, hardware: Hardware, seconds: float) -> str:
    images = work.source + work.target
    needed = images * hardware.encoding_seconds(BASE, _wanted_pixels(work.size, AMPLE_PIXELS))
    reason = (
        f"ViT-B needs about {needed / 60:.1f} min to read {images:,} images, and may take {seconds / 60:.1f}"
    )
    return pick("segmenter.backbone", (BASE if needed <= seconds else SMALL).name, reason)


def _cpu_size(pick: Chooser, work: _Workload, hardware: Hardware, backbone: Backbone, seconds: float) -> Size:
    """Fits the encoding into `seconds`, first by a smaller size and then by fewer images."""

    def readable(pixels: int) -> float:
        return seconds / hardware.encoding_seconds(backbone, pixels)

    pixels = _wanted_pixels(work.size, MOST_CPU_PIXELS)
    while pixels > FEWEST_PIXELS and readable(pixels) < work.source + work.target:
        pixels = max(FEWEST_PIXELS, round(0.8 * pixels))
    size = _size(pick, work.size, pixels, "as many pixels as the budget allows, up to a million")
    images = readable(math.prod(size))
    most = max(FEWEST_IMAGES, math.floor(max(images / 2, images - min(work.source, work.target))))
    if most < max(work.source, work.target):
        pick("max_images", most, "the backbone cannot read more of each domain within the budget")
    return size


def _for_a_gpu(pick: Chooser, work: _Workload, hardware: Hardware) -> None:
    """Chooses the settings of DAFormer and MIC, on DINOv2 as in VFM-UDA."""
    memory = hardware.memory_gb / (1 if hardware.mixed_precision else 2)
    fitting = LARGE if memory >= 38 else BASE if memory >= 11 else SMALL
    backbone = backbone_named(pick("segmenter.backbone", fitting.name, f"the largest for {hardware}"))
    if work.source < 200 and _is_pretrained(pick):
        pick("training.tuned", 0.25, "so few labelled images can steer only its last blocks")
    else:
        pick("training.tuned", 1, "the published recipes tune the whole backbone")
    pick("segmenter.head_width", 128, "a GPU has room for a wider decoder")
    pixels = _wanted_pixels(work.size, min(4096 * 4096, max(1024 * 512, math.prod(work.size) // 4)))
    size = _size(pick, work.size, pixels, "the published recipes halve each side, down to 1024x512")
    crop = pick("training.crop", _crop(size, patches=37), "whole patches, up to the published 512 pixels")
    batch = pick("training.batch", 2 * hardware.workers, "the published two crops, on each worker")
    pick("training.rare_classes", 0.5, "as published, but half of the crops also show what has no rare class")
    published = "as published with DAFormer and MIC"
    pick.each(GPU_SETTINGS, published)

    steps, reason = GPU_STEPS, "the published schedule, after a tenth as long on the source"
    if (enough := max(2000, 40 * max(work.source, work.target))) < steps:
        steps, reason = enough, "the published schedule, shortened for so few images"
    if budget := look_up(pick.given, "budget_minutes"):
        # In forward passes: three for each of three views, the teacher's, and the control and warm-ups.
        step_seconds = (3 * 3 + 1 + 3 * 1.2) * batch * hardware.encoding_seconds(backbone, math.prod(crop))
        if (affordable := math.floor((ENCODING + VIEWS + TRAINING) * 60 * budget / step_seconds)) < steps:
            steps, reason = affordable, AFFORDABLE
    warm_up = _steps(pick, "source", steps // 10, reason)
    steps = _steps(pick, "round", steps // max(1, pick("rounds", 1, published)), reason)
    _steps(pick, "labelled", warm_up // 4, "a few images need a quarter of the source's steps")
    pick("training.warmup_steps", min(steps * GPU_WARMUP_STEPS // GPU_STEPS, warm_up // 2), published)


def _steps(pick: Chooser, stage: str, steps: int, reason: str) -> int:
    if steps < FEWEST_STEPS:
        steps, reason = FEWEST_STEPS, "the fewest that can learn anything, so the job may overrun its budget"
    return pick(f"steps.{stage}", steps, reason)


def _is_pretrained(pick: Chooser) -> bool:
    return bool(look_up(pick.given, "segmenter.pretrained", True) or look_up(pick.given, "segmenter.weights"))


def _wanted_pixels(size: Size, most: int) -> int:
    return max(FEWEST_PIXELS, min(math.prod(size), most))


def _size(pick: Chooser, own: Size, pixels: int, why_smaller: str) -> Size:
    why = why_smaller if pixels < math.prod(own) else "patches would be too coarse at their own size"
    reason = (
        "the target's own size" if pixels == math.prod(own) else f"the target is {own[0]}x{own[1]}; {why}"
    )
    width, height = pick("size", [min(side, 8192) for side in working_size(own, (pixels, 1))], reason) or own
    return width, height


def _crop(size: Size, patches: int) -> list[int]:
    return [min(patches, max(5, side // PATCH)) * PATCH for side in size]


def _multiple(least: int, workers: int) -> int:
    return math.ceil(least / workers) * workers
