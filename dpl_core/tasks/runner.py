"""Runs a plan's stages in order, skipping those that the store has."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from dpl_core.errors import WorkError, shortage
from dpl_core.plan.stages import (
    CrossValidate,
    Embed,
    Evaluate,
    Label,
    TimeModel,
    TrainSegmenter,
    TrainTranslator,
    Translate,
)
from dpl_core.store.keys import Stage
from dpl_core.store.stages import Store, Summary
from dpl_core.tasks.context import Report, StageContext
from dpl_core.tasks.cross_validate import cross_validate
from dpl_core.tasks.embed import embed_images
from dpl_core.tasks.evaluate import evaluate
from dpl_core.tasks.label import label_images
from dpl_core.tasks.progress import RunProgress, StageProgress
from dpl_core.tasks.time_model import time_model
from dpl_core.tasks.train_segmenter import train_segmenter
from dpl_core.tasks.train_translator import train_translator
from dpl_core.tasks.translate import translate_images
from dpl_core.training.checkpoints import CheckpointInterval, Checkpoints
from dpl_core.training.distributed import ProcessGroup
from dpl_core.training.fitting import PLAIN, Fit

NEVER = CheckpointInterval(math.inf, sys.maxsize)

TASKS: dict[type[Stage], Callable[[Any, StageContext], Summary]] = {
    TrainSegmenter: train_segmenter,
    TrainTranslator: train_translator,
    Translate: translate_images,
    Label: label_images,
    Evaluate: evaluate,
    CrossValidate: cross_validate,
    Embed: embed_images,
    TimeModel: time_model,
}


def run_stages(
    stages: Sequence[Stage],
    store: Store,
    group: ProcessGroup,
    interval: CheckpointInterval,
    run: RunProgress,
    owner: str,
    fit_of: Callable[[Stage], Fit],
) -> None:
    """Computes stages in order, and returns early at the first that another job is computing.

    Every worker calls this with the same stages. The main one decides for all, and holds each stage's lease.
    """
    for stage in stages:
        lease = store.lease(stage, owner)
        is_ours = group.is_main and not store.has(stage) and lease.acquire()
        with lease.renewing() if is_ours else nullcontext():
            is_stored, is_ours = group.broadcast((store.has(stage), is_ours))
            if not (is_stored or is_ours):
                return
            progress = StageProgress(run, stage)
            if not is_stored:
                progress.start()
                run_stage(stage, store, group, progress.step, interval, fit_of(stage))
        progress.finish(store.summary(stage).get("curve", ()), cached=is_stored)


def run_stage(
    stage: Stage,
    store: Store,
    group: ProcessGroup,
    report: Report = lambda *_: None,
    interval: CheckpointInterval = NEVER,
    fit: Fit = PLAIN,
) -> None:
    """Runs a stage's task in a draft folder, and publishes that folder in the store."""
    checkpoints = Checkpoints(store.checkpoints(stage.key), interval)
    with _named_in_errors(stage), store.draft() if group.is_main else nullcontext(store.root) as own_draft:
        draft = group.broadcast(own_draft)
        summary = TASKS[type(stage)](stage, StageContext(store, group, draft, report, checkpoints, fit))
        if group.is_main:
            store.publish(stage, draft, summary)
    group.barrier()


@contextmanager
def _named_in_errors(stage: Stage) -> Iterator[None]:
    """Puts the stage's name before the message of a failure."""
    try:
        yield
    except Exception as error:
        if cause := shortage(error) or (type(error) is WorkError and str(error)):
            raise WorkError(f"{stage.name}: {cause}") from error
        raise
