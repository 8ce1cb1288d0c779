import numpy as np
import pytest
import torch

from dpl_core.data.sampling import Crops
from dpl_core.plan.settings import Augmentation
from dpl_core.tasks.train_segmenter import segmenter_batches
from dpl_core.training.team import Team
from tests.data.files import rgb, shapes
from tests.helpers import CPU


def test_each_pass_shows_every_image_once_in_a_new_order():
    still = Augmentation(flip=False, zoom=1, colour=0)
    crops = Crops(9, lambda index: np.full((32, 32, 3), index, np.float32), None, (32, 32), still, (0,))
    first, second = np.reshape(
        [crops[position]["images"][0, 0, 0] for position in range(18)], (2, 9)
    ).tolist()
    assert sorted(first) == sorted(second) == list(range(9))
    assert first != second


@pytest.mark.parametrize("crop", [(32, 32), (96, 64)])
def test_labels_stay_on_their_pixels_and_padding_is_ignored(crop):
    labels = shapes().repeat(2, 0).repeat(2, 1)
    crops = Crops(
        1,
        lambda _: rgb(labels).astype(np.float32),
        lambda _: labels,
        crop,
        Augmentation(zoom=2, colour=0),
        (0,),
    )
    samples = [crops[position] for position in range(30)]
    for sample in samples:
        kept = sample["labels"] != 255
        pure = kept & (sample["images"][..., 0] % 1 == 0)
        assert (sample["images"][..., 0] == sample["labels"])[pure].mean() > 0.995
    assert crop == (32, 32) or any((sample["labels"] == 255).any() for sample in samples)


def test_workers_share_one_global_batch(finished):
    stage = finished.stage("round-1/target-path")
    whole = segmenter_batches(stage, finished.store, CPU)
    halves = [segmenter_batches(stage, finished.store, Team(CPU.device, rank, 2)) for rank in range(2)]
    for step in range(8):
        for name, tensor in whole[step].items():
            assert torch.equal(torch.cat([half[step][name] for half in halves]), tensor)
