"""`TrainSegmenter`: the source warm-up, the control, and each path's training on both domains."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch.optim import Adam

from dpl_core.data.rarity import RareClasses, class_weights
from dpl_core.data.sampling import Crops, Tokens
from dpl_core.data.sets import SourceLabels
from dpl_core.networks.discriminators import output_discriminator
from dpl_core.networks.features import FeatureCache
from dpl_core.networks.segmenter import Segmenter, set_training_mode, with_synchronised_norms
from dpl_core.networks.weights import SEGMENTER_FILE, new_segmenter, on_device, save_weights
from dpl_core.plan.stages import Label, TrainSegmenter, View, originals
from dpl_core.store.stages import Store, Summary
from dpl_core.tasks.workshop import Workshop, feature_cache, read_labels, read_unit_view, stored_segmenter
from dpl_core.training.batches import Batch, Batches
from dpl_core.training.devices import training_precision
from dpl_core.training.loop import Course, train
from dpl_core.training.optimizers import polynomial_decay, segmenter_optimizer
from dpl_core.training.segmenter_objective import SegmenterObjective, calibrate
from dpl_core.training.team import Team


def train_segmenter(stage: TrainSegmenter, workshop: Workshop) -> Summary:
    store, team, training = workshop.store, workshop.team, stage.training
    torch.manual_seed(stage.seed)
    segmenter = _starting_segmenter(stage, store, team)
    optimizers = [segmenter_optimizer(segmenter, training)]
    discriminator, adversarial_weight = None, stage.target.adversarial.weight if stage.target else 0
    if stage.target and adversarial_weight:
        settings = stage.target.adversarial
        discriminator = on_device(
            output_discriminator(stage.architecture.classes, settings.width), team.device
        )
        optimizers.append(Adam(discriminator.parameters(), settings.learning_rate, betas=(0.9, 0.99)))
    weights = class_weights(_class_pixels(stage), training.class_balance).astype(np.float32)
    consistency = stage.target.consistency if stage.target else None
    objective = SegmenterObjective(
        segmenter, discriminator, adversarial_weight, consistency, torch.tensor(weights, device=team.device)
    )

    features = feature_cache(store, stage, segmenter, training_precision(team.device))
    batches = segmenter_batches(stage, store, team, features)
    schedule = polynomial_decay(stage.steps * training.horizon, training.decay_power, training.warmup_steps)
    course = Course(objective, optimizers, schedule, batches, stage.steps, stage.seed)
    curve = train(course, team, store.checkpoint(stage), workshop.checkpoint_seconds, workshop.progress.step)
    if stage.calibration:
        calibrate(segmenter, _reporting(batches, stage.calibration, workshop))
    if team.leads:
        save_weights(segmenter, workshop.draft / SEGMENTER_FILE)
    return {"curve": curve}


def _reporting(batches: Batches, steps: int, workshop: Workshop) -> Iterator[Batch]:
    for done, batch in enumerate(batches.over(range(steps)), start=1):
        yield batch
        workshop.progress.step(done, steps)


def segmenter_batches(
    stage: TrainSegmenter, store: Store, team: Team, features: FeatureCache | None = None
) -> Batches:
    def crops(
        stream: int, view: View, labels: SourceLabels | Label | None, rare: RareClasses | None
    ) -> Crops:
        return Crops(
            count=len(originals(view)),
            read_image=partial(read_unit_view, store, view),
            read_labels=partial(read_labels, store, labels) if labels else None,
            crop=stage.training.crop,
            augmentation=stage.augmentation,
            seed=(stage.seed, stream),
            rare_classes=rare,
            tokens=Tokens(features.segmenter.patch, features.read) if features else None,
        )

    share, pixels = stage.training.rare_classes, _class_pixels(stage)
    rare = RareClasses(share, pixels) if share and pixels.any() else None
    streams = {"source": crops(0, stage.images, stage.labels, rare)}
    if stage.target:
        streams["target"] = crops(1, stage.target.images, stage.target.labels, None)
    return Batches(streams, stage.training.batch, team, stage.target.consistency if stage.target else None)


def _class_pixels(stage: TrainSegmenter) -> np.ndarray:
    """[images, C], in the source masks as the user gave them."""
    labels = stage.labels
    if isinstance(labels, Label):
        assert labels.correction
        labels = labels.correction.labels
    return labels.class_pixels()


def _starting_segmenter(stage: TrainSegmenter, store: Store, team: Team) -> Segmenter:
    if isinstance(stage.start, TrainSegmenter):
        segmenter = stored_segmenter(store, stage.start)
    else:
        segmenter = new_segmenter(stage.architecture, stage.start)
    if team.size > 1 and team.device.type == "cuda":  # torch has no SyncBatchNorm for CPUs.
        segmenter = with_synchronised_norms(segmenter)
    set_training_mode(segmenter, stage.training)
    return on_device(segmenter, team.device)
