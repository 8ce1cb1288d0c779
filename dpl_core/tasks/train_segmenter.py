"""`TrainSegmenter`: the source warm-up, the control, Eq. 2 and each path's half of Eq. 8."""

from functools import partial

import torch
from torch import nn
from torch.optim import Adam

from dpl_core.data.sampling import Crops
from dpl_core.data.sets import SourceLabels
from dpl_core.method.losses import SOURCE, TARGET, domain_loss, segmentation_loss
from dpl_core.networks.discriminators import held_fixed, output_discriminator
from dpl_core.networks.segmenter import Segmenter, set_training_mode, upsample
from dpl_core.networks.weights import SEGMENTER_FILE, new_segmenter, on_device, save_weights
from dpl_core.plan.stages import Label, TrainSegmenter, View, originals
from dpl_core.store.stages import Store, Summary
from dpl_core.tasks.workshop import Workshop, read_labels, read_unit_view, stored_segmenter
from dpl_core.training.batches import Batch, Batches
from dpl_core.training.loop import Course, Losses, train
from dpl_core.training.optimizers import polynomial_decay, segmenter_optimizer
from dpl_core.training.team import Team


class SegmenterObjective(nn.Module):
    def __init__(
        self, segmenter: nn.Module, discriminator: nn.Module | None, adversarial_weight: float
    ) -> None:
        super().__init__()
        self.segmenter, self.discriminator = segmenter, discriminator
        self.adversarial_weight = adversarial_weight

    def forward(self, batch: Batch, step: int) -> Losses:
        # The domains go through apart, source first, so that each is normalised by its own statistics.
        source = self._logits(batch["source_images"])
        losses = {"source": segmentation_loss(source, batch["source_labels"])}
        if "target_images" not in batch:
            return losses
        target = self._logits(batch["target_images"])
        if "target_labels" in batch:
            losses["target"] = segmentation_loss(target, batch["target_labels"])
        if self.discriminator is not None:
            target = target.softmax(1)
            losses["adversarial"] = self.adversarial_weight * domain_loss(
                held_fixed(self.discriminator, target), SOURCE
            )
            on_source = domain_loss(self.discriminator(source.detach().softmax(1)), SOURCE)
            losses["discriminator"] = (
                on_source + domain_loss(self.discriminator(target.detach()), TARGET)
            ) / 2
        return losses

    def _logits(self, images: torch.Tensor) -> torch.Tensor:
        return upsample(self.segmenter(images).float(), images)


def train_segmenter(stage: TrainSegmenter, workshop: Workshop) -> Summary:
    store, team = workshop.store, workshop.team
    torch.manual_seed(stage.seed)
    segmenter = _starting_segmenter(stage, store, team)
    optimizers = [segmenter_optimizer(segmenter, stage.training)]
    objective = SegmenterObjective(segmenter, None, 0.0)
    if stage.target and (adversarial := stage.target.adversarial).weight:
        discriminator = on_device(
            output_discriminator(stage.architecture.classes, adversarial.width), team.device
        )
        objective = SegmenterObjective(segmenter, discriminator, adversarial.weight)
        optimizers.append(Adam(discriminator.parameters(), adversarial.learning_rate, betas=(0.9, 0.99)))

    schedule = polynomial_decay(stage.steps * stage.training.horizon)
    course = Course(
        objective, optimizers, schedule, segmenter_batches(stage, store, team), stage.steps, stage.seed
    )
    curve = train(course, team, store.checkpoint(stage), workshop.checkpoint_seconds, workshop.progress.step)
    if team.leads:
        save_weights(segmenter, workshop.draft / SEGMENTER_FILE)
    return {"curve": curve}


def segmenter_batches(stage: TrainSegmenter, store: Store, team: Team) -> Batches:
    def crops(stream: int, view: View, labels: SourceLabels | Label | None) -> Crops:
        return Crops(
            count=len(originals(view)),
            read_image=partial(read_unit_view, store, view),
            read_labels=partial(read_labels, store, labels) if labels else None,
            crop=stage.training.crop,
            augmentation=stage.augmentation,
            seed=(stage.seed, stream),
        )

    streams = {"source": crops(0, stage.images, stage.labels)}
    if stage.target:
        streams["target"] = crops(1, stage.target.images, stage.target.labels)
    return Batches(streams, stage.training.batch, team)


def _starting_segmenter(stage: TrainSegmenter, store: Store, team: Team) -> Segmenter:
    if isinstance(stage.start, TrainSegmenter):
        segmenter = stored_segmenter(store, stage.start)
    else:
        segmenter = new_segmenter(stage.architecture, stage.start)
    if team.size > 1 and team.device.type == "cuda":  # torch has no SyncBatchNorm for CPUs.
        segmenter = nn.SyncBatchNorm.convert_sync_batchnorm(segmenter)
    set_training_mode(segmenter, stage.training.batch_norm)
    return on_device(segmenter, team.device)
