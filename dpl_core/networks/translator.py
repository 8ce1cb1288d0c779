"""The generator of the CycleGAN."""

from torch import Tensor, nn

from dpl_core.networks.segmenter import upsample


class Generator(nn.Module):
    """Relights an image in [0, 1] by a gain and an offset for each pixel and colour.

    It starts as the identity and cannot move edges, so it is useful after a few hundred steps. It has no
    normalisation, so crops, tiles and whole images are translated alike.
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

    def forward(self, images: Tensor) -> Tensor:
        centred = images * 2 - 1
        gain, offset = upsample(self.lighting(self.features(centred)).float(), images).chunk(2, dim=1)
        return (centred * (1 + gain) + offset + 1) / 2


def _convolution(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, padding_mode="replicate")
    nn.init.kaiming_normal_(convolution.weight, a=0.2)
    return [convolution, nn.LeakyReLU(0.2, inplace=True)]
