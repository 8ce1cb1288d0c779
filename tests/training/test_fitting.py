"""Gradient accumulation and activation checkpointing change memory, and not what a step computes."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from dpl_core.errors import OUT_OF_MEMORY, WorkError
from dpl_core.limits import IGNORE
from dpl_core.tasks import dry_run
from dpl_core.tasks.train_segmenter import segmenter_spec
from dpl_core.tasks.train_translator import translator_spec
from dpl_core.training.fitting import PLAIN, Fit, fits_to_try
from dpl_core.training.loop import TrainStep
from dpl_core.training.optimizers import segmenter_optimizer
from tests.helpers import CPU, plan_of, scene_job


@pytest.fixture(autouse=True)
def in_float32(monkeypatch):
    monkeypatch.setattr("dpl_core.training.loop.training_precision", lambda _: torch.float32)


@pytest.fixture(scope="module")
def vfm_round(scenes):
    settings = {
        "size": [96, 64],
        "segmenter": {"backbone": "test_vit", "pretrained": False, "head_width": 16},
    }
    training = {"batch": 5, "crop": [80, 80], "class_balance": 0.5}
    plan = plan_of(
        scene_job(scenes, preset="vfm-uda", training=training, consistency={"confidence": 0.2}, **settings)
    )
    return replace(plan.adaptation.rounds[1].target_model, start=None)


def after_a_step(spec, fit, *, batch_statistics):
    for layer in spec.objective.modules():
        if isinstance(layer, nn.BatchNorm2d | nn.Dropout2d) and not batch_statistics:
            layer.eval()
    losses = TrainStep(spec, CPU, fit)(next(spec.batches(range(1))), 0)
    gradients = torch.cat(
        [each.grad.flatten() for each in spec.objective.parameters() if each.grad is not None]
    )
    return losses, gradients, [each for each in spec.objective.buffers() if each.is_floating_point()]


def assert_same_step(make_spec, fit, *, batch_statistics):
    plain, fitted = (
        after_a_step(make_spec(), each, batch_statistics=batch_statistics) for each in (PLAIN, fit)
    )
    assert plain[1].norm() > 0
    torch.testing.assert_close(fitted, plain, rtol=1e-3, atol=1e-4 * float(plain[1].abs().max()))


@pytest.mark.parametrize("parts", [2, 5])
def test_a_batch_in_parts_gives_the_same_gradients(vfm_round, finished, parts):
    with_stored_labels = finished.stage("round-1/target-path")
    with_stored_labels = replace(
        with_stored_labels, training=with_stored_labels.training.model_copy(update={"batch": 5})
    )
    for stage in (vfm_round, with_stored_labels):
        assert_same_step(
            lambda stage=stage: segmenter_spec(stage, finished.store, CPU)[0],
            Fit(parts),
            batch_statistics=False,
        )


def test_a_translators_batch_in_parts_gives_the_same_gradients(finished):
    assert_same_step(
        lambda: translator_spec(finished.stage("dpit"), finished.store, CPU),
        Fit(2, True),
        batch_statistics=True,
    )


def test_recomputed_blocks_keep_less_and_change_neither_gradients_nor_running_statistics(vfm_round, finished):
    for stage in (vfm_round, finished.stage("round-1/target-path")):
        kept = []

        def make_spec(stage=stage, kept=kept):
            kept.append(0)
            return segmenter_spec(stage, finished.store, CPU)[0]

        def count(tensor, kept=kept):
            kept[-1] += tensor.numel()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            assert_same_step(make_spec, Fit(1, recomputes=True), batch_statistics=True)
        assert kept[1] < 0.9 * kept[0]


def test_the_clean_teacher_sees_plain_crops_and_labels_no_padding(vfm_round, finished):
    spec, _, batches = segmenter_spec(vfm_round, finished.store, CPU)
    batch = next(spec.batches(range(1)))
    assert batches.streams["target"].augmentation.colour == 0
    padding = batch["target_labels"] == IGNORE
    taught = spec.objective.teacher.pseudo_labels(torch.rand(5, 6, 80, 80).softmax(1), batch["target_labels"])
    assert 0 < padding.float().mean() < 1
    assert torch.equal(taught["target_labels"] == IGNORE, padding)
    blocks = batch["masked_hidden"][:, :70, :70].reshape(5, 5, 14, 5, 14).float().mean((2, 4))
    assert set(blocks.unique().tolist()) == {0, 1}


def test_each_block_learns_more_slowly_than_the_next(vfm_round, finished):
    [segmenter], training = segmenter_spec(vfm_round, finished.store, CPU)[1], vfm_round.training
    rates = {
        each: group["lr"]
        for group in segmenter_optimizer([segmenter], training).param_groups
        for each in group["params"]
    }
    backbone = segmenter.backbone
    layers = [backbone.patch_embed.proj, *(block.attn.qkv for block in backbone.blocks), backbone.norm]
    factors = [rates[layer.weight] / training.learning_rate for layer in layers]
    assert factors == pytest.approx([0.9**6, 0.9**5, 0.9**4, 0.9**3, 0.81, 0.9, 1, 1])


@pytest.mark.parametrize(
    ("card", "expected"), [(100, PLAIN), (90, Fit(1, True)), (30, Fit(2, True)), (9, Fit(5, True)), (7, None)]
)
def test_the_first_fit_that_leaves_a_fifth_of_the_card_is_taken(vfm_round, monkeypatch, card, expected):
    peaks = dict(zip(fits_to_try(5), [80, 40, 20, 10, 8], strict=True))

    def peak(stage, store, device, fit, report):
        if peaks[fit] > card:
            raise WorkError(OUT_OF_MEMORY) from torch.OutOfMemoryError()
        return peaks[fit]

    monkeypatch.setattr(dry_run, "_peak_memory", peak)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=card))
    if expected:
        assert dry_run.find_fit(vfm_round, None, None) == expected
    else:
        with pytest.raises(WorkError, match="out of memory"):
            dry_run.find_fit(vfm_round, None, None)
