"""Builds the streams of crops that a `TrainSegmenter` stage learns from."""

from dataclasses import replace
from functools import partial

import numpy as np

from dpl_core.data.formats.images import resize_labels
from dpl_core.data.sampling.crops import Crops, Tokens
from dpl_core.data.sampling.rarity import RareClasses
from dpl_core.data.sampling.views import Alternating, with_labelled_views, with_target_views
from dpl_core.data.sets import Images, Labels
from dpl_core.networks.features import FeatureCache
from dpl_core.plan.stages import Label, TrainSegmenter, View, originals
from dpl_core.store.stages import Store
from dpl_core.tasks.inputs import training_image, training_labels
from dpl_core.training.batches import Batches
from dpl_core.training.distributed import ProcessGroup


def segmenter_batches(
    stage: TrainSegmenter, store: Store, group: ProcessGroup, features: FeatureCache | None = None
) -> Batches:
    def crops(stream: int, view: View, labels: Labels | Label | None, rare: RareClasses | None) -> Crops:
        return Crops(
            count=len(originals(view)),
            read_image=partial(training_image, store, view),
            read_labels=partial(_labels_to_fit, store, labels, originals(view)) if labels else None,
            crop=stage.training.crop,
            augmentation=stage.augmentation,
            seed=(stage.seed, stream),
            rare_classes=rare,
            tokens=Tokens(features.segmenter.patch, features.read) if features else None,
        )

    def labelled_crops(stream: int, view: View, labels: Labels | Label) -> Crops:
        share, pixels = stage.training.rare_classes, true_labels(labels).class_pixels()
        rare = RareClasses(share, pixels, stage.training.rare_temperature)
        return crops(stream, view, labels, rare if share and pixels.any() else None)

    streams = {"source": labelled_crops(0, stage.images, stage.labels)}
    if stage.target:
        streams["target"] = crops(1, stage.target.images, stage.target.labels, None)
    if stage.supervision:
        streams["labelled"] = labelled_crops(2, stage.supervision.images, stage.supervision.labels)
    views = _with_views(streams) if features and stage.augmentation.views else {}
    if (target := stage.target) and target.consistency.clean_teacher and not target.labels:
        streams["target"] = _for_a_clean_teacher(streams["target"], originals(target.images))
    consistency = stage.target.consistency if stage.target else None
    return Batches({**streams, **views}, stage.training.batch, group, consistency)


def true_labels(labels: Labels | Label) -> Labels:
    """Returns the user's own labels, from before any label correction."""
    if isinstance(labels, Label):
        assert labels.correction
        return labels.correction.labels
    return labels


def _labels_to_fit(store: Store, labels: Labels | Label, images: Images, index: int) -> np.ndarray:
    """A student's images are smaller than those that its teacher labelled."""
    return resize_labels(training_labels(store, labels, index), images.size_at(index))


def _for_a_clean_teacher(crops: Crops, images: Images) -> Crops:
    """Leaves the colours alone, and gives blank labels, in which the padding beyond an edge is ignored."""
    return replace(
        crops,
        augmentation=crops.augmentation.model_copy(update={"colour": 0}),
        read_labels=lambda index: np.zeros(images.size_at(index)[::-1], np.uint8),
    )


def _with_views(streams: dict[str, Crops]) -> dict[str, Alternating]:
    """Target images without stored pseudo labels get no views: a teacher or calibration needs them plain."""
    source, target = streams["source"], streams.get("target")
    if target and target.read_labels:
        views = {"source": with_labelled_views(source, target), "target": with_target_views(target, source)}
    else:
        views = {"source": with_labelled_views(source)}
    if "labelled" in streams:
        views["labelled"] = with_labelled_views(streams["labelled"])
    return views
