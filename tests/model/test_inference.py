import numpy as np
import pytest
import torch
import torch.nn.functional as F

from dpl_core.data import tiles
from dpl_core.networks import inference
from dpl_core.networks.building import build_segmenter
from dpl_core.networks.inference import Prediction, classify, probability_blocks, translate
from dpl_core.networks.segmenter import with_synchronised_norms
from dpl_core.networks.translator import LightingGenerator
from dpl_core.spec.architecture import Architecture
from tests.helpers import noise


def local_logits(pixels):
    """A network with a stride of 4 and a field of view that fits in a tile's margin."""
    image = torch.tensor(pixels).permute(2, 0, 1)[None] / 25
    return F.avg_pool2d(image, 7, 4, 3)[0]


@pytest.mark.parametrize("size", [(200, 120), (333, 77), (50, 401), (1, 1)])
def test_strips_add_up_to_bilinear_upsampling(monkeypatch, size):
    monkeypatch.setattr(inference, "BLOCK_VALUES", 5000)
    pixels = noise(size=(101, 63))
    stitched = torch.full((size[1], size[0], 3), torch.nan)
    for box, [probabilities] in probability_blocks([Prediction(pixels, local_logits)], size):
        stitched[box] = probabilities
    expected = F.interpolate(local_logits(pixels)[None], size[::-1], mode="bilinear")[0].softmax(0)
    torch.testing.assert_close(stitched, expected.permute(1, 2, 0), atol=1e-4, rtol=0)


@pytest.mark.parametrize("size", [(200, 120), (517, 301), (3, 2)])
@torch.no_grad()
def test_tiles_leave_no_seams(monkeypatch, size):
    pixels, generator = noise(size=(200, 120)), LightingGenerator(4)
    torch.nn.init.normal_(generator.lighting.weight, std=0.1)

    def outputs():
        return classify([Prediction(pixels, local_logits)], size), translate(generator, None, [pixels])[0]

    whole = outputs()
    for name, value in {"WHOLE_PIXELS": 0, "TILE": 64, "MARGIN": 40}.items():
        monkeypatch.setattr(tiles, name, value)
    tiled = outputs()
    assert (tiled[0] == whole[0]).mean() > 0.999
    assert np.abs(tiled[1].astype(int) - whole[1]).max() <= 1


@torch.no_grad()
def test_a_new_generator_maps_one_domains_colours_to_the_others():
    day = torch.rand(1, 3, 64, 64)
    dusk = day * torch.tensor([0.4, 0.3, 0.5]).view(1, 3, 1, 1) + 0.1
    generator = LightingGenerator(4)
    generator.match_colours(
        *(torch.stack([images.mean((0, 2, 3)), images.std((0, 2, 3))]) for images in (day, dusk))
    )
    torch.testing.assert_close(generator(day), dusk)


@torch.no_grad()
def test_synchronising_batch_norm_keeps_the_function():
    segmenter, images = build_segmenter(Architecture("test_efficientnet", 8, 3)), torch.rand(1, 3, 64, 64)
    expected = segmenter.eval()(images)
    torch.testing.assert_close(with_synchronised_norms(segmenter).eval()(images), expected)


def test_a_line_thinner_than_a_cell_stays_thin():
    logits = torch.tensor([[[0.0] * 5], [[-30.0, -30.0, 6.0, -30.0, -30.0]]])
    assert classify([Prediction(noise(size=(20, 4)), lambda _: logits)], (20, 4))[0].sum() == 2
