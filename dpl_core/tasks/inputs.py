"""Reads a task's inputs: the user's data, and what earlier stages left in the store."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from dpl_core.data.formats.images import read_image, resize_labels, size_of, to_unit_range
from dpl_core.data.pictures import examples
from dpl_core.data.sampling.cache import decoded
from dpl_core.data.sets import Labels
from dpl_core.data.tiles import tiles
from dpl_core.networks.building import build_generator
from dpl_core.networks.features import FeatureCache
from dpl_core.networks.folding import with_folded_norms
from dpl_core.networks.inference import Prediction, Segment, as_batch, quick_segment
from dpl_core.networks.neighbours import refined, sample_bank
from dpl_core.networks.segmenter import Segmenter, TransformerSegmenter
from dpl_core.networks.weights import frozen, load_segmenter, load_weights
from dpl_core.plan.stages import (
    Direction,
    Label,
    Predictor,
    TrainSegmenter,
    TrainTranslator,
    Translate,
    View,
    originals,
)
from dpl_core.store.models import SEGMENTER_FILE
from dpl_core.store.stages import Store
from dpl_core.training.devices import training_precision

BANK_IMAGES = 60  # The neighbours of a feature cell are sought in this many images.


def numbered(folder: Path, index: int) -> Path:
    return folder / f"{index:07}.png"


def read_view(store: Store, view: View, index: int) -> np.ndarray:
    """Returns an image, translated or not, as [H, W, 3] integers at the working size."""
    if isinstance(view, Translate):
        return read_image(numbered(store.folder(view.key), index))
    return view.read(index)


def read_tiles(store: Store, view: View, device: torch.device, index: int) -> Iterator[Tensor]:
    """Yields an image, or each tile of a large one with its margins, as [1, 3, H, W] in [0, 1]."""
    pixels = read_view(store, view, index)
    for (_, rows), (_, columns) in tiles(size_of(pixels)):
        yield as_batch(pixels[rows, columns], originals(view).white_level, device)


def training_image(store: Store, view: View, index: int) -> np.ndarray:
    """Returns an image as [H, W, 3] float32 in [0, 1], through the cache of decoded files."""
    return to_unit_range(_cached(read_view, store, view, index), originals(view).white_level)


def training_labels(store: Store, labels: Labels | Label, index: int) -> np.ndarray:
    return _cached(read_labels, store, labels, index)


def _cached(
    read: Callable[..., np.ndarray], store: Store, files: View | Labels | Label, index: int
) -> np.ndarray:
    decode = partial(read, store, files, index)
    if isinstance(files, Translate | Label):
        return decoded(numbered(store.folder(files.key), index), None, decode)
    file, images = files.files[index], files.images if isinstance(files, Labels) else files
    return decoded(
        files.folder / file.name,
        (file.digest, images.size_at(index), images.white_level, images.window),
        decode,
    )


def read_labels(store: Store, labels: Labels | Label, index: int) -> np.ndarray:
    """Returns [H, W] class indexes at the working size."""
    if isinstance(labels, Label):
        return read_stored_labels(store.folder(labels.key), index)
    return resize_labels(labels.read(index), labels.images.size_at(index))


def read_stored_labels(folder: Path, index: int) -> np.ndarray:
    with Image.open(numbered(folder, index)) as file:
        return np.asarray(file)


def stored_segmenter(store: Store, stage: TrainSegmenter, file: str = SEGMENTER_FILE) -> Segmenter:
    return load_segmenter(stage.architecture, store.folder(stage.key) / file)


def frozen_segmenter(store: Store, stage: TrainSegmenter, device: torch.device) -> Segmenter:
    return frozen(with_folded_norms(stored_segmenter(store, stage)), device)


def generator_file(direction: str) -> str:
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


def predicting_network(
    store: Store, stage: TrainSegmenter, device: torch.device, precision: torch.dtype
) -> Segmenter | FeatureCache:
    """Returns a stage's model for inference, which reads cached features if its backbone is frozen."""
    segmenter = frozen_segmenter(store, stage, device)
    return feature_cache(store, stage, segmenter, precision) or segmenter


def load_predictors(
    store: Store, predictors: tuple[Predictor, ...], device: torch.device
) -> Callable[[int], list[Prediction]]:
    """Returns a function from an image's index to each predictor's `Prediction` for it."""
    precision = training_precision(device)
    load = cache(lambda model: predicting_network(store, model, device, precision))

    def reader(predictor: Predictor) -> Callable[[int], Segment]:
        network, images = load(predictor.model), originals(predictor.images)
        if predictor.neighbours:
            tiles_of = partial(read_tiles, store, predictor.images, device)
            bank = sample_bank(network, tiles_of, examples(len(images), BANK_IMAGES))
            revised = partial(refined, network, bank, predictor.neighbours)
            return lambda index: Segment(
                partial(revised, index), device, images.white_level, takes_batches=False
            )
        if isinstance(network, FeatureCache):
            return lambda _: Segment(network, device, images.white_level, takes_batches=False)
        segment = quick_segment(network, precision, images.white_level)
        return lambda _: segment

    readers = list(map(reader, predictors))
    return lambda index: [
        Prediction(read_view(store, predictor.images, index), read(index), predictor.weight)
        for predictor, read in zip(predictors, readers, strict=True)
    ]
