"""The recipes, which build DPL's Algorithm 1 and its single-path relatives from stages."""

from collections.abc import Callable
from dataclasses import replace

from dpl_core.plan.setup import Adaptation, Round, Setup
from dpl_core.plan.stages import (
    Correction,
    Label,
    Predictor,
    SharedBranch,
    SharedBranchWeights,
    Threshold,
    TrainSegmenter,
    TrainTranslator,
    Translate,
    View,
)
from dpl_core.spec.settings import Method

Recipe = Callable[[Setup], Adaptation]
RECIPES: dict[str, Recipe] = {}
SETTINGS_READ: dict[str, Callable[[Method], list[str]]] = {}


def recipe(reads: Callable[[Method], list[str]]) -> Callable[[Recipe], Recipe]:
    """Registers a recipe by its function's name. `reads` lists the settings that other recipes may ignore."""

    def register(function: Recipe) -> Recipe:
        RECIPES[function.__name__], SETTINGS_READ[function.__name__] = function, reads
        return function

    return register


@recipe(
    reads=lambda _: [
        *("steps.translator", "steps.pretrain", "steps.warmup", "steps.dpit", "warmup_rounds", "translator"),
        *("dpit", "correction", "dual_weight", "sharing", "pseudo_labels.fusion", "pseudo_labels"),
    ]
)
def dpl(setup: Setup) -> Adaptation:
    """Dual Path Learning: warm up both paths, train DPIT, then train both on shared pseudo labels."""
    method = setup.method
    source_model = setup.source_only("source", method.steps.source)
    naive = setup.translator("naive-translator", method.steps.translator)
    naive_source = Translate("naive-translator/source-to-target", naive, "source_to_target", setup.source)
    rounds = [Round(source_model, _warm_up_target_path(setup, source_model, naive_source), None)]
    if method.steps.dpit == 0:
        return Adaptation(tuple(rounds), naive_source)

    dpit = _dual_path_translator(setup, rounds[0], naive)
    translated_source = Translate("dpit/source-to-target", dpit, "source_to_target", setup.source)
    translated_target = Translate("dpit/target-to-source", dpit, "target_to_source", setup.target)
    for number in range(1, method.rounds + 1):
        name, steps, before = f"round-{number}", method.steps.round, rounds[-1]
        for_target_path, for_source_path = dual_path_labels(setup, number, before, translated_target)
        source_model = setup.segmenter(
            f"{name}/source-path",
            steps,
            start=before.source_model,
            source=(setup.source, setup.labels),
            target=(translated_target, for_source_path),
        )
        target_model = setup.segmenter(
            f"{name}/target-path",
            steps,
            start=before.target_model,
            source=(translated_source, setup.labels),
            target=(setup.target, for_target_path),
        )
        rounds.append(_with_sharing(setup, before, Round(source_model, target_model, for_target_path)))
    return Adaptation(tuple(rounds), translated_source, translated_target)


@recipe(reads=lambda _: ["bdl", "steps.pretrain", "steps.dpit", "translator", "dpit", "pseudo_labels"])
def bdl(setup: Setup) -> Adaptation:
    """Bidirectional Learning: each iteration's last segmenter guides the next one's translator.

    Every segmenter starts again from the initial weights, and counts as a round.
    """
    method = setup.method
    model = setup.source_only("source", method.steps.source)
    rounds, translated = [Round(model, model, None)], None
    for iteration in range(1, method.bdl.iterations + 1):
        name = f"iteration-{iteration}"
        probing = method.bdl.probe and iteration == method.bdl.iterations
        if method.bdl.translate:
            translator = setup.translator(
                f"{name}/translator", method.steps.dpit, setup.perception(model, model)
            )
            translated = Translate(f"{name}/source-to-target", translator, "source_to_target", setup.source)
        images: View = translated or setup.source
        source = (images, setup.labels)
        aligned = (setup.target, None) if method.adversarial.weight and not probing else None
        if translated or aligned:
            model = setup.segmenter(
                f"{name}/pretrain", method.steps.pretrain, start=setup.weights, source=source, target=aligned
            )
            rounds.append(Round(model, model, None))
        for number in range(1, 1 + (0 if probing else method.rounds)):
            labels = setup.pseudo_labels(
                f"{name}/pseudo-labels-{number}", model, setup.round_threshold(number)
            )
            model = setup.segmenter(
                f"{name}/self-training-{number}",
                method.steps.round,
                start=setup.weights,
                source=source,
                target=(setup.target, labels),
            )
            rounds.append(Round(model, model, labels))
    return Adaptation(tuple(rounds), translated)


