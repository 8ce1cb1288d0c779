"""The kinds of stage, and their parts."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from dpl_core.data.sets import HeldOutLabels, Images, SourceLabels, TargetLabels
from dpl_core.spec.architecture import Architecture
from dpl_core.spec.settings import (
    Adversarial,
    Augmentation,
    Consistency,
    Fusion,
    Training,
    TranslatorSettings,
)
from dpl_core.store.keys import KEY_NAME, Stage

Direction = Literal["source_to_target", "target_to_source"]


@dataclass(frozen=True)
class HubWeights:
    revision: str


@dataclass(frozen=True)
class FileWeights:
    """A backbone's weights, from a file."""

    digest: str
    path: Path = field(compare=False)


@dataclass(frozen=True)
class ModelWeights:
    """A whole segmenter's weights, from a model folder."""

    digest: str
    path: Path = field(compare=False)
    with_head: bool


InitialWeights = HubWeights | FileWeights | ModelWeights | None


@dataclass(frozen=True)
class Alignment:
    """The target side of a training step: stored pseudo labels, if any, and how else to learn from it."""

    images: View
    labels: Label | None
    adversarial: Adversarial
    consistency: Consistency
    source_weight: float = 1.0  # Of the source's loss, beside 1 for the target's.


@dataclass(frozen=True)
class Supervision:
    """Labelled target images, which a training learns from beside the source, or in its place."""

    images: View
    labels: TargetLabels
    source_weight: float
    choice: CrossValidate | None = None  # Decides whether to keep the source. If None, the source is kept.


@dataclass(frozen=True)
class SharedBranch:
    """A second path that trains in the same steps, on the first one's backbone or whole network."""

    shares: Literal["backbone", "all"]
    start: TrainSegmenter
    images: View
    labels: SourceLabels | TargetLabels | Label
    target: Alignment | None
    seed: int


@dataclass(frozen=True)
class SharedBranchWeights:
    """The weights that the second path of `stage` ended with."""

    stage: TrainSegmenter


@dataclass(frozen=True, eq=False)
class TrainSegmenter(Stage):
    """Trains on `images` and their `labels` and, with `target`, on unlabelled target images too."""

    architecture: Architecture
    start: TrainSegmenter | SharedBranchWeights | InitialWeights
    images: View
    labels: SourceLabels | TargetLabels | Label
    target: Alignment | None
    training: Training
    augmentation: Augmentation
    steps: int
    seed: int
    calibration: int = 0  # Batches of target crops, on which batch norm's statistics are then taken anew.
    shared_branch: SharedBranch | None = field(default=None, metadata={KEY_NAME: "partner"})
    supervision: Supervision | None = None
    steps_before: int = 0  # The steps of its learning rate's schedule that earlier stages took.

    def __post_init__(self) -> None:
        parts = (self, self.shared_branch, self.supervision)
        if not all(isinstance(part.labels, SourceLabels | TargetLabels | Label) for part in parts if part):
            raise TypeError(
                "only source labels, those of labelled_target and pseudo labels may reach training"
            )

    def paths(self) -> list[TrainSegmenter]:
        """Returns this path and any shared-weight branch, each as the stage that would train it alone."""
        if not (other := self.shared_branch):
            return [self]
        alone = replace(self, shared_branch=None)
        inputs: dict[str, Any] = {"images": other.images, "labels": other.labels, "target": other.target}
        return [alone, replace(alone, start=other.start, seed=other.seed, **inputs)]

    def without_source(self) -> TrainSegmenter:
        """Returns this training with its labelled target images in the source's place."""
        assert self.supervision
        images, labels = self.supervision.images, self.supervision.labels
        target = self.target and replace(self.target, source_weight=1.0)
        return replace(self, images=images, labels=labels, target=target, supervision=None)

    @property
    def total_steps(self) -> int:
        return self.steps + (self.start.total_steps if isinstance(self.start, TrainSegmenter) else 0)


@dataclass(frozen=True)
class Perception:
    """The frozen segmenters behind the dual perceptual loss."""

    source_model: TrainSegmenter
    target_model: TrainSegmenter
    weight: float
    reconstruction_weight: float


@dataclass(frozen=True, eq=False)
class TrainTranslator(Stage):
    source: Images
    target: Images
    start: TrainTranslator | None
    perception: Perception | None
    settings: TranslatorSettings
    steps: int
    seed: int


@dataclass(frozen=True, eq=False)
class Translate(Stage):
    translator: TrainTranslator
    direction: Direction
    images: Images


View = Images | Translate


def originals(view: View) -> Images:
    return view.images if isinstance(view, Translate) else view


@dataclass(frozen=True)
class Predictor:
    """A segmenter, the images as its path sees them, and its share of the fused probability."""

    model: TrainSegmenter
    images: View
    weight: float = 1.0
    neighbours: int = 0  # If not 0, this many similar feature cells of other images revise each prediction.


@dataclass(frozen=True)
class Threshold:
    cap: float
    quantile: float | None  # If None, every class's threshold is the cap.
    max_images: int | None = None
    fill_gaps: int = 0  # Unconfident strips of up to twice this width get the first predicted class.


@dataclass(frozen=True)
class Correction:
    """The source labels that Eq. 1 corrects. `margin` is the paper's delta."""

    labels: SourceLabels
    margin: float
    fill_ignored: bool


@dataclass(frozen=True, eq=False)
class Label(Stage):
    """Pseudo labels or, with `correction`, source labels revised by the predictors."""

    predictors: tuple[Predictor, ...] = field(metadata={KEY_NAME: "voters"})
    threshold: Threshold
    correction: Correction | None = None
    fusion: Fusion = "weighted"

    @property
    def images(self) -> Images:
        return originals(self.predictors[0].images)


@dataclass(frozen=True, eq=False)
class Evaluate(Stage):
    """Scores the fused predictions of some models, or stored pseudo labels, against held-out labels."""

    subject: tuple[Predictor, ...] | Label
    truth: HeldOutLabels


@dataclass(frozen=True)
class Fold:
    """Two models that learnt from some labelled target images, and the others, on which to score them."""

    with_source: TrainSegmenter
    without_source: TrainSegmenter
    unseen: TargetLabels


@dataclass(frozen=True, eq=False)
class CrossValidate(Stage):
    """Finds out, from the labelled target images alone, whether the source helps them or is in their way."""

    folds: tuple[Fold, ...]

    def __post_init__(self) -> None:
        if not all(isinstance(fold.unseen, TargetLabels) for fold in self.folds):
            raise TypeError("only the labels of labelled_target may steer a training")


@dataclass(frozen=True, eq=False)
class Embed(Stage):
    """Describes each predicted class of each image by a vector, to choose the images worth labelling."""

    model: TrainSegmenter
    images: Images


@dataclass(frozen=True, eq=False)
class TimeModel(Stage):
    """Times a model on one image. Its result names the hardware, which its key leaves out."""

    model: TrainSegmenter
    images: Images


def is_training(stage: Stage) -> bool:
    return isinstance(stage, TrainSegmenter | TrainTranslator) and stage.steps > 0
