"""Every setting of the method. Presets are changes to these defaults."""

import re
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationInfo,
    model_validator,
)

from dpl_core.spec.paths import ModelPath


def _printable(text: str) -> str:
    if re.search(r"[\x00-\x1f\x7f-\x9f]", text):
        raise ValueError("a name cannot hold control characters")
    return text


Name = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200), AfterValidator(_printable)
]
AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0)]
Rate = Annotated[float, Field(gt=0)]
Side = Annotated[int, Field(ge=32, le=8192)]
Batch = Annotated[int, Field(ge=1, le=4096)]
Width = Annotated[int, Field(ge=4, le=1024)]
StepCount = Annotated[int, Field(ge=1, le=100_000_000)]
SkippableSteps = Annotated[int, Field(ge=0, le=100_000_000)]
Priority = Annotated[int, Field(ge=-1_000_000, le=1_000_000)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Head = Literal["light", "deeplab_v2", "fcn8s"]
Fusion = Literal["weighted", "max", "joint"]
TranslatorNetwork = Literal["lighting", "cyclegan"]
Size = tuple[int, int]  # width, height

KNOWN_KEYS_ONLY = "known keys only"  # The validation context under which unknown keys are passed over.


def _without_defaults(schema: dict[str, Any]) -> None:
    """Hides defaults from the schema: a generated client would send them, and so override the preset."""
    for field in schema["properties"].values():
        field.pop("default", None)


class Section(BaseModel):
    """A part of a job document: frozen, and strict about its keys."""

    model_config = ConfigDict(
        frozen=True,
        use_attribute_docstrings=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        json_schema_extra=_without_defaults,
    )

    @model_validator(mode="before")
    @classmethod
    def _advise_on_unknown_keys(cls, given: Any, info: ValidationInfo) -> Any:
        """Replaces each unknown key's value with advice, which pydantic's error then carries as `input`."""
        if not isinstance(given, dict):
            return given
        known = {key: value for key, value in given.items() if key in cls.model_fields}
        if info.context == KNOWN_KEYS_ONLY:
            return known
        return {key: known[key] if key in known else cls._advice(str(key)) for key in given}

    @classmethod
    def _advice(cls, key: str) -> str:
        nearest = get_close_matches(key, cls.model_fields, n=1, cutoff=0.5)
        return f"did you mean '{nearest[0]}'?" if nearest else f"use {', '.join(cls.model_fields)}"


class SegmenterSettings(Section):
    # No colon or slash: timm would read those as an address to fetch.
    backbone: str = Field("resnet18.tv_in1k", pattern=r"^\w[\w.-]*$", max_length=200)
    pretrained: bool = True
    revision: str | None = Field(None, pattern=r"^\w[\w.-]*$", max_length=200)
    weights: ModelPath | None = None
    head: Annotated[Head, AnyCase] = "light"
    head_width: Width = 64


class Steps(Section):
    source: SkippableSteps = 500
    calibration: Annotated[int, Field(ge=0, le=10_000)] = 0
    translator: StepCount | None = 300  # If this or `dpit` is None, `translator_epochs` sets the steps.
    pretrain: SkippableSteps = 300
    warmup: StepCount = 100
    dpit: SkippableSteps | None = 150
    translator_epochs: Annotated[int, Field(ge=1, le=10_000)] = 40
    round: StepCount = 200
    labelled: StepCount = 150


class Training(Section):
    batch: Batch = 4
    crop: tuple[Side, Side] = (192, 160)
    optimizer: Annotated[Literal["adamw", "adam", "sgd"], AnyCase] = "adamw"
    learning_rate: Rate = 3e-4
    head_multiplier: Rate = 10
    bias_multiplier: Rate = 1
    weight_decay: Weight = 0.01
    tuned: Share = 1
    warmup_steps: Annotated[int, Field(ge=0)] = 0
    decay_power: Weight = 0.9
    horizon: StepCount | None = None
    drop_every: StepCount | None = None
    class_balance: Share = 0
    rare_classes: Share = 0
    batch_norm: Annotated[Literal["fixed_affine", "frozen", "trained"], AnyCase] = "fixed_affine"


class Augmentation(Section):
    flip: bool = True
    zoom: Annotated[float, Field(ge=1, le=4)] = 1.3
    colour: Share = 0.2
    views: Annotated[int, Field(ge=0, le=1_000_000)] = 0


class Adversarial(Section):
    weight: Weight = 0.001
    width: Width = 16
    learning_rate: Rate = 2e-4


class Consistency(Section):
    """Settings of later methods' consistency training on target images. All are off in plain DPL."""

    teacher: Annotated[float, Field(ge=0, lt=1)] = 0
    confidence: Share = 0.968
    class_mix: bool = False
    colour: Share = 0
    mask: Annotated[float, Field(ge=0, lt=1)] = 0


class TranslatorSettings(Section):
    network: Annotated[TranslatorNetwork, AnyCase] = "lighting"
    width: Width = 16
    batch: Batch = 4
    crop: tuple[Side, Side] = (128, 128)
    learning_rate: Rate = 5e-4
    cycle_weight: Weight = 10
    identity_weight: Weight = 5
    flip: bool = True
    pool: Annotated[int, Field(ge=0, le=1000)] = 50


class Dpit(Section):
    perception: Annotated[Literal["dual", "single", "none"], AnyCase] = "dual"
    perceptual_weight: Weight = 0.1
    reconstruction_weight: Weight = 10
    warm_start: bool = False


class PseudoLabels(Section):
    rule: Annotated[Literal["quantile", "fixed"], AnyCase] = "quantile"
    cap: Share = 0.9
    warmup_quantile: Share = 0.65
    quantiles: Annotated[tuple[Share, ...], Field(min_length=1)] = (0.3, 0.25)
    neighbours: Annotated[int, Field(ge=0, le=1000)] = 0
    fill_gaps: Annotated[int, Field(ge=0, le=100)] = 0
    fusion: Annotated[Literal[Fusion, "single"], AnyCase] = "weighted"
    target_weight: Share = 0.5


class CorrectionSettings(Section):
    margin: Share | None = 0.3
    gate: bool = True
    gate_images: Annotated[int, Field(ge=1)] = 200
    fill_ignored: bool = False


class Bdl(Section):
    iterations: Annotated[int, Field(ge=1, le=10)] = 2
    translate: bool = True
    probe: bool = False


class Method(Section):
    seed: Seed = 0
    recipe: Annotated[Literal["dpl", "bdl", "self_training"], AnyCase] = "dpl"
    rounds: Annotated[int, Field(ge=0, le=50)] = 2
    warmup_rounds: Annotated[int, Field(ge=0, le=50)] = 2
    sharing: Annotated[Literal["none", "backbone", "all"], AnyCase] = "none"
    restart_multiplier: Rate = 1
    control: bool = True
    guard: bool = False
    budget_minutes: Annotated[float, Field(gt=0, le=1_000_000)] | None = None
    max_images: Annotated[int, Field(ge=1)] | None = None
    size: tuple[Side, Side] | None = (256, 192)
    source_size: tuple[Side, Side] | None = None
    stretch: bool = False
    segmenter: SegmenterSettings = SegmenterSettings()
    steps: Steps = Steps()
    training: Training = Training()
    augmentation: Augmentation = Augmentation()
    adversarial: Adversarial = Adversarial()
    consistency: Consistency = Consistency()
    translator: TranslatorSettings = TranslatorSettings()
    dpit: Dpit = Dpit()
    pseudo_labels: PseudoLabels = PseudoLabels()
    correction: CorrectionSettings = CorrectionSettings()
    bdl: Bdl = Bdl()
    dual_weight: Share = 0.5
    checkpoint_seconds: Weight = 120
    checkpoint_steps: StepCount = 10_000

    @model_validator(mode="after")
    def _crop_suits_batch_norm(self) -> Self:
        if max(self.training.crop) < 64:
            raise ValueError("training.crop: batch norm needs one side of at least 64")
        return self

    @model_validator(mode="after")
    def _skipped_stages_are_not_needed(self) -> Self:
        steps = self.steps
        if steps.source == 0 and not self.segmenter.weights:
            raise ValueError("steps.source: 0 needs a trained model's folder as segmenter.weights")
        if steps.dpit == 0 and (self.recipe == "bdl" or (self.recipe == "dpl" and self.rounds)):
            raise ValueError(
                "steps.dpit: 0 ends DPL after its warm-up, so it needs 'recipe: dpl' and 'rounds: 0'"
            )
        if steps.pretrain == 0 and self.recipe == "bdl":
            raise ValueError("steps.pretrain: 'recipe: bdl' needs at least 1")
        return self

    @model_validator(mode="after")
    def _stretch_has_a_size(self) -> Self:
        if self.stretch and not self.size:
            raise ValueError("stretch: give the 'size' to stretch the images to")
        return self
