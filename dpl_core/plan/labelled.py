"""The rounds that learn from `labelled_target`.

They follow those of any recipe, so adding labels to a finished job changes none of its stages.
"""

from dataclasses import replace

from dpl_core.data.sets import TargetLabels
from dpl_core.plan.recipes import dual_path_labels
from dpl_core.plan.setup import Adaptation, Round, Setup
from dpl_core.plan.stages import CrossValidate, Fold, Label, Supervision, TrainSegmenter, Translate, View

SOURCE_WEIGHT = 0.2  # Of the source's loss, beside 1 for that of the labelled target images.
FEW_IMAGES = 20  # `steps.labelled` is for up to this many images.
FOLDS = 2
WARM_UP_SHARE = 1 / 7  # The most of these short stages that the job's own warm-up may take.


def with_labelled_rounds(
    setup: Setup, adaptation: Adaptation, start: Round, labels: TargetLabels
) -> Adaptation:
    """Adds a round on the labels and then, if the job has rounds at all, one on new pseudo labels too."""
    choice = _cross_validation(setup, start.target_model, labels)
    supervision, latest = Supervision(labels.images, labels, SOURCE_WEIGHT, choice), start
    for self_trains in (False, True) if setup.method.rounds else (False,):
        latest = _next_round(setup, adaptation, latest, supervision, self_trains)
        adaptation = replace(adaptation, rounds=(*adaptation.rounds, latest), cross_validation=choice)
    return adaptation


def labelled_only(setup: Setup, labels: TargetLabels) -> TrainSegmenter:
    """Returns the baseline that learns from these labels alone. It trains longer, since its head is new."""
    steps = 2 * (setup.method.steps.labelled + _steps(setup, labels))
    stage = setup.segmenter("labelled-only", steps, start=setup.weights, source=(labels.images, labels))
    return _scheduled(setup, stage)


def _next_round(
    setup: Setup, adaptation: Adaptation, before: Round, supervision: Supervision, self_trains: bool
) -> Round:
    number, translated = len(adaptation.rounds), adaptation.translated_target
    name, for_target_path, for_source_path = f"round-{number}", None, None
    if self_trains and translated:
        for_target_path, for_source_path = dual_path_labels(setup, number, before, translated)
    elif self_trains and not setup.method.consistency.teacher:  # A teacher labels each batch as it comes.
        threshold = setup.round_threshold(number)
        for_target_path = setup.pseudo_labels(f"{name}/pseudo-labels", before.target_model, threshold)

    raw = (setup.target, for_target_path) if self_trains else None
    target_model = _continued(setup, f"{name}/target-path", before.target_model, supervision, raw)
    if not translated:
        return Round(target_model, target_model, for_target_path)
    images = replace(translated, name="dpit/labelled-to-source", images=supervision.labels.images)
    source_model = _continued(
        setup,
        f"{name}/source-path",
        before.source_model,
        replace(supervision, images=images),
        (translated, for_source_path) if self_trains else None,
    )
    return Round(source_model, target_model, for_target_path)


def _cross_validation(setup: Setup, start: TrainSegmenter, labels: TargetLabels) -> CrossValidate | None:
    """Returns None if the source must stay, since these labels lack a class or are too few to split."""
    pixels = labels.class_pixels()
    indexes = range(len(pixels))
    if len(indexes) < FOLDS or (setup.labels.class_pixels().any(0) & ~pixels.any(0)).any():
        return None
    folds = []
    for number in range(FOLDS):
        unseen, name = indexes[number::FOLDS], f"fold-{number + 1}"
        seen = labels.subset([index for index in indexes if index not in unseen])
        model = _continued(setup, f"{name}/with-source", start, Supervision(seen.images, seen, SOURCE_WEIGHT))
        model = _scheduled(setup, replace(model, steps=setup.method.steps.labelled))
        alone = replace(model.without_source(), name=f"{name}/without-source")
        folds.append(Fold(model, alone, labels.subset(unseen)))
    return CrossValidate("cross-validation", tuple(folds))


def _continued(
    setup: Setup,
    name: str,
    model: TrainSegmenter,
    supervision: Supervision,
    target: tuple[View, Label | None] | None = None,
) -> TrainSegmenter:
    """Trains a path further, on the source as that path sees it and on labelled target images."""
    is_source_path = isinstance(supervision.images, Translate)
    steps = _steps(setup, supervision.labels)
    source = (setup.source if is_source_path else model.images, setup.labels)
    stage = setup.segmenter(name, steps, start=model, source=source, target=target, supervision=supervision)
    return _scheduled(setup, stage)


def _scheduled(setup: Setup, stage: TrainSegmenter) -> TrainSegmenter:
    """Gives a training on these labels its learning rate, and a warm-up that fits its few steps."""
    training, multiplier = stage.training, setup.method.labelled_multiplier
    rate = setup.method.training.learning_rate * multiplier if multiplier else training.learning_rate
    warm_up = min(training.warmup_steps, int(WARM_UP_SHARE * stage.steps))
    training = training.model_copy(update={"learning_rate": rate, "warmup_steps": warm_up})
    return replace(stage, training=training)


def _steps(setup: Setup, labels: TargetLabels) -> int:
    """Many images get more steps in proportion, up to those of the source."""
    steps = setup.method.steps
    return max(steps.labelled, min(steps.source, steps.labelled * len(labels.files) // FEW_IMAGES))
