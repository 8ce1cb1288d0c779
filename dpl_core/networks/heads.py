"""Decoders from a backbone's features to logits at a quarter of the image's size."""

import torch.nn.functional as F
from torch import Tensor, nn

OUTPUT_STRIDE = 4


class PyramidHead(nn.Module):
    """A feature-pyramid decoder for a convolutional backbone, which gives features at several scales."""

    def __init__(self, channels: list[int], width: int, classes: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(_convolution(count, width, kernel=1) for count in channels)
        self.blend = _convolution(width, width, kernel=3)
        self.classifier = nn.Conv2d(width, classes, 1)

    def forward(self, levels: list[Tensor]) -> Tensor:
        *finer, merged = (lateral(level) for lateral, level in zip(self.laterals, levels, strict=True))
        for level in reversed(finer):
            merged = level + upsample(merged, level)
        return self.classifier(self.blend(merged))


class DetailHead(nn.Module):
    """A decoder for a transformer, whose patches are wider than a pole or a vessel.

    Each token is unfolded into four cells, and a shallow branch on the pixels says where the edges are.
    """

    def __init__(self, channels: int, width: int, classes: int) -> None:
        super().__init__()
        self.context = nn.Sequential(
            nn.Dropout2d(0.1),
            _convolution(channels, 4 * width, kernel=1),
            _convolution(4 * width, 4 * width, kernel=1),
            nn.PixelShuffle(2),
            _convolution(width, width, kernel=3),
        )
        self.detail = nn.Sequential(
            _convolution(3, width // 4, kernel=3, stride=2),
            _convolution(width // 4, width, kernel=3, stride=2),
        )
        self.blend = _convolution(width, width, kernel=3)
        self.classifier = nn.Conv2d(width, classes, 1)

    def forward(self, features: Tensor, images: Tensor) -> Tensor:
        detail = self.detail(images)
        return self.classifier(self.blend(detail + upsample(self.context(features), detail)))


def upsample(maps: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(maps, size=like.shape[-2:], mode="bilinear", align_corners=False)


def _convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )
