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

from dpl_core.spec.paths import AbsolutePath, ModelPath


def _printable(text: str) -> str:
    if re.search(r"[\x00-\x1f\x7f-\x9f]", text):
        raise ValueError("a name cannot hold control characters")
    return text


Name = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200), AfterValidator(_printable)
]
AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
# No colon or slash: timm would read those as an address to fetch.
HubName = Annotated[str, Field(pattern=r"^\w[\w.-]*$", max_length=200)]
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
    backbone: HubName = "resnet18.tv_in1k"
    """A timm model: convolutional, or a plain ViT."""
    pretrained: bool = True
    """Download the backbone's weights, under their publisher's licence."""
    revision: HubName | None = None
    """The commit to download. The presets' backbones are pinned, except ResNet-101. Name one to tie stored
    stages to exact weights."""
    weights: ModelPath | None = None
    """Starting weights in place of the download: a file, a model folder or `job:ID`."""
    head: Annotated[Head, AnyCase] = "light"
    """The decoder: `light`, `deeplab_v2` on a ResNet, or `fcn8s` on a VGG."""
    head_width: Width = 64
    """Channels of the light head."""
    windows: bool = False
    """A transformer predicts in windows of `training.crop`, at half stride."""


class StudentSettings(Section):
    """The small model that learns from the adapted one. `plan/student.py` chooses what is left None."""

    backbone: HubName | None = None
    """Any timm model that `segmenter.backbone` takes."""
    weights: AbsolutePath | None = None
    """A local file of that backbone's weights, in place of the download."""
    size: tuple[Side, Side] | None = None
    """The student's `size`. Its time a frame follows the number of pixels."""
    steps: StepCount | None = None
    """The student's training steps."""
    tuned: Share | None = None
    """The share of the student's backbone that learns."""


class Steps(Section):
    source: SkippableSteps = 500
    """Steps of the source warm-up. 0 takes the model folder in `segmenter.weights` as it is."""
    calibration: Annotated[int, Field(ge=0, le=10_000)] = 0
    """Under `self_training`, target batches from which batch norm takes new statistics before the first
    pseudo labels."""
    translator: StepCount | None = 300
    """Steps of the naive translator."""
    pretrain: SkippableSteps = 300
    """Steps of the target path's adversarial pretraining; 0 skips it."""
    warmup: StepCount = 100
    """Steps of each warm-up round of the target path."""
    dpit: SkippableSteps | None = 150
    """Steps of the dual-path translator (DPIT). 0, with `rounds: 0`, ends the job before it."""
    translator_epochs: Annotated[int, Field(ge=1, le=10_000)] = 40
    """Passes over the larger domain, for a translator whose steps are `null`."""
    round: StepCount = 200
    """Steps of each path in each round."""
    labelled: StepCount = 150
    """Steps of each round on `labelled_target`, for up to 20 images. More images get more in proportion, up
    to `steps.source`."""


class Training(Section):
    batch: Batch = 4
    """Crops per step and domain, over all workers. A batch whose images and scores alone exceed a worker's
    memory is refused before training."""
    crop: tuple[Side, Side] = (192, 160)
    """The segmenter's crop size."""
    optimizer: Annotated[Literal["adamw", "adam", "sgd"], AnyCase] = "adamw"
    """`adamw`; `sgd`, with momentum 0.9; or `adam`, with betas of 0.9 and 0.99."""
    learning_rate: Rate = 3e-4
    """The backbone's learning rate. It decays polynomially in each stage."""
    head_multiplier: Rate = 10
    """Multiplies the decoder's learning rate."""
    bias_multiplier: Rate = 1
    """Multiplies the learning rate of norms and biases."""
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1
    """Each block of the backbone learns at this share of the next one's rate."""
    weight_decay: Weight = 0.01
    """Weight decay; `adamw` exempts norms and biases."""
    tuned: Share = 1
    """The share of the backbone that learns, counted from its end; 0 freezes it."""
    warmup_steps: Annotated[int, Field(ge=0)] = 0
    """The learning rate rises over this many steps of each stage."""
    decay_power: Weight = 0.9
    """The power of the learning rate's decay; 1 is linear."""
    horizon: StepCount | None = None
    """The step at which the learning rate would reach zero, for a stage that ends earlier."""
    drop_every: StepCount | None = None
    """Divide the learning rate by ten every so many steps, in place of the polynomial decay."""
    class_balance: Share = 0
    """Weights each class in the loss on true labels by `frequency ** -class_balance`."""
    rare_classes: Share = 0
    """The share of labelled crops that are placed on a rare class. It is lower if very few images have the
    class."""
    rare_temperature: Annotated[float, Field(ge=0.002, le=100)] = 0.01
    """A rare class is drawn in proportion to `exp(-frequency / rare_temperature)`."""
    batch_norm: Annotated[Literal["fixed_affine", "frozen", "trained"], AnyCase] = "fixed_affine"
    """The backbone's batch norm: `fixed_affine` (batch statistics, fixed scale and shift), `frozen`, or
    `trained`, which random weights need."""
    keep_statistics: bool = False
    """A stage that goes on from an earlier one's model keeps that model's batch-norm statistics, in the
    decoder too. Batch norm then uses them in training, as it does in prediction."""


class Augmentation(Section):
    flip: bool = True
    """Mirror left and right. Turn it off if classes tell the sides apart."""
    zoom: Annotated[float, Field(ge=1, le=4)] = 1.3
    """Scale by up to this factor, in or out."""
    colour: Share = 0.2
    """Jitter of brightness, contrast and saturation."""
    views: Annotated[int, Field(ge=0, le=1_000_000)] = 0
    """For a frozen ViT, the number of views of each kind."""


class Adversarial(Section):
    weight: Weight = 0.001
    """Weight of the output-space adversarial loss; 0 removes the discriminator."""
    width: Width = 16
    """The discriminator's base channels."""
    learning_rate: Rate = 2e-4
    """The discriminator's learning rate."""


class Consistency(Section):
    """Settings of later methods' consistency training on target images. All are off in plain DPL."""

    teacher: Annotated[float, Field(ge=0, lt=1)] = 0
    """The decay of an EMA teacher; 0 means none. The teacher labels the target crops in stages without stored
    pseudo labels."""
    confidence: Share = 0.968
    """The teacher's labels are weighted by their share of pixels that are at least this confident."""
    clean_teacher: bool = False
    """The teacher sees crops without colour jitter, averages in their mirror images, and labels no
    padding."""
    class_mix: bool = False
    """Paste half of a source crop's classes onto each target crop."""
    colour: Share = 0
    """Jitter and blur the target crops that the model learns from, but not those that the teacher sees."""
    mask: Annotated[float, Field(ge=0, lt=1)] = 0
    """Also learn from a copy of each target crop with this share hidden."""
    mask_block: Annotated[int, Field(ge=1, le=8192)] | None = None
    """The side of the hidden blocks in pixels; a transformer's patch size hides single tokens. Without it, a
    crop has 8x8 blocks."""


class TranslatorSettings(Section):
    network: Annotated[TranslatorNetwork, AnyCase] = "lighting"
    """`lighting`, or `cyclegan`: the nine-block generator and its PatchGAN."""
    width: Width = 16
    """The translator's base channels."""
    batch: Batch = 4
    """The translator's crops per step and domain."""
    crop: tuple[Side, Side] = (128, 128)
    """The translator's crop size."""
    learning_rate: Rate = 5e-4
    """The translator's learning rate."""
    cycle_weight: Weight = 10
    """Weight of the cycle loss. CycleGAN uses 10."""
    identity_weight: Weight = 5
    """Weight of the identity loss. CycleGAN uses 5."""
    flip: bool = True
    """Mirror the translator's crops."""
    pool: Annotated[int, Field(ge=0, le=1000)] = 50
    """Past translations kept for the discriminators."""


class Dpit(Section):
    perception: Annotated[Literal["dual", "single", "none"], AnyCase] = "dual"
    """`dual`: each path gives its domain's perceptual loss. `single`: the target path gives both (SPIT).
    `none`: a plain CycleGAN."""
    perceptual_weight: Weight = 0.1
    """Weight of the perceptual loss on translations."""
    reconstruction_weight: Weight = 10
    """Weight of the perceptual loss on round trips."""
    warm_start: bool = False
    """Start DPIT from the naive translator."""


