import cv2
import numpy as np
import pytest
import torch

from dpl_core.data import tiles
from dpl_core.data.sampling.crops import Crops, Tokens
from dpl_core.data.sampling.mixing import harder_views
from dpl_core.data.sampling.rarity import RareClasses, class_weights
from dpl_core.spec.settings import Augmentation, Consistency
from dpl_core.tasks.streams import segmenter_batches
from dpl_core.training.distributed import ProcessGroup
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
    halves = [
        segmenter_batches(stage, finished.store, ProcessGroup(CPU.device, rank, 2)) for rank in range(2)
    ]
    for step in range(8):
        for name, tensor in whole[step].items():
            assert torch.equal(torch.cat([half[step][name] for half in halves]), tensor)


@pytest.mark.parametrize("size", [(131, 97), (45, 150), (400, 300)])
def test_tokens_stay_on_their_pixels(monkeypatch, size):
    """Each pixel holds its own coordinates, and each token the mean of its pixels."""
    for name, value in {"WHOLE_PIXELS": 200 * 200, "TILE": 128, "MARGIN": 20}.items():
        monkeypatch.setattr(tiles, name, value)
    image = np.dstack([*np.meshgrid(*map(np.arange, size)), np.zeros(size[::-1])]).astype(np.float32)

    def pooled(pixels):
        grid = [round(side / 8) for side in pixels.shape[1::-1]]
        return cv2.resize(pixels, grid, interpolation=cv2.INTER_AREA)

    crops = Crops(1, lambda _: image, None, (64, 48), Augmentation(colour=0), (0,), tokens=Tokens(8, pooled))
    for position in range(30):
        sample = crops[position]
        assert np.abs(pooled(sample["images"]) - sample["features"]).max() < 0.3


@pytest.mark.parametrize("tokens", [None, Tokens(8, lambda pixels: pixels[::8, ::8])])
def test_rare_class_sampling_finds_a_speck_in_a_few_images(tokens):
    masks = np.zeros((50, 200, 200), np.uint8)
    masks[30:35, 150:156, 20:26] = 2
    pixels = np.stack([np.bincount(mask.ravel(), minlength=3) for mask in masks])
    blank, rare = np.zeros((200, 200, 3), np.float32), RareClasses(0.5, pixels)
    crops = Crops(50, lambda _: blank, masks.__getitem__, (32, 32), Augmentation(), (0,), rare, tokens)
    assert 35 < sum(2 in crops[position]["labels"] for position in range(100)) < 65


def test_a_stray_class_in_one_image_does_not_take_over_the_source():
    pixels = np.tile([500, 500, 0], (500, 1))
    pixels[7, 2] = 10
    rare, random = RareClasses(1, pixels), np.random.default_rng(0)
    assert 20 < sum(rare.draw(random) == (7, 2) for _ in range(2000)) < 60


def test_class_weights_worked_example():
    weights = class_weights(np.array([[800, 0], [100, 100]]), balance=0.5)
    assert weights[1] / weights[0] == pytest.approx(3, rel=0.001)


def test_class_mix_pastes_whole_classes_and_masking_hides_its_share():
    labels = np.repeat(np.uint8([0, 1, 2, 255]), 16)[None].repeat(64, 0)
    source = {"images": np.ones((64, 64, 3), np.float32), "labels": labels}
    target, hidden = {"images": np.zeros((64, 64, 3), np.float32)}, []
    for seed in range(20):
        views = harder_views(
            np.random.default_rng(seed), source, target, Consistency(class_mix=True, mask=0.7)
        )
        pasted = views["mixed"]["pasted"]
        assert (views["mixed"]["images"] == pasted[..., None]).all()
        assert (pasted.mean(), len(set(labels[pasted].tolist()) - {255})) == (0.5, 2)
        assert (views["masked"]["images"].any(2) == views["masked"]["hidden"]).all()
        hidden.append(views["masked"]["hidden"].mean())
    assert np.mean(hidden) == pytest.approx(0.7, abs=0.05)
