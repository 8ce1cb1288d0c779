"""Segmenters on timm backbones. Each maps RGB [N, 3, H, W] in [0, 1] to logits on a grid over the image."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dpl_core.networks.heads import OUTPUT_STRIDE, DetailHead, PyramidHead
from dpl_core.networks.windows import encode_in_windows
from dpl_core.spec.architecture import Architecture
from dpl_core.spec.settings import Training

BatchNorm = nn.BatchNorm2d | nn.SyncBatchNorm


class Segmenter(nn.Module):
    head: nn.Module
    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        self.backbone = backbone
        for statistic in ("mean", "std"):
            values = torch.tensor(backbone.pretrained_cfg[statistic], dtype=torch.float32)
            self.register_buffer(statistic, values.view(1, 3, 1, 1))

    def normalised(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std

    def encode(self, images: Tensor) -> Tensor:
        """Returns the backbone's last features, [N, D, h, w]."""
        return self.backbone.forward_features(self.normalised(images))

    def native_logits(self, images: Tensor) -> Tensor:
        """Returns the logits before any upsampling, as the perceptual loss compares them."""
        return self(images)


class ConvolutionalSegmenter(Segmenter):
    def __init__(self, backbone: Any, architecture: Architecture) -> None:
        super().__init__(backbone)
        levels = backbone.feature_info
        self.first_level = sum(stride < OUTPUT_STRIDE for stride in levels.reduction())
        self.head = PyramidHead(
            levels.channels()[self.first_level :], architecture.head_width, architecture.classes
        )

    def encode(self, images: Tensor) -> Tensor:
        return self.backbone(self.normalised(images))[-1]

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.backbone(self.normalised(images))[self.first_level :])


class TransformerSegmenter(Segmenter):
    def __init__(self, backbone: Any, architecture: Architecture) -> None:
        super().__init__(backbone)
        depth = len(backbone.blocks)
        self.taps = sorted({depth // 2 - 1, 3 * depth // 4 - 1, depth - 1})
        self.patch: int = backbone.patch_embed.patch_size[0]
        self.window = architecture.attention_window
        self.head = DetailHead(
            len(self.taps) * backbone.embed_dim, architecture.head_width, architecture.classes
        )

    def encode(self, images: Tensor) -> Tensor:
        """Returns the tokens of the tapped blocks, joined as [N, D, h, w]."""
        whole = _in_whole_cells(self.normalised(images), self.patch)
        if self.window and not self.backbone.training:
            return encode_in_windows(self._tokens, whole, self.patch, self.window)
        return self._tokens(whole)

    def _tokens(self, images: Tensor) -> Tensor:
        tokens = self.backbone.forward_intermediates(images, self.taps, norm=True, intermediates_only=True)
        return torch.cat(tokens, dim=1)

    def forward(self, images: Tensor, features: Tensor | None = None) -> Tensor:
        """`features` stand in for the backbone's work, where that has been done already."""
        pixels = _in_whole_cells(self.normalised(images), OUTPUT_STRIDE)
        return self.head(self.encode(images) if features is None else features, pixels)


def _in_whole_cells(images: Tensor, cell: int) -> Tensor:
    """Stretches images to a multiple of `cell`. Padding would shift the outputs off thin lines."""
    size = [(side + cell // 2) // cell * cell for side in images.shape[-2:]]
    return F.interpolate(images, size, mode="bilinear", align_corners=False)


def with_synchronised_norms(segmenter: Segmenter) -> Segmenter:
    """Converts to SyncBatchNorm with timm, since torch would drop the activations fused into its norms."""
    return timm.layers.convert_sync_batchnorm(segmenter)


@contextmanager
def running_statistics_held(network: nn.Module) -> Iterator[None]:
    """Within this context, batch norm uses each batch's statistics as usual, but does not remember them."""
    momenta = {layer: layer.momentum for layer in network.modules() if isinstance(layer, BatchNorm)}
    for layer in momenta:
        layer.momentum = 0.0
    try:
        yield
    finally:
        for layer, momentum in momenta.items():
            layer.momentum = momentum


def set_training_mode(segmenter: Segmenter, training: Training) -> None:
    """Freezes the parts of the backbone that the settings leave untuned. The head always learns."""
    segmenter.train()
    # A transformer's embeddings come before its blocks, and a pooling layer after them is never run.
    unused = ("attn_pool.", "fc_norm.")
    parameters = list(segmenter.backbone.named_parameters())
    first_tuned = round(len(parameters) * (1 - training.tuned))
    for position, (name, parameter) in enumerate(parameters):
        parameter.requires_grad_(position >= first_tuned and not name.startswith(unused))
    segmenter.backbone.train(training.tuned > 0)
    for layer in segmenter.backbone.modules():
        if isinstance(layer, BatchNorm):
            layer.train(training.batch_norm != "frozen")
            if training.batch_norm != "trained":
                layer.requires_grad_(False)
    for layer in segmenter.modules() if training.keep_statistics else ():
        if isinstance(layer, BatchNorm):
            layer.eval()
