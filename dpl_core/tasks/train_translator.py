"""Runs `TrainTranslator`: the naive CycleGAN and, with the dual perceptual loss, DPIT."""

from functools import lru_cache, partial
from typing import get_args

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Adam

from dpl_core.data.formats.images import to_unit_range
from dpl_core.data.pictures import examples
from dpl_core.data.sampling.crops import Crops
from dpl_core.data.sets import Images
from dpl_core.method.losses import FAKE, REAL, least_squares_loss, perceptual_loss, reconstruction_loss
from dpl_core.networks.building import build_generator, build_image_discriminator
from dpl_core.networks.discriminators import held_fixed
from dpl_core.networks.segmenter import Segmenter
from dpl_core.networks.translator import LightingGenerator
from dpl_core.networks.weights import on_device, save_weights
from dpl_core.plan.stages import Direction, TrainTranslator
from dpl_core.spec.settings import Augmentation
from dpl_core.store.stages import Store, Summary
from dpl_core.tasks.context import StageContext
from dpl_core.tasks.inputs import frozen_segmenter, generator_file, stored_generator, training_image
from dpl_core.training.batches import Batch, Batches
from dpl_core.training.devices import training_precision
from dpl_core.training.distributed import ProcessGroup
from dpl_core.training.loop import Losses, TrainSpec, train
from dpl_core.training.optimizers import constant_then_linear
from dpl_core.training.pool import ImagePool

COLOUR_SAMPLE = 200
DOMAINS = ("source", "target")
DIRECTIONS: tuple[Direction, ...] = get_args(Direction)


class TranslatorObjective(nn.Module):
    """Eq. 5: CycleGAN's GAN and reconstruction losses in both directions, plus the dual perceptual loss.

    The dual perceptual loss is Eq. 4: an image and its translation must get the same logits, each from the
    frozen segmenter of the domain that it looks like.
    """

    def __init__(self, stage: TrainTranslator, store: Store, group: ProcessGroup) -> None:
        super().__init__()
        self.stage = stage
        network, width = stage.settings.network, stage.settings.width
        self.generators = nn.ModuleDict(_starting_generators(stage, store))
        self.discriminators = nn.ModuleDict(
            {domain: build_image_discriminator(network, width) for domain in DOMAINS}
        )
        self.pools = nn.ModuleDict({domain: ImagePool(stage.settings.pool, group) for domain in DOMAINS})
        # One generator serves all the parts of a step's batch.
        self.random_of_step = lru_cache(1)(
            lambda step: np.random.default_rng([stage.seed, len(DOMAINS), step])
        )
        # A plain dict keeps the frozen segmenters out of the checkpoints.
        self.segmenters: dict[str, Segmenter] = {}
        if perception := stage.perception:
            models = {"source": perception.source_model, "target": perception.target_model}
            self.segmenters = {home: frozen_segmenter(store, models[home], group.device) for home in DOMAINS}

    def forward(self, batch: Batch, step: int) -> Losses:
        random = self.random_of_step(step)
        one_way = self._direction(batch, "source", "target", random)
        other_way = self._direction(batch, "target", "source", random)
        return {name: loss + other_way[name] for name, loss in one_way.items()}

    def _direction(self, batch: Batch, home: str, away: str, random: np.random.Generator) -> Losses:
        """Returns the losses of translating images from their `home` domain to the `away` one, and back."""
        settings = self.stage.settings
        outward, homeward = self.generators[f"{home}_to_{away}"], self.generators[f"{away}_to_{home}"]
        discriminator = self.discriminators[away]
        originals = batch[f"{home}_images"]
        translated = outward(originals)
        reconstructed = homeward(translated)

        on_real = least_squares_loss(discriminator(_centred(batch[f"{away}_images"])), REAL)
        on_fake = least_squares_loss(discriminator(_centred(self.pools[away](translated, random))), FAKE)
        losses = {
            "gan": least_squares_loss(held_fixed(discriminator, _centred(translated)), REAL),
            "cycle": settings.cycle_weight * reconstruction_loss(reconstructed, originals),
            "discriminator": (on_real + on_fake) / 2,
        }
        if settings.identity_weight:
            identity = reconstruction_loss(homeward(originals), originals)
            losses["identity"] = settings.identity_weight * identity
        if perception := self.stage.perception:
            reference = self.segmenters[home].native_logits(originals)
            across = perceptual_loss(self.segmenters[away].native_logits(translated), reference)
            back = perceptual_loss(self.segmenters[home].native_logits(reconstructed), reference)
            losses["perceptual"] = perception.weight * across
            losses["perceptual_cycle"] = perception.reconstruction_weight * back
        return losses


def train_translator(stage: TrainTranslator, context: StageContext) -> Summary:
    spec = translator_spec(stage, context.store, context.group)
    curve = train(spec, context.group, context.checkpoints, context.report, context.fit)
    if context.group.is_main:
        for direction, generator in spec.objective.get_submodule("generators").named_children():
            save_weights(generator, context.draft / generator_file(direction))
    return {"curve": curve}


def translator_spec(stage: TrainTranslator, store: Store, group: ProcessGroup) -> TrainSpec:
    settings = stage.settings
    torch.manual_seed(stage.seed)
    objective = on_device(TranslatorObjective(stage, store, group), group.device)
    in_float32_on_a_cpu = group.device.type == "cpu" and training_precision(group.device) == torch.float32
    if settings.network == "cyclegan" and in_float32_on_a_cpu:
        # There, the channels-last layout slows the generators' backward pass by a third.
        objective.generators.to(memory_format=torch.contiguous_format)
    optimizer = Adam(objective.parameters(), settings.learning_rate, betas=(0.5, 0.999), fused=True)

    # Colours are what the translator has to learn, so they are left alone.
    augmentation = Augmentation(flip=settings.flip, zoom=1, colour=0)
    streams = {}
    for stream, (domain, images) in enumerate(zip(DOMAINS, (stage.source, stage.target), strict=True)):
        read = partial(training_image, store, images)
        streams[domain] = Crops(len(images), read, None, settings.crop, augmentation, (stage.seed, stream))
    batches = Batches(streams, settings.batch, group)
    schedule = constant_then_linear(stage.steps)
    fixed = list(objective.segmenters.values())
    return TrainSpec(objective, [optimizer], schedule, batches.over, stage.steps, stage.seed, fixed)


def _starting_generators(stage: TrainTranslator, store: Store) -> dict[str, nn.Module]:
    if stage.start:
        return {direction: stored_generator(store, stage.start, direction) for direction in DIRECTIONS}
    outward, homeward = (build_generator(stage.settings.network, stage.settings.width) for _ in DIRECTIONS)
    if isinstance(outward, LightingGenerator) and isinstance(homeward, LightingGenerator):
        source, target = _colour_statistics(stage.source), _colour_statistics(stage.target)
        outward.match_colours(source, target)
        homeward.match_colours(target, source)
    return {"source_to_target": outward, "target_to_source": homeward}


def _colour_statistics(images: Images) -> Tensor:
    """Returns [2, 3]: the mean and standard deviation of each colour, over a sample of the images."""
    moments = []
    for index in examples(len(images), COLOUR_SAMPLE):
        pixels = to_unit_range(images.read(index), images.white_level).reshape(-1, 3)
        moments.append([pixels.mean(0, np.float64), np.square(pixels).mean(0, np.float64)])
    mean, mean_square = np.mean(moments, axis=0)
    return torch.tensor(np.stack([mean, np.sqrt(np.maximum(mean_square - mean**2, 1e-6))]))


def _centred(images: Tensor) -> Tensor:
    return images * 2 - 1
