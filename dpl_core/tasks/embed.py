"""Runs `Embed`: the mean backbone features of each predicted class in each image."""

from functools import cache

import numpy as np
import torch

from dpl_core.networks.kernels import autocast
from dpl_core.networks.neighbours import cell_means
from dpl_core.plan.stages import Embed
from dpl_core.store.stages import Summary
from dpl_core.tasks.context import StageContext
from dpl_core.tasks.inputs import predicting_network, read_tiles
from dpl_core.training.devices import training_precision

EMBEDDINGS_FILE = "embeddings.npz"  # `areas` [images, C] and `vectors` [images, C, WIDTH].
WIDTH = 128  # A random projection to this many values keeps the distances, and the file small.


@torch.inference_mode()
def embed_images(stage: Embed, context: StageContext) -> Summary:
    group, images, classes = context.group, stage.images, stage.model.architecture.classes
    precision = training_precision(group.device)
    network = predicting_network(context.store, stage.model, group.device, precision)

    areas, sums = torch.zeros(len(images), classes), torch.zeros(len(images), classes, WIDTH)
    shard = group.shard(len(images))
    for done, index in enumerate(shard, start=1):
        for tile in read_tiles(context.store, images, group.device, index):
            with autocast(group.device, precision):
                logits, maps = network(tile), network.encode(tile)
            shares = cell_means((logits == logits.amax(1, keepdim=True)).float(), maps)  # [cells, C]
            areas[index] += shares.sum(0).cpu()
            sums[index] += (maps[0].flatten(1).float() @ shares).T.cpu() @ _projection(maps.shape[1])
        context.report(done, len(shard))

    areas, sums = group.all_reduce(areas), group.all_reduce(sums)
    if group.is_main:
        vectors = sums / areas.clamp(min=1e-6)[..., None]
        np.savez(context.draft / EMBEDDINGS_FILE, areas=areas.numpy(), vectors=vectors.numpy())
    return {}


@cache
def _projection(channels: int) -> torch.Tensor:
    return torch.randn(channels, WIDTH, generator=torch.Generator().manual_seed(0))
