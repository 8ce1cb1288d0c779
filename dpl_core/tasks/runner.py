"""Runs a plan's stages in order, skipping those that the store has."""

import logging
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from dpl_core.errors import WorkError, shortage
from dpl_core.plan.stages import Evaluate, Label, TrainSegmenter, TrainTranslator, Translate
from dpl_core.store.claims import heartbeat_file
from dpl_core.store.events import Event
from dpl_core.store.heartbeats import beating
from dpl_core.store.keys import Stage
from dpl_core.store.stages import Store, Summary
from dpl_core.tasks.context import StageContext
from dpl_core.tasks.evaluate import evaluate
from dpl_core.tasks.label import label_images
from dpl_core.tasks.progress import Emit, RunProgress, StageProgress
from dpl_core.tasks.train_segmenter import train_segmenter
from dpl_core.tasks.train_translator import train_translator
from dpl_core.tasks.translate import translate_images
from dpl_core.training.checkpoints import CheckpointInterval, Checkpoints
from dpl_core.training.devices import training_precision
from dpl_core.training.distributed import ProcessGroup

logger = logging.getLogger(__name__)

TASKS: dict[type[Stage], Callable[[Any, StageContext], Summary]] = {
    TrainSegmenter: train_segmenter,
    TrainTranslator: train_translator,
    Translate: translate_images,
    Label: label_images,
    Evaluate: evaluate,
}


def run_stages(
    stages: Sequence[Stage],
    store: Store,
    group: ProcessGroup,
    emit: Emit,
    interval: CheckpointInterval,
    earlier_events: Iterable[Event] = (),
    only: Container[str] | None = None,
) -> None:
    """Every worker of the team calls this with the same stages. Only the leader should `emit` anywhere.

    With `only`, the stages under other keys count in the progress but are left alone, and so are those
    that lack an input for it. It is asked as each stage's turn comes, since another run may take one over.
    """

    def is_wanted(stage: Stage) -> bool:
        return only is None or (
            stage.key in only and (store.has(stage) or all(map(store.has, stage.inputs())))
        )

    cached = {stage.key for stage in stages if store.has(stage)}
    if any(stage.key not in cached for stage in filter(is_wanted, stages)):
        precision = str(training_precision(group.device)).removeprefix("torch.")
        logger.info("Training on %s in %s, with %d worker(s)", group.device.type, precision, group.world_size)
        emit("device", device=group.device.type, precision=precision, workers=group.world_size)
    run = RunProgress(emit, stages, cached, earlier_events)
    for stage in stages:
        # The leader decides, since another job may publish this very stage between two workers' looks.
        wanted, done = group.broadcast((is_wanted(stage), store.has(stage)))
        if not wanted:
            continue
        progress = StageProgress(run, stage)
        if not done:
            with (
                beating([heartbeat_file(store, stage.key)])
                if only is not None and group.is_main
                else nullcontext()
            ):
                progress.start()
                run_stage(stage, store, group, progress, interval)
        progress.finish(store.summary(stage).get("curve", ()), cached=done)


def run_stage(
    stage: Stage, store: Store, group: ProcessGroup, progress: StageProgress, interval: CheckpointInterval
) -> None:
    checkpoints = Checkpoints(store.checkpoints(stage.key), interval)
    with _naming(stage), store.draft() if group.is_main else nullcontext(store.root) as own_draft:
        draft = group.broadcast(own_draft)
        summary = TASKS[type(stage)](stage, StageContext(store, group, draft, progress, checkpoints))
        if group.is_main:
            store.publish(stage, draft, summary)
    group.barrier()


@contextmanager
def _naming(stage: Stage) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if cause := shortage(error) or (type(error) is WorkError and str(error)):
            raise WorkError(f"{stage.name}: {cause}") from error
        raise