class PseudoLabels(Section):
    rule: Annotated[Literal["quantile", "fixed"], AnyCase] = "quantile"
    """`quantile`: a confidence threshold per class. `fixed`: `pseudo_labels.cap` for all classes."""
    cap: Share = 0.9
    """A pixel at least this confident is always kept."""
    warmup_quantile: Share = 0.65
    """The largest share of a class that the warm-up may discard."""
    quantiles: Annotated[tuple[Share, ...], Field(min_length=1)] = (0.3, 0.25)
    """The largest share of a class that each round may discard. The last value repeats."""
    neighbours: Annotated[int, Field(ge=0, le=1000)] = 0
    """Where one model makes the labels, this many similar feature cells of other images must agree."""
    fill_gaps: Annotated[int, Field(ge=0, le=100)] = 0
    """In the rounds, strips of unconfident pixels up to twice this wide keep their predicted class, so that
    edges stay in place."""
    fusion: Annotated[Literal[Fusion, "single"], AnyCase] = "weighted"
    """`weighted`: the paths' average. `max`: the surer path. `joint`: where both agree. `single`: each labels
    for itself."""
    target_weight: Share = 0.5
    """The target path's share in `weighted` fusion."""


class CorrectionSettings(Section):
    margin: Share | None = 0.3
    """A prediction replaces a source label if its probability is higher by this much. `null` corrects
    nothing."""
    gate: bool = True
    """A correction must also pass its class's confidence threshold."""
    gate_images: Annotated[int, Field(ge=1)] = 200
    """Images used to estimate the correction's thresholds."""
    fill_ignored: bool = False
    """Also give ignored pixels a confident prediction."""


class Bdl(Section):
    iterations: Annotated[int, Field(ge=1, le=10)] = 2
    """The number of BDL iterations."""
    translate: bool = True
    """`false` trains on the source images as they are."""
    probe: bool = False
    """End the last iteration with one model, trained on its translations alone."""


class Method(Section):
    seed: Seed = 0
    """The random seed."""
    recipe: Annotated[Literal["dpl", "bdl", "self_training"], AnyCase] = "dpl"
    """`dpl`: two paths. `bdl`: one path. `self_training`: one path, and no translator."""
    rounds: Annotated[int, Field(ge=0, le=50)] = 2
    """Rounds of pseudo labels and training."""
    warmup_rounds: Annotated[int, Field(ge=0, le=50)] = 2
    """Rounds of label correction in the target path's warm-up."""
    sharing: Annotated[Literal["none", "backbone", "all"], AnyCase] = "none"
    """What the two paths share in the rounds: `none`, their `backbone`, or `all` their weights."""
    restart_multiplier: Rate = 1
    """Multiplies the learning rate of each stage that goes on from an earlier one's model."""
    labelled_multiplier: Rate | None = None
    """If set, multiplies the learning rate of each training on `labelled_target`, in place of
    `restart_multiplier`."""
    one_schedule: bool = False
    """Under `self_training`, the rounds are parts of one learning-rate schedule."""
    control: bool = True
    """With `test`, also train `source_only_long`, the source-only control."""
    guard: bool = False
    """Deliver an earlier round if a later one collapses."""
    budget_minutes: Annotated[float, Field(gt=0, le=1_000_000)] | None = None
    """The time that `auto` plans for."""
    max_images: Annotated[int, Field(ge=1)] | None = None
    """Train on a random subset of each domain, of at most this many images."""
    size: tuple[Side, Side] | None = (256, 192)
    """Every image is scaled to this many pixels, keeping its proportions. `null` keeps each image's own size,
    as aerial or microscope images may need."""
    source_size: tuple[Side, Side] | None = None
    """The `size` of the source images."""
    stretch: bool = False
    """Scale to exactly the width and height of `size`."""
    segmenter: SegmenterSettings = SegmenterSettings()
    """The network that is delivered."""
    steps: Steps = Steps()
    """The length of each kind of stage."""
    training: Training = Training()
    """How segmenters are trained."""
    augmentation: Augmentation = Augmentation()
    """Random changes of the training crops."""
    adversarial: Adversarial = Adversarial()
    """The discriminator that aligns the two domains' predictions."""
    consistency: Consistency = Consistency()
    """Consistency training on the target images."""
    translator: TranslatorSettings = TranslatorSettings()
    """The networks that restyle images."""
    dpit: Dpit = Dpit()
    """The perceptual losses of the dual-path translator."""
    pseudo_labels: PseudoLabels = PseudoLabels()
    """Which predictions become labels."""
    correction: CorrectionSettings = CorrectionSettings()
    """Label correction in the target path's warm-up."""
    bdl: Bdl = Bdl()
    """The settings of `recipe: bdl`."""
    dual_weight: Share = 0.5
    """The target path's share in `dual` and `--dual`."""
    checkpoint_seconds: Weight = 120
    """The most seconds between checkpoints."""
    checkpoint_steps: StepCount = 10_000
    """The most steps between checkpoints."""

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
