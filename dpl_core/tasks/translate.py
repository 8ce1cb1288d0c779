"""Runs `Translate`: restyles a set of images as the other domain."""

import torch

from dpl_core.background import pipelined
from dpl_core.data.formats.images import read_image, write_png
from dpl_core.data.pictures import contact_sheet, examples, viewable
from dpl_core.networks.inference import batches_of, translate
from dpl_core.networks.weights import frozen
from dpl_core.plan.stages import Translate
from dpl_core.store.stages import PICTURE, Summary
from dpl_core.tasks.context import StageContext
from dpl_core.tasks.inputs import numbered, stored_generator


@torch.inference_mode()
def translate_images(stage: Translate, context: StageContext) -> Summary:
    """Runs in float32, so that test images are translated exactly as the shipped model would do it."""
    group, images = context.group, stage.images
    generator = frozen(stored_generator(context.store, stage.translator, stage.direction), group.device)
    shard = group.shard(len(images))
    read = zip(shard, pipelined(images.read, shard), strict=True)
    translated = (
        (numbered(context.draft, index), pixels)
        for batch in batches_of(read, lambda each: each[1], group.device)
        for (index, _), pixels in zip(
            batch, translate(generator, images.white_level, [each for _, each in batch]), strict=True
        )
    )
    for done, _ in enumerate(pipelined(lambda each: write_png(*each), translated), start=1):
        context.report(done, len(shard))

    group.barrier()
    if group.is_main:
        columns = (
            [viewable(images.read(index), images.white_level), read_image(numbered(context.draft, index))]
            for index in examples(len(images))
        )
        (context.draft / PICTURE).write_bytes(contact_sheet(columns))
    return {"images": len(images)}