@recipe(
    reads=lambda method: [
        "steps.calibration",
        "one_schedule",
        *([] if method.consistency.teacher else ["pseudo_labels"]),
    ]
)
def self_training(setup: Setup) -> Adaptation:
    """Trains one path with no translator: the source model learns from its own labels of the target."""
    method, source = setup.method, (setup.source, setup.labels)
    model = setup.source_only("source", method.steps.source)
    rounds = [Round(model, model, None)]
    if method.steps.calibration:
        unchanged = setup.segmenter("calibration", 0, start=model, source=source, target=(setup.target, None))
        training = unchanged.training.model_copy(update={"keep_statistics": False})
        model = replace(unchanged, calibration=method.steps.calibration, training=training)
    for number in range(1, method.rounds + 1):
        name, labels = f"round-{number}", None
        if not method.consistency.teacher:  # A teacher labels each batch as it comes.
            labels = setup.pseudo_labels(f"{name}/pseudo-labels", model, setup.round_threshold(number))
        model = setup.segmenter(
            f"{name}/target-path",
            method.steps.round,
            start=model,
            source=source,
            target=(setup.target, labels),
        )
        if method.one_schedule:
            horizon = method.training.horizon or method.rounds * method.steps.round
            training = model.training.model_copy(update={"horizon": horizon})
            model = replace(model, training=training, steps_before=(number - 1) * method.steps.round)
        rounds.append(Round(model, model, labels))
    return Adaptation(tuple(rounds))


def _warm_up_target_path(setup: Setup, model: TrainSegmenter, translated: Translate) -> TrainSegmenter:
    """Section 3.1: adversarial pretraining, then rounds of label correction and single-path pseudo labels."""
    method, settings = setup.method, setup.method.correction
    if steps := method.steps.pretrain:
        model = setup.segmenter(
            "pretrain", steps, start=model, source=(translated, setup.labels), target=(setup.target, None)
        )
    quantile = method.pseudo_labels.warmup_quantile
    gate = setup.threshold(quantile, settings.gate_images) if settings.gate else Threshold(0.0, None)
    for number in range(1, method.warmup_rounds + 1):
        name, corrected = f"warmup-{number}", None
        if settings.margin is not None:
            correction = Correction(setup.labels, settings.margin, settings.fill_ignored)
            corrected = Label(f"{name}/corrected-labels", (Predictor(model, translated),), gate, correction)
        pseudo = setup.pseudo_labels(f"{name}/pseudo-labels", model, setup.threshold(quantile))
        model = setup.segmenter(
            f"{name}/target-path",
            method.steps.warmup,
            start=model,
            source=(translated, corrected or setup.labels),
            target=(setup.target, pseudo),
        )
    return model


def _dual_path_translator(setup: Setup, warm: Round, naive: TrainTranslator) -> TrainTranslator:
    method, perception = setup.method, setup.perception(warm.source_model, warm.target_model)
    dpit = setup.translator("dpit", method.steps.dpit, perception, naive if method.dpit.warm_start else None)
    differs_only_by_seed = not (perception or dpit.start) and dpit.steps == naive.steps
    return naive if differs_only_by_seed else dpit


def dual_path_labels(setup: Setup, number: int, models: Round, translated: Translate) -> tuple[Label, Label]:
    """DPPLG: returns the target path's pseudo labels and the source path's, which are usually the same."""
    name, threshold = f"round-{number}/pseudo-labels", setup.round_threshold(number)
    settings = setup.method.pseudo_labels
    if settings.fusion == "single":
        return (
            setup.pseudo_labels(name, models.target_model, threshold),
            Label(f"{name}-of-source-path", (Predictor(models.source_model, translated),), threshold),
        )
    weight = settings.target_weight if settings.fusion == "weighted" else 0.5
    labels = Label(
        name, models.predictors(setup.target, translated, weight), threshold, fusion=settings.fusion
    )
    return labels, labels


def _with_sharing(setup: Setup, before: Round, separate: Round) -> Round:
    """Paths that share weights train in one stage. The source path's own stage then only keeps its model."""
    shares, path = setup.method.sharing, separate.source_model
    if shares == "none":
        return separate
    branch = SharedBranch(shares, before.source_model, path.images, path.labels, path.target, path.seed)
    together = replace(separate.target_model, shared_branch=branch)
    kept = replace(path, start=SharedBranchWeights(together), target=None, steps=0)
    return Round(together if shares == "all" else kept, together, separate.pseudo_labels)
