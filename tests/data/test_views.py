from dataclasses import replace

import numpy as np
import pytest

from dpl_core.data.sampling.colours import match_colours
from dpl_core.data.sampling.crops import Crops, Tokens
from dpl_core.data.sampling.views import with_labelled_views, with_target_views
from dpl_core.spec.settings import Augmentation
from tests.helpers import noise

BLOCKS = np.random.default_rng(0).integers(3, size=(2, 4, 5), dtype=np.uint8).repeat(24, 1).repeat(24, 2)


def stream(first_class, encoded, seed=0, colour=0.0):
    """Two images whose grey level is a tenth of their class. `encoded` collects what the backbone reads."""

    def read(pixels):
        encoded.add(pixels.tobytes())
        return pixels[::8, ::8]

    masks = BLOCKS + first_class
    images = np.repeat(masks[..., None], 3, axis=3).astype(np.float32) / 10
    augmentation = Augmentation(colour=colour, views=3)
    return Crops(
        2, images.__getitem__, masks.__getitem__, (64, 64), augmentation, (seed,), None, Tokens(8, read)
    )


def test_labels_stay_on_their_pixels_and_mixed_views_show_both_domains():
    source, target = stream(0, set()), stream(3, set())
    samples = [with_labelled_views(source)[position] for position in range(12)]
    samples += [with_target_views(target, source)[position] for position in range(18)]
    for sample in samples:
        assert (np.rint(10 * sample["images"][..., 0]) == sample["labels"]).mean() > 0.85
    both = [sample["labels"].min() < 3 <= sample["labels"].max() for sample in samples]
    assert sum(both) == sum(both[14::3]) > 3


def test_the_backbone_reads_the_same_few_views_under_any_seed():
    first, second = set(), set()
    for seed, encoded in enumerate((first, second)):
        source, target = (stream(offset, encoded, seed, colour=0.5) for offset in (0, 3))
        for views in (with_labelled_views(source, target), with_target_views(target, source)):
            for position in range(40):
                views[position]
    assert first == second
    assert len(first) == 2 * 2 + 4 * 3


def test_a_job_without_colour_changes_gets_no_restyled_views():
    views = with_labelled_views(stream(0, set()), stream(3, set()))
    assert max(views[position]["images"].max() for position in range(12)) < 0.21


def test_views_keep_to_a_job_that_mirrors_nothing():
    ramp = np.broadcast_to(np.linspace(0, 1, 600, dtype=np.float32)[:, None], (600, 600, 3)).copy()
    crops = replace(
        stream(0, set()),
        read_image=lambda _: ramp,
        read_labels=lambda _: np.zeros((600, 600), np.uint8),
        augmentation=Augmentation(flip=False, colour=0, views=20),
    )
    rows = [with_labelled_views(crops)[position]["images"][0, :, 0] for position in range(40)]
    assert all(row[0] < row[-1] for row in rows)


def test_matched_colours_have_the_others_mean_and_covariance():
    image, other = (0.3 + noise(seed, (400, 400)).astype(np.float32) / 700 for seed in range(2))
    other = other @ np.float32([[0.5, 0.4, 0], [0.2, 0.6, 0], [0, 0, 1.2]])
    matched, wanted = (each.reshape(-1, 3) for each in (match_colours(image, other), other))
    assert matched.mean(0) == pytest.approx(wanted.mean(0), abs=0.005)
    assert np.cov(matched.T) == pytest.approx(np.cov(wanted.T), abs=0.001)


@pytest.mark.parametrize("shape", [(1, 1, 3), (30, 40, 3)])
def test_colours_can_be_matched_between_flat_grey_images(shape):
    dark, light = (np.full(shape, value, np.float32) for value in (0.2, 0.7))
    assert match_colours(dark, light) == pytest.approx(light)
