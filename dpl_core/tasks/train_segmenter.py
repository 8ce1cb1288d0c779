"""Runs `TrainSegmenter`: the source warm-up, the control, and each path's training on both domains."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor
from torch.optim import Adam

from dpl_core.data.sampling.rarity import class_weights
from dpl_core.data.sets import Labels
from dpl_core.networks.discriminators import output_discriminator
from dpl_core.networks.segmenter import Segmenter, set_training_mode, with_synchronised_norms
from dpl_core.networks.weights import new_segmenter, on_device, save_weights
from dpl_core.plan.stages import Label, SharedBranchWeights, TrainSegmenter
from dpl_core.store.models import SEGMENTER_FILE
from dpl_core.store.stages import Store, Summary
from dpl_core.tasks.context import StageContext
from dpl_core.tasks.cross_validate import keeps_source
from dpl_core.tasks.inputs import feature_cache, stored_segmenter
from dpl_core.tasks.streams import segmenter_batches, true_labels
from dpl_core.training.batches import Batch, Batches
from dpl_core.training.devices import training_precision
from dpl_core.training.distributed import ProcessGroup
from dpl_core.training.loop import TrainSpec, train
from dpl_core.training.memory import require_room
from dpl_core.training.optimizers import segmenter_optimizer, segmenter_schedule
from dpl_core.training.segmenter_objective import LabelledTarget, SegmenterObjective, calibrate
from dpl_core.training.shared_branch import PairedObjective, paired_batches

STEADY_BATCH = 4  # A worker with this many crops needs no other's for batch norm's statistics.
SHARED_BRANCH_FILE = "partner.safetensors"


def train_segmenter(stage: TrainSegmenter, context: StageContext) -> Summary:
    group = context.group
    if (choice := stage.supervision and stage.supervision.choice) and not keeps_source(context.store, choice):
        stage = stage.without_source()
    spec, segmenters, batches = segmenter_spec(stage, context.store, group)
    curve = train(spec, group, context.checkpoints, context.report, context.fit)
    if stage.calibration:
        calibrate(segmenters[0], _with_progress(batches, stage.calibration, context))
    if group.is_main:
        save_weights(segmenters[0], context.draft / SEGMENTER_FILE)
        if segmenters[-1] is not segmenters[0]:
            save_weights(segmenters[-1], context.draft / SHARED_BRANCH_FILE)
    return {"curve": curve}


def segmenter_spec(
    stage: TrainSegmenter, store: Store, group: ProcessGroup
) -> tuple[TrainSpec, list[Segmenter], Batches]:
    """Returns what to train, each path's segmenter, and the first path's batches."""
    require_room([stage], group)
    torch.manual_seed(stage.seed)
    paths, segmenters = stage.paths(), _segmenters(stage, store, group)
    objectives = [
        _objective(path, segmenter, group) for path, segmenter in zip(paths, segmenters, strict=True)
    ]
    optimizers = [segmenter_optimizer(segmenters, stage.training)]
    for path, each in zip(paths, objectives, strict=True):
        if path.target and each.discriminator is not None:
            rate = path.target.adversarial.learning_rate
            optimizers.append(Adam(each.discriminator.parameters(), rate, betas=(0.9, 0.99), fused=True))

    features = feature_cache(store, stage, segmenters[0], training_precision(group.device))
    streams = [segmenter_batches(path, store, group, features) for path in paths]
    objective = PairedObjective(*objectives) if stage.shared_branch else objectives[0]
    batches = partial(paired_batches, streams[0], streams[-1]) if stage.shared_branch else streams[0].over
    schedule = segmenter_schedule(stage.training, stage.steps, stage.steps_before)
    spec = TrainSpec(objective, optimizers, schedule, batches, stage.steps, stage.seed)
    return spec, segmenters, streams[0]


def _objective(stage: TrainSegmenter, segmenter: Segmenter, group: ProcessGroup) -> SegmenterObjective:
    def weights(labels: Labels | Label) -> Tensor:
        balanced = class_weights(true_labels(labels).class_pixels(), stage.training.class_balance)
        return torch.tensor(balanced, dtype=torch.float32, device=group.device)

    discriminator = None
    if stage.target and stage.target.adversarial.weight:
        width = stage.target.adversarial.width
        discriminator = on_device(output_discriminator(stage.architecture.classes, width), group.device)
    labelled = None
    if supervision := stage.supervision:
        labelled = LabelledTarget(weights(supervision.labels), supervision.source_weight)
    return SegmenterObjective(
        segmenter, stage.target, discriminator, weights(stage.labels), labelled, stage.augmentation.flip
    )


def _with_progress(batches: Batches, steps: int, context: StageContext) -> Iterator[Batch]:
    for done, batch in enumerate(batches.over(range(steps)), start=1):
        yield batch
        context.report(done, steps)


def _segmenters(stage: TrainSegmenter, store: Store, group: ProcessGroup) -> list[Segmenter]:
    """Returns each path's segmenter. The weights that they share start as those of the first path."""
    first = _starting_segmenter(stage, store, group)
    if not stage.shared_branch:
        return [first]
    if stage.shared_branch.shares == "all":
        return [first, first]
    second = _starting_segmenter(stage.paths()[1], store, group)
    second.backbone = first.backbone
    return [first, second]


def _starting_segmenter(stage: TrainSegmenter, store: Store, group: ProcessGroup) -> Segmenter:
    if isinstance(stage.start, TrainSegmenter):
        segmenter = stored_segmenter(store, stage.start)
    elif isinstance(stage.start, SharedBranchWeights):
        segmenter = stored_segmenter(store, stage.start.stage, SHARED_BRANCH_FILE)
    else:
        segmenter = new_segmenter(stage.architecture, stage.start)
    is_thin = group.world_size > 1 and stage.training.batch // group.world_size < STEADY_BATCH
    if is_thin and group.device.type == "cuda":  # torch has no SyncBatchNorm for CPUs.
        segmenter = with_synchronised_norms(segmenter)
    set_training_mode(segmenter, stage.training)
    return on_device(segmenter, group.device)
