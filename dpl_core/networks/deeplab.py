"""DeepLab-V2 on a timm ResNet."""

from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dpl_core.networks.segmenter import Segmenter
from dpl_core.spec.architecture import Architecture

RATES = (6, 12, 18, 24)


class AtrousHead(nn.Module):
    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        branches = [nn.Conv2d(channels, classes, 3, padding=rate, dilation=rate) for rate in RATES]
        for branch in branches:
            nn.init.normal_(branch.weight, std=0.01)
        self.branches = nn.ModuleList(branches)

    def forward(self, features: Tensor) -> Tensor:
        """Computes the four branches' sum as one 1x1 convolution whose outputs are shifted and added.

        With so few output channels, the dilated convolutions themselves take three times as long.
        """
        height, width = features.shape[2:]
        weights = torch.stack([branch.get_parameter("weight") for branch in self.branches])  # [4, C, D, 3, 3]
        taps = F.conv2d(features, weights.permute(0, 3, 4, 1, 2).flatten(0, 3)[..., None, None])
        total = torch.stack([branch.get_parameter("bias") for branch in self.branches]).sum(0)[:, None, None]
        places = product(RATES, range(3), range(3))
        for (rate, row, column), tap in zip(places, taps.split(weights.shape[1], dim=1), strict=True):
            top, left = row * rate, column * rate
            total = total + F.pad(tap, [rate] * 4)[..., top : top + height, left : left + width]
        return total


class DeepLab(Segmenter):
    def __init__(self, backbone: Any, architecture: Architecture) -> None:
        super().__init__(backbone)
        backbone.maxpool.ceil_mode = True
        # timm gives each stage's first block the dilation of the stage before.
        for stage, rate in ((backbone.layer3, 2), (backbone.layer4, 4)):
            for layer in stage.modules():
                if isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3):
                    layer.dilation = layer.padding = (rate, rate)
        if architecture.early_stride:
            block = backbone.layer2[0]
            block.conv1.stride, block.conv2.stride = (2, 2), (1, 1)
        self.head = AtrousHead(backbone.num_features, architecture.classes)

    def native_logits(self, images: Tensor) -> Tensor:
        return self.head(self.encode(images))

    def forward(self, images: Tensor) -> Tensor:
        """Returns full-size logits. As published, prediction upsamples probabilities, and training logits."""
        logits = self.native_logits(images).float().contiguous()  # Softmax would copy them at full size.
        if self.training:
            return _corner_to_corner(logits, images)
        return _corner_to_corner(logits.softmax(1), images).clamp(min=1e-30).log()


def _corner_to_corner(maps: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(maps, size=like.shape[-2:], mode="bilinear", align_corners=True)
