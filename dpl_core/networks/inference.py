"""Runs networks on images of any size, in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from dpl_core.data.formats.images import size_of, to_unit_range
from dpl_core.data.tiles import Box, tiles
from dpl_core.method.labels import fuse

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


def segment(
    segmenter: Callable[[Tensor], Tensor], device: torch.device, white_level: int | None, pixels: np.ndarray
) -> Tensor:
    return segmenter(as_batch(pixels, white_level, device))[0].float()


def translate(generator: nn.Module, white_level: int | None, pixels: np.ndarray) -> np.ndarray:
    """Translates an image tile by tile, and returns [H, W, 3] uint8."""
    translated, device = np.empty(pixels.shape, np.uint8), next(generator.parameters()).device
    for (rows, row_context), (columns, column_context) in tiles(size_of(pixels)):
        images = generator(as_batch(pixels[row_context, column_context], white_level, device))
        tile = (images[0].permute(1, 2, 0).clamp(0, 1) * 255).round().byte().cpu().numpy()
        translated[rows, columns] = tile[_within(rows, row_context), _within(columns, column_context)]
    return translated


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
