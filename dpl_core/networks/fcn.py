"""FCN-8s on a timm VGG."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dpl_core.networks.segmenter import Segmenter
from dpl_core.spec.architecture import Architecture


class Upsampler(nn.Module):
    """A transposed convolution that is bilinear for each class, and never trained."""

    weight: Tensor

    def __init__(self, classes: int, factor: int) -> None:
        super().__init__()
        self.factor = factor
        ramp = 1 - (torch.arange(2 * factor) - (factor - 0.5)).abs() / factor
        self.register_buffer("weight", torch.eye(classes)[..., None, None] * ramp.outer(ramp))

    def forward(self, scores: Tensor) -> Tensor:
        return F.conv_transpose2d(scores, self.weight, stride=self.factor)


class SkipHead(nn.Module):
    """The parts have the names of the FCN release."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.score_fr = nn.Conv2d(4096, classes, 1)
        self.score_pool4 = nn.Conv2d(512, classes, 1)
        self.score_pool3 = nn.Conv2d(256, classes, 1)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        self.upscore2, self.upscore_pool4, self.upscore8 = (
            Upsampler(classes, factor) for factor in (2, 2, 8)
        )

    def forward(self, pool3: Tensor, pool4: Tensor, fc7: Tensor) -> Tensor:
        scores = self.upscore2(self.score_fr(fc7))
        scores = self.upscore_pool4(scores + _cropped(self.score_pool4(0.01 * pool4), 5, scores))
        return self.upscore8(scores + _cropped(self.score_pool3(0.0001 * pool3), 9, scores))


class Fcn8s(Segmenter):
    def __init__(self, backbone: Any, architecture: Architecture) -> None:
        super().__init__(backbone)
        backbone.features[0].padding = (100, 100)  # So that the 7x7 layer fits an image of any size.
        for layer in backbone.features:
            if isinstance(layer, nn.MaxPool2d):
                layer.ceil_mode = True
        self.head = SkipHead(architecture.classes)

    def encode(self, images: Tensor) -> Tensor:
        """Leaves out the three cells on each side that show the first layer's padding."""
        return super().encode(images)[..., 3:-3, 3:-3]

    def forward(self, images: Tensor) -> Tensor:
        """Returns logits at the images' size."""
        maps, pooled = self.normalised(images), []
        for layer in self.backbone.features:
            maps = layer(maps)
            if isinstance(layer, nn.MaxPool2d):
                pooled.append(maps)
        for layer in (self.backbone.pre_logits.fc1, self.backbone.pre_logits.fc2):
            maps = F.dropout2d(layer(maps).relu(), 0.5, self.training)
        return _cropped(self.head(pooled[2], pooled[3], maps), 31, images)


def _cropped(maps: Tensor, offset: int, like: Tensor) -> Tensor:
    return maps[..., offset : offset + like.shape[2], offset : offset + like.shape[3]]
