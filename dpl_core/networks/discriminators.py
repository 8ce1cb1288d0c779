"""The discriminators of segmentations and of images."""

from itertools import pairwise

from torch import Tensor, nn
from torch.func import functional_call


def output_discriminator(classes: int, width: int) -> nn.Sequential:
    """Class probabilities [N, C, H, W] to a grid of logits: source or target?"""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([classes, width, 2 * width, 4 * width, 8 * width]):
        layers += [nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(0.2, inplace=True)]
    return nn.Sequential(*layers, nn.Conv2d(8 * width, 1, 4, 2, 1))


def patch_discriminator(width: int) -> nn.Sequential:
    """Images to a grid of scores: real or translated?

    PatchGAN without its instance norm, which would hide the very shifts of brightness and colour
    that the generator can mend.
    """
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([3, width, 2 * width, 4 * width]):
        convolution = nn.Conv2d(inputs, outputs, 4, 2, 1)
        nn.init.kaiming_normal_(convolution.weight, a=0.2)
        layers += [convolution, nn.LeakyReLU(0.2, inplace=True)]
    return nn.Sequential(*layers, nn.Conv2d(4 * width, 1, 3, 1, 1))


def held_fixed(discriminator: nn.Module, inputs: Tensor) -> Tensor:
    """Gradients reach the inputs but not the weights, so one backward pass can serve both players."""
    weights = {name: parameter.detach() for name, parameter in discriminator.named_parameters()}
    return functional_call(discriminator, weights, inputs)
