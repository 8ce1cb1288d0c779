"""CycleGAN's published networks: the nine-block generator and the 70x70 PatchGAN."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

BLOCKS = 9


class InstanceNorm(nn.Module):
    """On a CPU it is batch norm on each image alone, since torch's own copies channels-last maps twice."""

    def forward(self, maps: Tensor) -> Tensor:
        if not maps.is_cpu:  # On a GPU, a kernel for each image would cost more than the copies.
            return F.instance_norm(maps)
        if len(maps) == 1:
            return F.batch_norm(maps, None, None, training=True)
        return torch.cat([self(image) for image in maps.split(1)])


class ResidualBlock(nn.Sequential):
    def __init__(self, width: int) -> None:
        first, second = (nn.Conv2d(width, width, 3, padding=1, padding_mode="reflect") for _ in range(2))
        super().__init__(*_with_norm_and_relu(first), second, InstanceNorm())

    def forward(self, maps: Tensor) -> Tensor:
        return maps + super().forward(maps)


class ResidualGenerator(nn.Module):
    """Translates images in [0, 1], and keeps their size. Each is normalised by its own statistics."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *_with_norm_and_relu(nn.Conv2d(3, width, 7, padding=3, padding_mode="reflect")),
            *_with_norm_and_relu(nn.Conv2d(width, 2 * width, 3, 2, 1)),
            *_with_norm_and_relu(nn.Conv2d(2 * width, 4 * width, 3, 2, 1)),
            *(ResidualBlock(4 * width) for _ in range(BLOCKS)),
            *_with_norm_and_relu(nn.ConvTranspose2d(4 * width, 2 * width, 3, 2, 1, output_padding=1)),
            *_with_norm_and_relu(nn.ConvTranspose2d(2 * width, width, 3, 2, 1, output_padding=1)),
            nn.Conv2d(width, 3, 7, padding=3, padding_mode="reflect"),
        )
        self.apply(_initialise)

    def forward(self, images: Tensor) -> Tensor:
        centred = (images * 2 - 1).contiguous()  # So that the weights alone decide the layout.
        # Sides come out rounded up to a multiple of four. Cropping keeps them aligned with their labels.
        translated = self.layers(centred)[..., : images.shape[2], : images.shape[3]]
        return (translated.float().tanh() + 1) / 2


def normalised_patch_discriminator(width: int) -> nn.Sequential:
    layers: list[nn.Module] = [nn.Conv2d(3, width, 4, 2, 1), nn.LeakyReLU(0.2, inplace=True)]
    widths = pairwise([width, 2 * width, 4 * width, 8 * width])
    for (inputs, outputs), stride in zip(widths, (2, 2, 1), strict=True):
        layers += [nn.Conv2d(inputs, outputs, 4, stride, 1), InstanceNorm(), nn.LeakyReLU(0.2, inplace=True)]
    return nn.Sequential(*layers, nn.Conv2d(8 * width, 1, 4, 1, 1)).apply(_initialise)


def _with_norm_and_relu(convolution: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
    return [convolution, InstanceNorm(), nn.ReLU(inplace=True)]


def _initialise(layer: nn.Module) -> None:
    if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
        nn.init.normal_(layer.weight, std=0.02)
        nn.init.zeros_(layer.get_parameter("bias"))
