"""Each stage's cost relative to the others. Only progress and estimates depend on it."""

from collections.abc import Iterator, Sequence
from math import prod

from dpl_core.data.sampling.views import view_count, view_size
from dpl_core.data.sets import Images
from dpl_core.plan.stages import (
    CrossValidate,
    Embed,
    Evaluate,
    Label,
    TimeModel,
    TrainSegmenter,
    TrainTranslator,
    Translate,
    View,
    originals,
)
from dpl_core.store.keys import Stage
from dpl_core.store.stages import Store

# Cost per pixel, in forward passes of the segmenter; fitted to the compact preset on a CPU.
SOURCE_STEP = 3.0
ALIGNED_STEP = 7.0
TRANSLATOR_STEP = 4.0
DPIT_STEP = 14.0
TRANSLATION = 1.0
LABELLING = 1.6
SCORING = 3.0
ENCODING = 30.0  # A frozen backbone's pass, where the unit is a pass of the decoder alone.


def stage_costs(stages: Sequence[Stage]) -> dict[str, float]:
    """Returns each stage's relative cost, by its key."""
    amounts = {stage.key: work_in(stage) for stage in stages}
    for stage, pixels in frozen_readings(stages):
        amounts[stage.key] += ENCODING * pixels
    return amounts


def share_stored(store: Store, stages: Sequence[Stage], costs: dict[str, float] | None = None) -> float:
    """Returns the share of the stages' cost that the store has, as results or as checkpoints."""
    costs, stored = costs or stage_costs(stages), 0.0
    for stage in stages:
        share = 1 if store.has(stage) else store.saved_step(stage.key) / (stage.recipe.get("steps") or 1)
        stored += share * costs[stage.key]
    return stored / sum(costs.values())


def frozen_readings(stages: Sequence[Stage]) -> Iterator[tuple[Stage, int]]:
    """Yields each stage in which a frozen backbone first encodes some images or views, with their pixels."""
    read: set[tuple[object, ...]] = set()
    for stage in stages:
        for model, view, kind in _readings(stage):
            images = originals(view)
            identity = view.key if isinstance(view, Translate) else images.files[0].digest.hex()
            reading = (model.architecture.backbone, identity, images.size, kind)
            if not model.training.tuned and reading not in read:
                read.add(reading)
                views = view_count(model.augmentation.views, len(images))
                pixels = (
                    pixels_in(images) if kind == "whole" else views * prod(view_size(model.training.crop))
                )
                yield stage, pixels


def share_of_cost(stage: Stage, cost: float, share_of_steps: float) -> float:
    """Returns the share of a stage's cost that is spent. A training's first epoch also encodes its images."""
    if not isinstance(stage, TrainSegmenter) or not cost:
        return share_of_steps
    encoding = 1 - work_in(stage) / cost
    images = len(originals(stage.target.images if stage.target else stage.images))
    passes = max(1, (stage.steps + stage.calibration) * stage.training.batch / images)
    return encoding * min(1, share_of_steps * passes) + (1 - encoding) * share_of_steps


def _readings(stage: Stage) -> Iterator[tuple[TrainSegmenter, View, str]]:
    """Yields each model of a stage, some images that it reads, and `whole` or the kind of their views."""
    match stage:
        case TrainSegmenter():
            yield from ((stage, stage.images, kind) for kind in ("whole", "relit"))
            if stage.supervision:
                yield from ((stage, stage.supervision.images, kind) for kind in ("whole", "relit"))
            if stage.target:
                yield stage, stage.target.images, "whole"
            if stage.target and stage.target.labels:
                yield stage, stage.images, "restyled"
                yield from ((stage, stage.target.images, kind) for kind in ("distorted", "mixed"))
        case Label(predictors=predictors) | Evaluate(subject=tuple(predictors)):
            yield from ((predictor.model, predictor.images, "whole") for predictor in predictors)
        case Embed():
            yield stage.model, stage.images, "whole"


def work_in(stage: Stage) -> float:
    """Returns a stage's cost without that of a frozen backbone."""
    match stage:
        case TrainSegmenter(training=training):
            cost = len(stage.paths()) * (ALIGNED_STEP if stage.target else SOURCE_STEP)
            cost += SOURCE_STEP if stage.supervision else 0
            return cost * (stage.steps + stage.calibration) * training.batch * prod(training.crop)
        case TrainTranslator(settings=settings):
            cost = DPIT_STEP if stage.perception else TRANSLATOR_STEP
            return cost * stage.steps * settings.batch * prod(settings.crop)
        case Translate():
            return TRANSLATION * pixels_in(stage.images)
        case Label(predictors=predictors):
            return LABELLING * len(predictors) * pixels_in(stage.images)
        case Evaluate(subject=subject):
            models = len(subject) if isinstance(subject, tuple) else 0.2  # Stored labels are only read.
            return SCORING * models * pixels_in(stage.truth.images)
        case CrossValidate(folds=folds):
            return SCORING * 2 * sum(pixels_in(fold.unseen.images) for fold in folds)
        case Embed():
            return LABELLING * pixels_in(stage.images)
        case TimeModel():
            return SCORING * pixels_in(stage.images)
    raise TypeError(stage.kind)


def pixels_in(images: Images) -> int:
    return len(images) * prod(images.size) if images.size else sum(prod(file.size) for file in images.files)
