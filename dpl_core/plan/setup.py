"""A recipe's input, `Setup`, and its output, `Adaptation`. Neither can reach a held-out label."""

import hashlib
from dataclasses import dataclass, replace

from dpl_core.data.sets import Images, SourceLabels, TargetLabels
from dpl_core.plan.stages import (
    Alignment,
    CrossValidate,
    InitialWeights,
    Label,
    Perception,
    Predictor,
    SharedBranchWeights,
    Supervision,
    Threshold,
    TrainSegmenter,
    TrainTranslator,
    Translate,
    View,
)
from dpl_core.spec.architecture import Architecture
from dpl_core.spec.settings import Method


@dataclass(frozen=True)
class Setup:
    """The settings and training data that a recipe may use, with shorthands for building stages."""

    method: Method
    architecture: Architecture
    weights: InitialWeights
    source: Images
    labels: SourceLabels
    target: Images

    def segmenter(
        self,
        name: str,
        steps: int,
        *,
        start: TrainSegmenter | SharedBranchWeights | InitialWeights,
        source: tuple[View, SourceLabels | TargetLabels | Label],
        target: tuple[View, Label | None] | None = None,
        supervision: Supervision | None = None,
    ) -> TrainSegmenter:
        method, training = self.method, self.method.training
        if isinstance(start, TrainSegmenter):
            rate = training.learning_rate * method.restart_multiplier
            training = training.model_copy(update={"learning_rate": rate})
        elif training.keep_statistics:  # A first stage gathers its own.
            training = training.model_copy(update={"keep_statistics": False})
        return TrainSegmenter(
            name,
            architecture=self.architecture,
            start=start,
            images=source[0],
            labels=source[1],
            target=Alignment(*target, method.adversarial, method.consistency) if target else None,
            training=training,
            augmentation=method.augmentation,
            steps=steps,
            seed=self._seed(name),
            supervision=supervision,
        )

    def source_only(self, name: str, steps: int) -> TrainSegmenter:
        return self.segmenter(name, steps, start=self.weights, source=(self.source, self.labels))

    def translator(
        self,
        name: str,
        steps: int | None,
        perception: Perception | None = None,
        start: TrainTranslator | None = None,
    ) -> TrainTranslator:
        """Without `steps`, it trains for `translator_epochs` passes over the larger domain."""
        method = self.method
        epoch = max(1, max(len(self.source), len(self.target)) // method.translator.batch)
        return TrainTranslator(
            name,
            source=self.source,
            target=self.target,
            start=start,
            perception=perception,
            settings=method.translator,
            steps=steps or method.steps.translator_epochs * epoch,
            seed=self._seed(name),
        )

    def perception(self, source_model: TrainSegmenter, target_model: TrainSegmenter) -> Perception | None:
        settings = self.method.dpit
        if settings.perception == "none":
            return None
        on_source = source_model if settings.perception == "dual" else target_model
        return Perception(on_source, target_model, settings.perceptual_weight, settings.reconstruction_weight)

    def pseudo_labels(self, name: str, model: TrainSegmenter, threshold: Threshold) -> Label:
        """Labels the target with one model. With `neighbours`, a label needs their agreement too."""
        own, neighbours = Predictor(model, self.target), self.method.pseudo_labels.neighbours
        if neighbours:
            return Label(name, (own, replace(own, neighbours=neighbours)), threshold, fusion="joint")
        return Label(name, (own,), threshold)

    def threshold(self, quantile: float, max_images: int | None = None) -> Threshold:
        settings = self.method.pseudo_labels
        if settings.rule == "fixed":
            return Threshold(settings.cap, None)
        return Threshold(settings.cap, quantile, max_images)

    def round_threshold(self, number: int) -> Threshold:
        settings = self.method.pseudo_labels
        return replace(self.threshold(settings.quantiles[:number][-1]), fill_gaps=settings.fill_gaps)

    def _seed(self, name: str) -> int:
        """Seeds a training by its name, so that it keeps its samples when only a setting changes."""
        return int.from_bytes(hashlib.sha256(f"{self.method.seed}/{name}".encode()).digest()[:4])


@dataclass(frozen=True)
class Round:
    """M_S and M_T after a round, and the pseudo labels that trained M_T. Round 0 is the warm-up.

    With a single path, the two are one model.
    """

    source_model: TrainSegmenter
    target_model: TrainSegmenter
    pseudo_labels: Label | None

    def predictors(self, raw: Images, translated: Translate, target_weight: float) -> tuple[Predictor, ...]:
        """Returns the two sides of Eq. 6: M_T on the target images, and M_S on their translations."""
        target_path = Predictor(self.target_model, raw, target_weight)
        return target_path, Predictor(self.source_model, translated, 1 - target_weight)


@dataclass(frozen=True)
class Adaptation:
    """What a recipe builds: each round's models, and each domain's images restyled as the other."""

    rounds: tuple[Round, ...]
    translated_source: Translate | None = None
    translated_target: Translate | None = None  # Set only if there is a source path, which reads it.
    cross_validation: CrossValidate | None = None  # It decides whether the labelled rounds keep the source.

    @property
    def unlabelled_rounds(self) -> int:
        """The number of rounds, with round 0, that come before those on `labelled_target`."""
        return sum(not each.target_model.supervision for each in self.rounds)
