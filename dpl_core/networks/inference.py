"""Runs networks on images of any size, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, islice

import numpy as np
import torch
from torch import Tensor, nn

from dpl_core.data.formats.images import size_of, to_unit_range
from dpl_core.data.tiles import WHOLE_PIXELS, Box, tiles
from dpl_core.method.labels import fuse
from dpl_core.networks.kernels import quick_encoder
from dpl_core.networks.segmenter import Segmenter, TransformerSegmenter

BATCH_PIXELS = 2 * WHOLE_PIXELS  # Read by a GPU at once.
BLOCK_VALUES = 2**23  # Upsampled probabilities held at once.


@dataclass(frozen=True)
class Prediction:
    """One path's prediction for an image, which is computed tile by tile when it is needed."""

    pixels: np.ndarray  # [H, W, 3] at the working size.
    logits: Callable[[np.ndarray], Tensor]  # Maps a tile of those pixels to [C, h, w] logits.
    weight: float = 1.0


def as_batch(pixels: np.ndarray, white_level: int | None, device: torch.device) -> Tensor:
    """Converts [H, W, 3] integers to [1, 3, H, W] floats in [0, 1]."""
    images = torch.from_numpy(to_unit_range(pixels, white_level))[None].permute(0, 3, 1, 2)
    return images.to(device)


@dataclass(frozen=True)
class Segment:
    """Maps [H, W, 3] integers to a network's [C, h, w] logits."""

    network: Callable[[Tensor], Tensor]
    device: torch.device
    white_level: int | None
    takes_batches: bool = True

    def __call__(self, pixels: np.ndarray) -> Tensor:
        return self.batch([pixels])[0]

    def batch(self, images: Sequence[np.ndarray]) -> Tensor:
        return self.network(_stacked(images, self.white_level, self.device)).float()


def quick_segment(segmenter: Segmenter, precision: torch.dtype, white_level: int | None) -> Segment:
    """Runs a frozen transformer's blocks in `precision`, and everything else in the caller's."""
    device = segmenter.mean.device
    if not isinstance(segmenter, TransformerSegmenter):
        return Segment(segmenter, device, white_level)
    encode = quick_encoder(segmenter, precision)
    return Segment(lambda images: segmenter(images, encode(images).float()), device, white_level)


def batches_of[Item](
    items: Iterable[Item], pixels: Callable[[Item], np.ndarray], device: torch.device
) -> Iterator[list[Item]]:
    """Groups neighbouring items whose images have one shape. On a CPU, each is taken alone."""
    for (height, width), alike in groupby(items, lambda item: pixels(item).shape[:2]):
        fits = device.type != "cpu" and height * width <= WHOLE_PIXELS
        while batch := list(islice(alike, BATCH_PIXELS // (height * width) if fits else 1)):
            yield batch


def predicted_in_batches[Item](
    items: Iterable[tuple[Item, list[Prediction]]], device: torch.device
) -> Iterator[tuple[Item, list[Prediction]]]:
    """Passes on each item with its predictions, whose logits it computes for several images at once."""
    for batch in batches_of(items, lambda item: item[1][0].pixels if item[1] else np.empty((1, 1)), device):
        paths = [_computed(same_path) for same_path in zip(*(each for _, each in batch), strict=True)]
        yield from ((item, [path[place] for path in paths]) for place, (item, _) in enumerate(batch))


def _computed(predictions: Sequence[Prediction]) -> Sequence[Prediction]:
    segment = predictions[0].logits
    if len(predictions) == 1 or not (isinstance(segment, Segment) and segment.takes_batches):
        return predictions
    logits = segment.batch([each.pixels for each in predictions])
    return [
        replace(each, logits=partial(_constant, maps)) for each, maps in zip(predictions, logits, strict=True)
    ]


def _constant(logits: Tensor, _: np.ndarray) -> Tensor:
    return logits


def translate(generator: nn.Module, white_level: int | None, images: Sequence[np.ndarray]) -> np.ndarray:
    """Translates images of one size tile by tile, and returns [N, H, W, 3] uint8."""
    translated, device = (
        np.empty((len(images), *images[0].shape), np.uint8),
        next(generator.parameters()).device,
    )
    for (rows, row_context), (columns, column_context) in tiles(size_of(images[0])):
        outputs = generator(
            _stacked([each[row_context, column_context] for each in images], white_level, device)
        )
        tile = (outputs.permute(0, 2, 3, 1).clamp(0, 1) * 255).round().byte().cpu().numpy()
        translated[:, rows, columns] = tile[:, _within(rows, row_context), _within(columns, column_context)]
    return translated


def _stacked(images: Sequence[np.ndarray], white_level: int | None, device: torch.device) -> Tensor:
    return torch.cat([as_batch(each, white_level, device) for each in images])


def probability_blocks(
    predictions: Sequence[Prediction], size: tuple[int, int]
) -> Iterator[tuple[Box, list[Tensor]]]:
    """Covers an output of `size` with boxes, and gives each prediction's [h, w, C] probabilities there.

    Logits are upsampled, as in training. They say where in a cell an edge lies; probabilities do not.
    """
    width, height = size_of(predictions[0].pixels)
    for (rows, row_context), (columns, column_context) in tiles((width, height)):
        coarse = [
            prediction.logits(prediction.pixels[row_context, column_context]) for prediction in predictions
        ]
        classes, coarse_height, coarse_width = coarse[0].shape
        top, ys = _sample_points(rows, row_context, size[1] / height, coarse_height)
        left, xs = _sample_points(columns, column_context, size[0] / width, coarse_width)
        if not len(xs):
            continue
        wide = [_interpolate(maps.permute(1, 2, 0), xs, dim=1) for maps in coarse]
        strip = max(1, BLOCK_VALUES // (classes * len(xs)))
        for start in range(0, len(ys), strip):
            part = ys[start : start + strip]
            box = slice(top + start, top + start + len(part)), slice(left, left + len(xs))
            yield box, [_interpolate(maps, part, dim=0).softmax(-1) for maps in wide]


def classify(predictions: Sequence[Prediction], size: tuple[int, int]) -> np.ndarray:
    """Returns [H, W] uint8: the most probable class of each pixel of an output of `size`."""
    labels = np.empty(size[::-1], np.uint8)
    for box, probabilities in probability_blocks(predictions, size):
        fused = fuse(probabilities, [prediction.weight for prediction in predictions])
        labels[box] = fused.max(-1).indices.byte().cpu().numpy()
    return labels


def _within(span: slice, context: slice) -> slice:
    return slice(span.start - context.start, span.stop - context.start)


def _sample_points(span: slice, context: slice, scale: float, cells: int) -> tuple[int, Tensor]:
    """Returns a span's first output pixel, and where its pixels' centres lie among the coarse cells."""
    first, last = round(span.start * scale), round(span.stop * scale)
    centres = (torch.arange(first, last, dtype=torch.float64) + 0.5) / scale - context.start
    return first, (centres * cells / (context.stop - context.start) - 0.5).clamp(0, cells - 1).float()


def _interpolate(maps: Tensor, points: Tensor, dim: int) -> Tensor:
    """Interpolates linearly along one side of [h, w, C]."""
    points = points.to(maps.device)
    before = points.long()
    after = (before + 1).clamp(max=maps.shape[dim] - 1)
    share = (points - before).view(-1, *[1] * (2 - dim))
    return maps.index_select(dim, before).lerp_(maps.index_select(dim, after), share)
