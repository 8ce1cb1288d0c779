"""`auto` without a CUDA GPU: a frozen backbone encodes each image once, under a decoder that learns."""

import math

from dpl_core.data.sampling.views import view_size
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
    FEWEST_PIXELS,
    SMALL,
    Backbone,
    Hardware,
    backbone_named,
    is_transformer,
)
from dpl_core.spec.settings import Size

AMPLE_PIXELS = 448 * 336  # Above this, a larger backbone is worth more than more pixels.
MOST_CPU_PIXELS = 1024 * 1024
FEWEST_IMAGES = 50
FEWEST_VIEWS = 20  # Fewer would be learnt by heart.

# The most that these may take of the budget. Training gets what they and the other stages leave.
ENCODING = 0.4
VIEWS = 0.1
LEAST_TRAINING = 0.25
FIXED_SECONDS = 15  # For starting, saving and loading models, and the report.
TEST_IMAGES = 150  # Test data has no say, so the test set is taken to be as large as the target, up to this.

CPU_STEPS = {"source": 1200, "round": 200, "labelled": 150}
CPU_VIEWS, KINDS_OF_VIEW = 150, 4
CPU_SETTINGS = {
    "training.learning_rate": 1.5e-4,
    "training.warmup_steps": 20,
    "training.class_balance": 0.25,
    "training.rare_classes": 0.5,
    "augmentation.colour": 0.5,
    "restart_multiplier": 0.7,
    "labelled_multiplier": 2,
    "pseudo_labels.quantiles": [0.5],
    "pseudo_labels.neighbours": 20,
    "pseudo_labels.fill_gaps": 4,
}


def choose_for_a_cpu(pick: Chooser, work: Workload, hardware: Hardware) -> None:
    usual = 45 if hardware.mixed_precision else 90
    seconds = 60 * (pick("budget_minutes", usual, f"the usual limit for {hardware}") or usual)
    name = _cpu_backbone(pick, work, hardware, ENCODING * seconds)
    backbone = backbone_named(name)
    if is_transformer(name) and is_pretrained(pick):
        tuned = pick("training.tuned", 0, "without a GPU, tuning the backbone costs far more than it gives")
    else:
        tuned = pick("training.tuned", 1, "only a pretrained ViT serves as it is")
    size = _cpu_size(pick, work, hardware, backbone, ENCODING * seconds)
    crop = pick("training.crop", crop_of(size, patches=16), "16 patches give the decoder context enough")
    batch = pick("training.batch", multiple_of(4, hardware.workers), "a small batch that steadies batch norm")
    measured = "the recipe that docs/results.md measures on six pairs"
    pick.each(CPU_SETTINGS, measured)
    spare = seconds - FIXED_SECONDS - _reading_seconds(pick, work, hardware, backbone, size)
    if not tuned:
        view_seconds = KINDS_OF_VIEW * hardware.encoding_seconds(backbone, math.prod(view_size(crop)))
        views = min(CPU_VIEWS, math.floor(VIEWS * seconds / view_seconds))
        spare -= view_seconds * pick(
            "augmentation.views",
            views * (views >= FEWEST_VIEWS),
            measured if views == CPU_VIEWS else AFFORDABLE,
        )

    crop_seconds = hardware.decoder_seconds(math.prod(crop))
    if tuned:  # Three passes' work, without the quicker kernels that inference has.
        crop_seconds += 5 * hardware.encoding_seconds(backbone, math.prod(crop))
    # A round's step reads both domains, and the control repeats every step on one.
    batches = 2 * CPU_STEPS["source"] + 3 * CPU_STEPS["round"] * pick("rounds", 2, measured)
    share = min(1, max(LEAST_TRAINING * seconds, spare) / (batches * batch * crop_seconds))
    for stage, steps in CPU_STEPS.items():
        pick_steps(pick, stage, round(steps * share), measured if share == 1 else AFFORDABLE)


def _reading_seconds(
    pick: Chooser, work: Workload, hardware: Hardware, backbone: Backbone, size: Size
) -> float:
    """Returns the time to encode every image once, and to decode the target's in labelling and scoring."""
    most = next((choice["value"] for choice in pick.choices if choice["setting"] == "max_images"), math.inf)
    source, target, pixels = min(work.source, most), min(work.target, most), math.prod(size)
    test = min(TEST_IMAGES, target)
    # A prediction costs about a third of a training step. Each round makes three, and the rest two more.
    predictions = 8 * target + 4 * test
    encoded = source + target + test
    return (
        encoded * hardware.encoding_seconds(backbone, pixels)
        + predictions * hardware.decoder_seconds(pixels) / 3
    )


def _cpu_backbone(pick: Chooser, work: Workload, hardware: Hardware, seconds: float) -> str:
    images = work.source + work.target
    needed = images * hardware.encoding_seconds(BASE, wanted_pixels(work.size, AMPLE_PIXELS))
    reason = (
        f"ViT-B needs about {needed / 60:.1f} min to read {images:,} images, and may take {seconds / 60:.1f}"
    )
    return pick("segmenter.backbone", (BASE if needed <= seconds else SMALL).name, reason)


def _cpu_size(pick: Chooser, work: Workload, hardware: Hardware, backbone: Backbone, seconds: float) -> Size:
    """Fits the encoding into `seconds`, first by a smaller size and then by fewer images."""

    def readable(pixels: int) -> float:
        return seconds / hardware.encoding_seconds(backbone, pixels)

    pixels = wanted_pixels(work.size, MOST_CPU_PIXELS)
    while pixels > FEWEST_PIXELS and readable(pixels) < work.source + work.target:
        pixels = max(FEWEST_PIXELS, round(0.8 * pixels))
    size = pick_size(pick, work.size, pixels, "as many pixels as the budget allows, up to a million")
    images = readable(math.prod(size))
    most = max(FEWEST_IMAGES, math.floor(max(images / 2, images - min(work.source, work.target))))
    if most < max(work.source, work.target):
        pick("max_images", most, "the backbone cannot read more of each domain within the budget")
    return size
