"""Checkpoints in the format that torch wrote before 1.6."""

import argparse
import random
from collections import Counter

import pytest
import timm
import torch

from dpl_core.errors import InputError
from dpl_core.model.released import read_checkpoint
from dpl_core.networks.weights import new_segmenter
from dpl_core.plan.stages import FileWeights
from dpl_core.spec.architecture import Architecture
from dpl_core.store.files import file_digest
from tests.papers.test_import import Trap


def saved(content, folder):
    torch.save(content, folder / "old.pth", _use_new_zipfile_serialization=False)
    return folder / "old.pth"


def tensors():
    shared = torch.arange(24.0).view(4, 6)
    return {
        "turned": shared.T,
        "part": shared[1:, 2:5],
        "half": torch.nn.Parameter(shared.half()),
        "count": torch.tensor(7),
        "empty": torch.ones(0),
    }


def test_tensors_keep_their_values_types_and_shapes(tmp_path):
    others = {
        "milestones": Counter([3]),
        "device": torch.device("cpu"),
        "shape": torch.Size([2]),
        "raw": b"a",
    }
    checkpoint = read_checkpoint(saved({"model": tensors(), "seen": {1}, **others}, tmp_path))
    torch.testing.assert_close(checkpoint.tensors, tensors(), rtol=0, atol=0)


def test_a_backbone_starts_from_one(tmp_path):
    weights = timm.create_model("test_resnet").state_dict()
    path = saved({"state_dict": weights, "args": argparse.Namespace(rate=1)}, tmp_path)
    segmenter = new_segmenter(Architecture("test_resnet", 8, 3), FileWeights(file_digest(path), path))
    first = next(segmenter.backbone.parameters())
    assert torch.equal(first, next(iter(weights.values())))


def test_one_never_runs_code(tmp_path):
    with pytest.raises(InputError, match="run code"):
        read_checkpoint(saved({"weight": Trap(tmp_path / "ran")}, tmp_path))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("content", [tensors(), {"empty": torch.ones(0)}], ids=["several", "empty last"])
def test_one_that_is_cut_short_is_refused(tmp_path, content):
    path = saved(content, tmp_path)
    whole = path.read_bytes()
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"old\.pth"):
            read_checkpoint(path)


def test_a_damaged_byte_gives_tensors_or_a_clear_error(tmp_path):
    path, draws, outcomes = saved(tensors(), tmp_path), random.Random(0), Counter()
    whole = path.read_bytes()
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[draws.randrange(20, len(whole))] = draws.randrange(256)
        path.write_bytes(damaged)
        try:
            read_checkpoint(path)
            outcomes["read"] += 1
        except InputError:
            outcomes["refused"] += 1
    assert min(outcomes["read"], outcomes["refused"]) > 20
