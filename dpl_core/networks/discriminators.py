"""The discriminators of segmentations and of images."""

from itertools import pairwise

from torch import Tensor, nn
from torch.func import functional_call


def output_discriminator(classes: int, width: int) -> nn.Sequential:
    """Builds the network that tells the target's class probabilities [N, C, H, W] from the source's."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([classes, width, 2 * width, 4 * width, 8 * width]):
        layers += [nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(0.2, inplace=True)]
    return nn.Sequential(*layers, nn.Conv2d(8 * width, 1, 4, 2, 1))


def patch_discriminator(width: int) -> nn.Sequential:
    """Builds the network that tells real images from translated ones, patch by patch.

    It is PatchGAN without its instance norm, which would hide the very shifts of brightness and colour
    that the generator can mend.
    """
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([3, width, 2 * width, 4 * width]):
        convolution = nn.Conv2d(inputs, outputs, 4, 2, 1)
        nn.init.kaiming_normal_(convolution.weight, a=0.2)
        layers += [convolution, nn.LeakyReLU(0.2, inplace=True)]
    return nn.Sequential(*layers, nn.Conv2d(4 * width, 1, 3, 1, 1))


def held_fixed(discriminator: nn.Module, inputs: Tensor) -> Tensor:
    """Runs a discriminator with detached weights, so that one backward pass can train both adversaries."""
    weights = {name: parameter.detach() for name, parameter in discriminator.named_parameters()}
    return functional_call(discriminator, weights, inputs)
