"""Builds each network from its settings."""

from typing import Any

import timm
from torch import nn

from dpl_core.networks.cyclegan import ResidualGenerator, normalised_patch_discriminator
from dpl_core.networks.deeplab import DeepLab
from dpl_core.networks.discriminators import patch_discriminator
from dpl_core.networks.fcn import Fcn8s
from dpl_core.networks.segmenter import ConvolutionalSegmenter, Segmenter, TransformerSegmenter
from dpl_core.networks.translator import LightingGenerator
from dpl_core.spec.architecture import Architecture
from dpl_core.spec.settings import TranslatorNetwork


def build_segmenter(architecture: Architecture, pretrained: dict[str, Any] | None = None) -> Segmenter:
    """`pretrained` tells timm where the backbone's weights are; None leaves them random."""
    name = architecture.backbone
    source: dict[str, Any] = {"pretrained": pretrained is not None, "pretrained_cfg_overlay": pretrained}
    if architecture.head == "deeplab_v2":
        return DeepLab(timm.create_model(name, output_stride=8, num_classes=0, **source), architecture)
    if architecture.head == "fcn8s":
        return Fcn8s(timm.create_model(name, num_classes=0, **source), architecture)
    if timm.models.is_model_in_modules(name, ["vision_transformer"]):
        backbone = timm.create_model(name, dynamic_img_size=True, num_classes=0, **source)
        return TransformerSegmenter(backbone, architecture)
    return ConvolutionalSegmenter(timm.create_model(name, features_only=True, **source), architecture)


def build_generator(network: TranslatorNetwork, width: int) -> nn.Module:
    return ResidualGenerator(width) if network == "cyclegan" else LightingGenerator(width)


def build_image_discriminator(network: TranslatorNetwork, width: int) -> nn.Module:
    return normalised_patch_discriminator(width) if network == "cyclegan" else patch_discriminator(width)
