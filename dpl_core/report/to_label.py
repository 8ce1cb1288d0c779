"""Chooses the target images that are most worth labelling."""

import numpy as np

from dpl_core.data.sets import Images, Labels
from dpl_core.method.coverage import rank_by_coverage
from dpl_core.plan.compile import Plan
from dpl_core.store.stages import Store
from dpl_core.tasks.embed import EMBEDDINGS_FILE

MOST = 50


def images_to_label(plan: Plan, store: Store) -> list[str]:
    """Leaves out images that are labelled already, and those that `labelled_target` would refuse."""
    data, images = plan.data, plan.embedding.images
    labelled, barred = _among(images, data.labelled_target), _among(images, data.test, data.validation)
    with np.load(store.folder(plan.embedding.key) / EMBEDDINGS_FILE) as stored:
        ranked = rank_by_coverage(stored["areas"], stored["vectors"], labelled, barred, MOST)
    return [images.files[index].name for index in ranked]


def _among(images: Images, *sets: Labels | None) -> set[int]:
    """Returns the indexes of those images that are also in one of the sets."""
    digests = {digest for labels in sets if labels for digest in labels.images.digests}
    return {index for index, file in enumerate(images.files) if file.digest in digests}
