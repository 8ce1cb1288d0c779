"""Batch norm folded into the convolutions of a network that no longer learns."""

from timm.models.resnet import BasicBlock, Bottleneck
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from dpl_core.networks.segmenter import Segmenter

# In a ResNet's block, each of these norms reads that convolution and nothing else does.
PAIRS = {"conv1": "bn1", "conv2": "bn2", "conv3": "bn3", "downsample.0": "downsample.1"}


def with_folded_norms(segmenter: Segmenter) -> Segmenter:
    """Folds a ResNet's batch norms in place. The logits stay the same, within rounding."""
    for block in [each for each in segmenter.eval().modules() if isinstance(each, BasicBlock | Bottleneck)]:
        layers = dict(block.named_modules())
        for first, second in PAIRS.items():
            convolution, norm = layers.get(first), layers.get(second)
            if type(convolution) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                block.set_submodule(first, fuse_conv_bn_eval(convolution, norm))
                block.set_submodule(second, nn.Identity())
    return segmenter
