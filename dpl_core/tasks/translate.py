"""`Translate`: a set of images as the other domain would show them."""

import torch

from dpl_core.data.images import read_image, write_png
from dpl_core.data.pictures import examples, viewable, write_sheet
from dpl_core.networks.inference import translate
from dpl_core.networks.weights import frozen
from dpl_core.plan.stages import Translate
from dpl_core.store.stages import PICTURE, Summary
from dpl_core.tasks.workshop import Workshop, numbered, stored_generator


@torch.inference_mode()
def translate_images(stage: Translate, workshop: Workshop) -> Summary:
    """In float32, so that test images are translated exactly as the shipped model would do it."""
    team, images = workshop.team, stage.images
    generator = frozen(stored_generator(workshop.store, stage.translator, stage.direction), team.device)
    shard = team.shard(len(images))
    for done, index in enumerate(shard, start=1):
        write_png(
            numbered(workshop.draft, index), translate(generator, images.white_level, images.read(index))
        )
        workshop.progress.step(done, len(shard))

    team.wait_for_all()
    if team.leads:
        columns = (
            [viewable(images.read(index), images.white_level), read_image(numbered(workshop.draft, index))]
            for index in examples(len(images))
        )
        write_sheet(workshop.draft / PICTURE, columns)
    return {"images": len(images)}
