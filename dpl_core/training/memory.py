"""Refuses, before anything is allocated, a training whose batches cannot fit in memory."""

import math
from collections.abc import Iterable

import psutil
import torch

from dpl_core.errors import InputError
from dpl_core.plan.stages import TrainSegmenter, TrainTranslator, is_training
from dpl_core.store.keys import Stage
from dpl_core.training.distributed import ProcessGroup

IMAGE_BYTES = 3 * 4  # For each pixel of a float32 RGB image.
SCORE_BYTES = 4  # For each pixel and class.


def require_room(stages: Iterable[Stage], group: ProcessGroup) -> None:
    """Counts only tensors that every network needs at once, so nothing that could fit is refused."""
    memory = _memory_of(group.device)
    for stage in filter(is_training, stages):
        if isinstance(stage, TrainSegmenter):
            # The images and their normalised copy; the log-probabilities and two gradients of that size.
            section, batch, crop = "training", stage.training.batch, stage.training.crop
            pixel_bytes = 2 * IMAGE_BYTES + 3 * SCORE_BYTES * stage.architecture.classes
        else:
            # Each domain's images, their round trip, and the difference between the two.
            assert isinstance(stage, TrainTranslator)
            section, batch, crop = "translator", stage.settings.batch, stage.settings.crop
            pixel_bytes = 2 * 3 * IMAGE_BYTES
        crops = batch // group.world_size
        # A GPU holds the whole batch, but may take it through the networks one crop at a time.
        pixel_bytes = (
            crops * IMAGE_BYTES + pixel_bytes if group.device.type == "cuda" else crops * pixel_bytes
        )
        if (needed := math.prod(crop) * pixel_bytes) > memory:
            raise InputError(
                f"{section}.batch: {batch} crops of {crop[0]}x{crop[1]} need over {needed / 1e9:,.0f} GB of "
                f"memory on each worker, which has {memory / 1e9:,.0f} GB. Lower {section}.batch or "
                f"{section}.crop, or share the batch among more resources.workers."
            )


def _memory_of(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return psutil.virtual_memory().total
