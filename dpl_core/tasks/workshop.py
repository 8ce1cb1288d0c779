"""What a task is given besides its stage, and how it reads the outputs of earlier stages."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from dpl_core.data.cache import DECODED
from dpl_core.data.images import read_image, resize_labels, to_unit_range
from dpl_core.data.sets import SourceLabels
from dpl_core.networks.building import build_generator, build_segmenter
from dpl_core.networks.features import FeatureCache
from dpl_core.networks.folding import with_folded_norms
from dpl_core.networks.inference import Opinion, segment
from dpl_core.networks.segmenter import Segmenter, TransformerSegmenter
from dpl_core.networks.weights import frozen, load_weights
from dpl_core.plan.stages import (
    Direction,
    Label,
    TrainSegmenter,
    TrainTranslator,
    Translate,
    View,
    Voter,
    originals,
)
from dpl_core.store.models import SEGMENTER_FILE
from dpl_core.store.stages import Store
from dpl_core.tasks.progress import StageProgress
from dpl_core.training.checkpoints import Checkpoints
from dpl_core.training.team import Team


@dataclass(frozen=True)
class Workshop:
    """Nothing in here may change a result: that is the stage's alone to say."""

    store: Store
    team: Team
    draft: Path  # Shared by the team, and published when the task returns.
    progress: StageProgress
    checkpoints: Checkpoints


def numbered(folder: Path, index: int) -> Path:
    return folder / f"{index:07}.png"


def read_view(store: Store, view: View, index: int) -> np.ndarray:
    """[H, W, 3] integers at the working size."""
    return (
        read_image(numbered(store.folder(view.key), index))
        if isinstance(view, Translate)
        else view.read(index)
    )


def training_image(store: Store, view: View, index: int) -> np.ndarray:
    """[H, W, 3] float32."""
    return to_unit_range(_once(read_view, store, view, index), originals(view).white_level)


def training_labels(store: Store, labels: SourceLabels | Label, index: int) -> np.ndarray:
    return _once(read_labels, store, labels, index)


def _once(
    read: Callable[..., np.ndarray], store: Store, files: View | SourceLabels | Label, index: int
) -> np.ndarray:
    if isinstance(files, Translate | Label):
        return DECODED.read(
            numbered(store.folder(files.key), index), None, partial(read, store, files, index)
        )
    file, images = files.files[index], files.images if isinstance(files, SourceLabels) else files
    reading = (file.digest, images.size_at(index))
    return DECODED.read(files.folder / file.name, reading, partial(read, store, files, index))


def read_labels(store: Store, labels: SourceLabels | Label, index: int) -> np.ndarray:
    """[H, W] class indexes at the working size."""
    if isinstance(labels, Label):
        return read_stored_labels(store.folder(labels.key), index)
    return resize_labels(labels.read(index), labels.images.size_at(index))


def read_stored_labels(folder: Path, index: int) -> np.ndarray:
    with Image.open(numbered(folder, index)) as file:
        return np.asarray(file)


def stored_segmenter(store: Store, stage: TrainSegmenter) -> Segmenter:
    return load_weights(build_segmenter(stage.architecture), store.folder(stage.key) / SEGMENTER_FILE)


def frozen_segmenter(store: Store, stage: TrainSegmenter, device: torch.device) -> Segmenter:
    return frozen(with_folded_norms(stored_segmenter(store, stage)), device)


def generator_file(direction: Direction) -> str:
    return f"{direction}.safetensors"


def stored_generator(store: Store, stage: TrainTranslator, direction: Direction) -> nn.Module:
    generator = build_generator(stage.settings.network, stage.settings.width)
    return load_weights(generator, store.folder(stage.key) / generator_file(direction))


def feature_cache(
    store: Store, stage: TrainSegmenter, segmenter: Segmenter, precision: torch.dtype
) -> FeatureCache | None:
    if stage.training.tuned or not isinstance(segmenter, TransformerSegmenter):
        return None
    return FeatureCache(store.features, segmenter, precision)


def load_voters(
    store: Store, voters: tuple[Voter, ...], device: torch.device, precision: torch.dtype = torch.float32
) -> Callable[[int], list[Opinion]]:
    """A function from an image's index to each voter's opinion of it."""

    def reader(voter: Voter) -> Callable[[np.ndarray], Tensor]:
        segmenter = frozen_segmenter(store, voter.model, device)
        network = feature_cache(store, voter.model, segmenter, precision) or segmenter
        return partial(segment, network, device, originals(voter.images).white_level)

    readers = list(map(reader, voters))
    return lambda index: [
        Opinion(read_view(store, voter.images, index), read, voter.weight)
        for voter, read in zip(voters, readers, strict=True)
    ]
