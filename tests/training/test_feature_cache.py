import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from dpl_core.networks import features, kernels
from dpl_core.networks.building import build_segmenter
from dpl_core.networks.features import FeatureCache
from dpl_core.spec.architecture import Architecture
from tests.helpers import noise

IMAGES = [noise(seed).astype(np.float32) / 255 for seed in range(5)]


@pytest.fixture
def cache(tmp_path):
    segmenter = build_segmenter(Architecture("test_vit", 8, 3)).eval()
    return FeatureCache(tmp_path / "features", segmenter, torch.float32)


def files(cache):
    return set(cache.root.glob("*/*.npy"))


def fill(cache, monkeypatch):
    """Stores three images, in a cache that has no room for a fourth, and returns their files."""
    stored = []
    for image in IMAGES[:3]:
        cache.read(image)
        stored += files(cache) - set(stored)
    monkeypatch.setattr(features, "MAX_BYTES", int(3.5 * stored[0].stat().st_size))
    return FeatureCache(cache.root, cache.segmenter, cache.precision), stored


def test_the_least_recently_used_features_make_room(cache, monkeypatch):
    cache, stored = fill(cache, monkeypatch)
    for second, path in enumerate(stored):
        os.utime(path, (second, second))
    cache.read(IMAGES[0])
    cache.read(IMAGES[3])
    assert len(files(cache)) == 3
    assert set(stored) - files(cache) == {stored[1]}


def test_a_job_that_outgrows_the_cache_keeps_what_it_has_and_computes_the_rest(cache, monkeypatch):
    cache, stored = fill(cache, monkeypatch)
    first, second = ([cache.read(image) for image in IMAGES] for _ in range(2))
    assert files(cache) == set(stored)
    np.testing.assert_equal(first, second)


@pytest.mark.parametrize("moment", ["shutil.disk_usage", "numpy.save", "os.fsync"])
def test_the_cache_may_be_deleted_while_it_is_written(cache, monkeypatch, moment):
    real = {"shutil.disk_usage": shutil.disk_usage, "numpy.save": np.save, "os.fsync": os.fsync}[moment]

    def after_deletion(*arguments):
        shutil.rmtree(cache.root, ignore_errors=True)
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(moment, after_deletion)
        computed = cache.read(IMAGES[0])
    np.testing.assert_equal(computed, cache.read(IMAGES[0]))
    assert len(files(cache)) == 1


@pytest.mark.parametrize(("precision", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)])
def test_the_quicker_kernels_give_the_backbones_own_features(cache, monkeypatch, precision, tolerance):
    monkeypatch.setattr(kernels, "QUERIES", 4)
    for block in cache.segmenter.backbone.blocks:  # Fresh weights would attend to all tokens alike.
        torch.nn.init.normal_(block.attn.qkv.weight, std=0.15, generator=torch.Generator().manual_seed(0))
    images = torch.tensor(IMAGES[0])[None].permute(0, 3, 1, 2)
    quick, own = replace(cache, precision=precision).encode(images), cache.segmenter.encode(images)
    assert (quick - own).norm() < tolerance * own.norm()
