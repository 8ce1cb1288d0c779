"""A second opinion on an image: what the model predicts for similar features in the other images.

The decoder can be misled by colour, where the backbone's features are not. So the two make different errors.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from dpl_core.networks.features import FeatureCache
from dpl_core.networks.heads import upsample
from dpl_core.networks.segmenter import Segmenter

BANK_CELLS = 4000
CHANNELS = 768  # Only the last are compared, which come from the deepest layer.
SMOOTHING = 0.02  # Added to probabilities before they are divided.


@dataclass(frozen=True)
class Bank:
    """A random sample of the feature cells of a set of images."""

    features: Tensor  # [cells, D], of unit length
    probabilities: Tensor  # [cells, C]
    images: Tensor  # [cells]: the index of each cell's image


def sample_bank(
    network: Segmenter | FeatureCache, read: Callable[[int], Iterable[Tensor]], indexes: list[int]
) -> Bank:
    """Samples the images at `indexes`. `read` gives the tiles of one, each as [1, 3, H, W]."""
    parts, generator = [], torch.Generator().manual_seed(0)
    for index in indexes:
        tiles = [_cells(network(tile), network.encode(tile)) for tile in read(index)]
        features, probabilities = map(torch.cat, zip(*tiles, strict=True))
        drawn = torch.randperm(len(features), generator=generator)[: BANK_CELLS // len(indexes)]
        parts.append(
            (features[drawn], probabilities[drawn], torch.full_like(drawn, index).to(features.device))
        )
    return Bank(*map(torch.cat, zip(*parts, strict=True)))


def refined(network: Segmenter | FeatureCache, bank: Bank, count: int, index: int, images: Tensor) -> Tensor:
    """Returns logits for a tile of image `index`, moved towards the votes of each cell's `count` neighbours.

    They move by the ratio of those votes to the cell's own, which leaves the edges within a cell in place.
    """
    logits, maps, others = network(images).float(), network.encode(images), bank.images != index
    if others.sum() < count:
        return logits
    features, own = _cells(logits, maps)
    nearest = (features @ bank.features.T).float().masked_fill(~others, -2).topk(count).indices
    ratio = (bank.probabilities[nearest].mean(1) + SMOOTHING) / (own + SMOOTHING)
    return logits + upsample(ratio.T.reshape(1, -1, *maps.shape[2:]), logits).log()


def _cells(logits: Tensor, maps: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each feature cell's unit vector, [cells, D], and its mean probabilities, [cells, C]."""
    return F.normalize(maps[0, -CHANNELS:].flatten(1).T.float()), cell_means(logits.float().softmax(1), maps)


def cell_means(values: Tensor, maps: Tensor) -> Tensor:
    """Averages [1, C, H, W] over each cell of the feature maps, and returns [cells, C]."""
    means = F.interpolate(values.cpu(), maps.shape[2:], mode="area")  # MPS cannot pool by uneven factors.
    return means[0].flatten(1).T.to(values.device)
