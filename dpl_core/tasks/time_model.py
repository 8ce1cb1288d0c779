"""Runs `TimeModel`: how long a model takes for one frame, from its pixels to its mask."""

import time
from statistics import median

import torch

from dpl_core.networks.inference import Prediction, classify, quick_segment
from dpl_core.plan.stages import TimeModel
from dpl_core.store.stages import Summary
from dpl_core.tasks.context import StageContext
from dpl_core.tasks.inputs import frozen_segmenter
from dpl_core.training.devices import device_name, training_precision

MOST_RUNS, ENOUGH_SECONDS = 6, 1.5


@torch.inference_mode()
def time_model(stage: TimeModel, context: StageContext) -> Summary:
    device, images = context.group.device, stage.images
    segmenter = frozen_segmenter(context.store, stage.model, device)
    segment = quick_segment(segmenter, training_precision(device), images.white_level)
    prediction, frame = Prediction(images.read(0), segment), images.files[0].size
    seconds: list[float] = []
    while len(seconds) < 2 or (len(seconds) < MOST_RUNS and sum(seconds) < ENOUGH_SECONDS):
        started = time.perf_counter()
        classify([prediction], frame)
        seconds.append(time.perf_counter() - started)
    context.report(1, 1)
    # The first run also chooses kernels and allocates memory.
    return {
        "milliseconds": round(1000 * median(seconds[1:]), 1),
        "frame": frame,
        "hardware": device_name(device),
    }
