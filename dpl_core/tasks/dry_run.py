"""Tries each kind of a job's stages on its GPU before any long training, and finds how each fits."""

import gc
import logging
import math
import shutil
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace

import torch

from dpl_core.errors import OUT_OF_MEMORY, WorkError, shortage
from dpl_core.plan.compile import Plan
from dpl_core.plan.short import cost_group, short_plan
from dpl_core.plan.stages import TrainSegmenter, TrainTranslator, is_training
from dpl_core.spec.settings import Training, TranslatorSettings
from dpl_core.store.keys import Stage, with_inputs
from dpl_core.store.stages import Store
from dpl_core.tasks.context import Report
from dpl_core.tasks.runner import run_stage
from dpl_core.training.distributed import ProcessGroup
from dpl_core.training.fitting import PLAIN, Fit, fits_to_try

logger = logging.getLogger(__name__)

STEPS = 2  # The optimiser's state exists only from the second.
USABLE_SHARE = 0.8  # The rest is for the CUDA context, cuDNN's workspace, other workers and fragmentation.
SMALL_BATCH_PIXELS = 2**17  # A batch of fewer pixels fits any card.


def dry_run(
    plan: Plan, missing: Sequence[Stage], store: Store, group: ProcessGroup, announce: Callable[[Stage], None]
) -> Callable[[Stage], Fit]:
    """Returns the fit of each stage. The main worker tries them, and the others take its word."""
    batches = [_settings(stage) for stage in missing if is_training(stage)]
    if group.device.type != "cuda" or all(
        each.batch * math.prod(each.crop) < SMALL_BATCH_PIXELS for each in batches
    ):
        return lambda _: PLAIN
    fits, wanted = {}, set(map(cost_group, missing))
    short = [stage for stage in short_plan(plan, STEPS).stages if cost_group(stage) in wanted]
    with store.draft() if group.is_main else nullcontext(store.root) as scratch:
        for stage in with_inputs(short):
            announce(stage)
            fit = PLAIN
            if group.is_main and (stage in short or not is_training(stage)):
                fit = find_fit(stage, Store(scratch), group.device)
            elif group.is_main:
                _store_untrained(stage, Store(scratch), group.device)
            # It is sent after each stage, so that no worker's wait for it times out.
            fits[cost_group(stage)] = group.broadcast(fit)
            if fit != PLAIN:
                logger.info("%s fits the GPU as %s", stage.name, fit)

    def fit_of(stage: Stage) -> Fit:
        alike = [fit for (kind, *_), fit in fits.items() if kind == stage.kind]
        return fits.get(cost_group(stage)) or max(alike, default=PLAIN)

    return fit_of


def find_fit(stage: Stage, store: Store, device: torch.device, report: Report = lambda *_: None) -> Fit:
    """Runs a stage in ever less memory, until it leaves the card some room. It raises if none fits."""
    *roomy, leanest = fits_to_try(_settings(stage).batch) if is_training(stage) else [PLAIN]
    usable = USABLE_SHARE * torch.cuda.get_device_properties(device).total_memory
    for fit in roomy:
        try:
            if _peak_memory(stage, store, device, fit, report) <= usable:
                return fit
        except WorkError as error:
            if shortage(error) != OUT_OF_MEMORY:
                raise
    _peak_memory(stage, store, device, leanest, report)
    return leanest


def _store_untrained(stage: Stage, store: Store, device: torch.device) -> None:
    """Stands in for a training that the job has finished, perhaps on a larger card than this one."""
    assert isinstance(stage, TrainSegmenter | TrainTranslator)
    run_stage(untrained := replace(stage, steps=0), store, ProcessGroup(device))
    shutil.copytree(store.folder(untrained.key), store.folder(stage.key))


def _peak_memory(stage: Stage, store: Store, device: torch.device, fit: Fit, report: Report) -> int:
    """Runs a stage, and returns the most bytes that its tensors took on the GPU."""
    gc.collect()  # An earlier try's tensors may still hang on its traceback.
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats(device)
    run_stage(stage, store, ProcessGroup(device), report, fit=fit)
    return torch.cuda.max_memory_allocated(device)


def _settings(stage: Stage) -> Training | TranslatorSettings:
    assert isinstance(stage, TrainSegmenter | TrainTranslator)
    return stage.training if isinstance(stage, TrainSegmenter) else stage.settings
