"""The small generator of the `compact` preset."""

import torch
from torch import Tensor, nn

from dpl_core.networks.heads import upsample

MAX_GAIN = 16


class LightingGenerator(nn.Module):
    """Relights an image in [0, 1] by a gain and an offset for each pixel and colour.

    It cannot move edges, so it is useful after a few hundred steps. It has no normalisation, so crops,
    tiles and whole images are translated alike.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.features = nn.Sequential(
            *_convolution(3, width, stride=2),
            *_convolution(width, 2 * width, stride=2),
            *_convolution(2 * width, 2 * width, dilation=2),
            *_convolution(2 * width, 2 * width, dilation=4),
        )
        self.lighting = nn.Conv2d(2 * width, 6, 1)
        for parameter in self.lighting.parameters():
            nn.init.zeros_(parameter)

    @torch.no_grad()
    def match_colours(self, home: Tensor, away: Tensor) -> None:
        """Starts as the map from one domain's colour mean and spread, [2, 3], to the other's.

        From the identity it would never start: the kink of the L1 cycle loss holds it there.
        """
        gain = (away[1] / home[1]).clamp(1 / MAX_GAIN, MAX_GAIN)
        offset = (2 * away[0] - 1) - gain * (2 * home[0] - 1)
        self.lighting.get_parameter("bias").copy_(torch.cat([gain - 1, offset]))

    def forward(self, images: Tensor) -> Tensor:
        centred = images * 2 - 1
        gain, offset = upsample(self.lighting(self.features(centred)).float(), images).chunk(2, dim=1)
        return (centred * (1 + gain) + offset + 1) / 2


def _convolution(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, padding_mode="replicate")
    nn.init.kaiming_normal_(convolution.weight, a=0.2)
    return [convolution, nn.LeakyReLU(0.2, inplace=True)]
