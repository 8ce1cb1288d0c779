"""A timm backbone under a light feature-pyramid head."""

from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dpl_core.plan.stages import Architecture

OUTPUT_STRIDE = 4


class Segmenter(nn.Module):
    """RGB in [0, 1], [N, 3, H, W], to logits at about a quarter of that size."""

    mean: Tensor
    std: Tensor

    def __init__(self, architecture: Architecture, pretrained: dict[str, Any] | None = None) -> None:
        """`pretrained` tells timm where the backbone's weights are; None leaves them random."""
        super().__init__()
        self.backbone = timm.create_model(
            architecture.backbone,
            features_only=True,
            pretrained=pretrained is not None,
            pretrained_cfg_overlay=pretrained,
        )
        for statistic in ("mean", "std"):
            values = torch.tensor(self.backbone.pretrained_cfg[statistic], dtype=torch.float32)
            self.register_buffer(statistic, values.view(1, 3, 1, 1))
        levels = self.backbone.feature_info
        self.first_level = sum(stride < OUTPUT_STRIDE for stride in levels.reduction())
        self.head = PyramidHead(
            levels.channels()[self.first_level :], architecture.head_width, architecture.classes
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.backbone((images - self.mean) / self.std)[self.first_level :])


class PyramidHead(nn.Module):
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


def upsample(maps: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(maps, size=like.shape[-2:], mode="bilinear", align_corners=False)


def set_training_mode(segmenter: Segmenter, batch_norm: str) -> None:
    """The setting concerns the backbone; the head's batch norm is new, and always learns."""
    segmenter.train()
    for layer in segmenter.backbone.modules():
        if isinstance(layer, nn.BatchNorm2d | nn.SyncBatchNorm):
            layer.train(batch_norm != "frozen")
            for parameter in layer.parameters(recurse=False):
                parameter.requires_grad_(batch_norm == "trained")


def _convolution(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )
