"""DPL's Algorithm 1 and its single-path relative, wired from stages. Nothing here can see a target label."""

import hashlib
from dataclasses import dataclass, replace

from dpl_core.data.sets import Images, SourceLabels
from dpl_core.plan.settings import Method
from dpl_core.plan.stages import (
    Alignment,
    Architecture,
    Correction,
    FileWeights,
    HubWeights,
    Label,
    Perception,
    Threshold,
    TrainSegmenter,
    TrainTranslator,
    Translate,
    View,
    Voter,
)


@dataclass(frozen=True)
class Setup:
    """All that a recipe may use."""

    method: Method
    architecture: Architecture
    weights: HubWeights | FileWeights | None
    source: Images
    labels: SourceLabels
    target: Images


@dataclass(frozen=True)
class Round:
    """M_S and M_T after a round, and the pseudo labels that trained them. Round 0 is the warm-up.

    With a single path, the two are one model.
    """

    source_model: TrainSegmenter
    target_model: TrainSegmenter
    pseudo_labels: Label | None


@dataclass(frozen=True)
class Translation:
    translator: TrainTranslator
    source: Translate
    target: Translate


@dataclass(frozen=True)
class Adaptation:
    rounds: tuple[Round, ...]
    translation: Translation | None = None


def dpl(setup: Setup) -> Adaptation:
    method = setup.method
    source_model = source_only(setup, "source", method.steps.source)
    naive = _translator(setup, "naive-translator", method.steps.translator)
    target_model = _warm_up_target_path(setup, source_model, naive)

    perception = Perception(
        source_model, target_model, method.dpit.perceptual_weight, method.dpit.reconstruction_weight
    )
    dpit = _translator(
        setup, "dpit", method.steps.dpit, perception, naive if method.dpit.warm_start else None
    )
    translated_source = Translate("dpit/source-to-target", dpit, "source_to_target", setup.source)
    translated_target = Translate("dpit/target-to-source", dpit, "target_to_source", setup.target)

    rounds = [Round(source_model, target_model, None)]
    for number in range(1, method.rounds + 1):
        name, steps = f"round-{number}", method.steps.round
        voters = both_paths(rounds[-1], setup.target, translated_target, method.pseudo_labels.target_weight)
        pseudo_labels = Label(f"{name}/pseudo-labels", voters, _round_threshold(method, number))
        source_model = _segmenter(
            setup,
            f"{name}/source-path",
            steps,
            start=source_model,
            source=(setup.source, setup.labels),
            target=(translated_target, pseudo_labels),
        )
        target_model = _segmenter(
            setup,
            f"{name}/target-path",
            steps,
            start=target_model,
            source=(translated_source, setup.labels),
            target=(setup.target, pseudo_labels),
        )
        rounds.append(Round(source_model, target_model, pseudo_labels))
    return Adaptation(tuple(rounds), Translation(dpit, translated_source, translated_target))


def self_training(setup: Setup) -> Adaptation:
    """One path and no translator: the source model goes on to teach itself on the target images."""
    method = setup.method
    model = source_only(setup, "source", method.steps.source)
    rounds = [Round(model, model, None)]
    if method.steps.calibration:
        source, target = (setup.source, setup.labels), (setup.target, None)
        unchanged = _segmenter(setup, "calibration", 0, start=model, source=source, target=target)
        model = replace(unchanged, calibration=method.steps.calibration)
    for number in range(1, method.rounds + 1):
        name, threshold = f"round-{number}", _round_threshold(method, number)
        pseudo_labels = None
        if not method.consistency.teacher:  # A teacher labels each batch as it comes.
            pseudo_labels = Label(f"{name}/pseudo-labels", (Voter(model, setup.target),), threshold)
        model = _segmenter(
            setup,
            f"{name}/target-path",
            method.steps.round,
            start=model,
            source=(setup.source, setup.labels),
            target=(setup.target, pseudo_labels),
        )
        rounds.append(Round(model, model, pseudo_labels))
    return Adaptation(tuple(rounds))


RECIPES = {"dpl": dpl, "self_training": self_training}


def source_only(setup: Setup, name: str, steps: int) -> TrainSegmenter:
    return _segmenter(setup, name, steps, start=setup.weights, source=(setup.source, setup.labels))


def both_paths(models: Round, raw: Images, translated: Translate, target_weight: float) -> tuple[Voter, ...]:
    """Eq. 6: M_T on the target images as they are, and M_S on their translations."""
    return (
        Voter(models.target_model, raw, target_weight),
        Voter(models.source_model, translated, 1 - target_weight),
    )


def _warm_up_target_path(
    setup: Setup, source_model: TrainSegmenter, naive: TrainTranslator
) -> TrainSegmenter:
    """Section 3.1: adversarial pretraining, then rounds of label correction and single-path pseudo labels."""
    method, settings = setup.method, setup.method.correction
    translated = Translate("naive-translator/source-to-target", naive, "source_to_target", setup.source)
    model = _segmenter(
        setup,
        "pretrain",
        method.steps.pretrain,
        start=source_model,
        source=(translated, setup.labels),
        target=(setup.target, None),
    )
    quantile = method.pseudo_labels.warmup_quantile
    gate = _threshold(method, quantile, settings.gate_images) if settings.gate else Threshold(0.0, None)
    correction = Correction(setup.labels, settings.margin, settings.fill_ignored)
    for number in range(1, method.warmup_rounds + 1):
        name = f"warmup-{number}"
        corrected = Label(f"{name}/corrected-labels", (Voter(model, translated),), gate, correction)
        pseudo = Label(f"{name}/pseudo-labels", (Voter(model, setup.target),), _threshold(method, quantile))
        model = _segmenter(
            setup,
            f"{name}/target-path",
            method.steps.warmup,
            start=model,
            source=(translated, corrected),
            target=(setup.target, pseudo),
        )
    return model


def _segmenter(
    setup: Setup,
    name: str,
    steps: int,
    *,
    start: TrainSegmenter | HubWeights | FileWeights | None,
    source: tuple[View, SourceLabels | Label],
    target: tuple[View, Label | None] | None = None,
) -> TrainSegmenter:
    method = setup.method
    return TrainSegmenter(
        name,
        architecture=setup.architecture,
        start=start,
        images=source[0],
        labels=source[1],
        target=Alignment(*target, method.adversarial, method.consistency) if target else None,
        training=method.training,
        augmentation=method.augmentation,
        steps=steps,
        seed=_stage_seed(method, name),
    )


def _translator(
    setup: Setup,
    name: str,
    steps: int,
    perception: Perception | None = None,
    start: TrainTranslator | None = None,
) -> TrainTranslator:
    method = setup.method
    return TrainTranslator(
        name,
        source=setup.source,
        target=setup.target,
        start=start,
        perception=perception,
        settings=method.translator,
        flip=method.augmentation.flip,
        steps=steps,
        seed=_stage_seed(method, name),
    )


def _round_threshold(method: Method, number: int) -> Threshold:
    return _threshold(method, method.pseudo_labels.quantiles[:number][-1])


def _threshold(method: Method, quantile: float, max_images: int | None = None) -> Threshold:
    if method.pseudo_labels.rule == "fixed":
        return Threshold(method.pseudo_labels.cap, None)
    return Threshold(method.pseudo_labels.cap, quantile, max_images)


def _stage_seed(method: Method, name: str) -> int:
    """Each training draws its own samples, and keeps them when only a setting changes."""
    return int.from_bytes(hashlib.sha256(f"{method.seed}/{name}".encode()).digest()[:4])
