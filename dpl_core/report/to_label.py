"""Chooses the target images that are most worth labelling."""

import numpy as np

from dpl_core.method.coverage import rank_by_coverage
from dpl_core.plan.compile import Plan
from dpl_core.store.stages import Store
from dpl_core.tasks.embed import EMBEDDINGS_FILE

MOST = 50


def images_to_label(plan: Plan, store: Store) -> list[str]:
    """Leaves out images that are labelled already, and those that `labelled_target` would refuse."""
    images = plan.embedding.images
    labelled, barred = _also_in(plan, "labelled_target"), _also_in(plan, "test", "validation")
    with np.load(store.folder(plan.embedding.key) / EMBEDDINGS_FILE) as stored:
        ranked = rank_by_coverage(stored["areas"], stored["vectors"], labelled, barred, MOST)
    return [images.files[index].name for index in ranked]


def _also_in(plan: Plan, *roles: str) -> set[int]:
    """Returns the indexes of the embedded images that one of these roles has too."""
    digests = {digest for role in roles for digest in plan.data.in_target.get(role, ())}
    return {index for index, file in enumerate(plan.embedding.images.files) if file.digest in digests}
