"""Makes the mixed and masked views of a target crop, which the consistency losses train on."""

import numpy as np

from dpl_core.data.sampling.colours import distort
from dpl_core.data.sampling.crops import Sample
from dpl_core.limits import IGNORE
from dpl_core.spec.settings import Consistency

BLOCKS = 8  # Along each side of a masked crop, unless `mask_block` gives their size.


def harder_views(
    random: np.random.Generator, source: Sample, target: Sample, settings: Consistency
) -> dict[str, Sample]:
    views: dict[str, Sample] = {}
    if settings.class_mix or settings.colour:
        pasted = half_of_the_classes(random, source["labels"]) & settings.class_mix
        mixed = np.where(pasted[..., None], source["images"], target["images"])
        views["mixed"] = {"images": distort(random, mixed, settings.colour), "pasted": pasted}
    if settings.mask:
        block, sides = settings.mask_block, target["images"].shape[:2]
        rows, columns = (
            np.arange(side) // block if block else np.arange(side) * BLOCKS // side for side in sides
        )
        hidden = (random.random((rows[-1] + 1, columns[-1] + 1)) < settings.mask)[np.ix_(rows, columns)]
        distorted = distort(random, target["images"], settings.colour)
        views["masked"] = {
            "images": np.where(hidden[..., None], np.float32(0.45), distorted),
            "hidden": hidden,
        }
    return views


def half_of_the_classes(random: np.random.Generator, labels: np.ndarray) -> np.ndarray:
    """Returns ClassMix's [H, W] mask, which covers a random half of the classes present."""
    present = np.flatnonzero(np.bincount(labels.ravel())[:IGNORE])
    chosen = np.zeros(IGNORE + 1, bool)
    chosen[random.permutation(present)[: (len(present) + 1) // 2]] = True
    return chosen[labels]
