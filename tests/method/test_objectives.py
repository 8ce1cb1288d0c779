"""One backward pass must give each network the gradients of the paper's separate passes."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from dpl_core.networks.discriminators import output_discriminator
from dpl_core.plan.stages import Alignment
from dpl_core.spec.settings import Adversarial, Consistency
from dpl_core.tasks.inputs import stored_segmenter
from dpl_core.tasks.train_translator import TranslatorObjective
from dpl_core.training.pool import ImagePool
from dpl_core.training.segmenter_objective import SegmenterObjective, calibrate
from dpl_core.training.teacher import Teacher
from tests.helpers import CPU


def assert_gradients(network, loss):
    expected = torch.autograd.grad(loss, list(network.parameters()), retain_graph=True)
    for parameter, gradient in zip(network.parameters(), expected, strict=True):
        assert gradient.abs().max() > 0
        torch.testing.assert_close(
            parameter.grad, gradient, rtol=1e-3, atol=1e-3 * gradient.abs().max().item()
        )


def alignment(stored_labels, **consistency):
    return Alignment(None, stored_labels or None, Adversarial(weight=50), Consistency(**consistency))


def test_the_segmenter_step_follows_equation_8():
    torch.manual_seed(0)
    segmenter, discriminator = nn.Conv2d(3, 4, 4, 4), output_discriminator(4, 4)
    batch = {f"{side}_images": torch.rand(2, 3, 32, 32) for side in ("source", "target")}
    batch |= {f"{side}_labels": torch.randint(4, (2, 32, 32)) for side in ("source", "target")}
    sum(
        SegmenterObjective(segmenter, alignment(stored_labels=True), discriminator)(batch, 0).values()
    ).backward()

    source, target = (
        F.interpolate(segmenter(batch[f"{side}_images"]), 32, mode="bilinear")
        for side in ("source", "target")
    )
    is_target = [discriminator(logits.softmax(1)).sigmoid() for logits in (source, target)]
    supervised = F.cross_entropy(source, batch["source_labels"]) + F.cross_entropy(
        target, batch["target_labels"]
    )
    assert_gradients(segmenter, supervised - 50 * (1 - is_target[1]).log().mean())
    assert_gradients(discriminator, -((1 - is_target[0]).log().mean() + is_target[1].log().mean()) / 2)


def test_the_dpit_step_follows_equations_4_and_5(finished):
    torch.manual_seed(0)
    stage = finished.stage("dpit")
    objective = TranslatorObjective(stage, finished.store, CPU)
    for generator in objective.generators.values():
        nn.init.normal_(generator.lighting.weight, std=0.1)
    source, target = torch.rand(2, 1, 3, 64, 64)
    losses = objective({"source_images": source, "target_images": target}, 0)
    sum(losses.values()).backward()

    to_target, to_source = objective.generators["source_to_target"], objective.generators["target_to_source"]
    source_model = stored_segmenter(finished.store, finished.stage("source")).eval()
    target_model = stored_segmenter(finished.store, finished.stage("warmup-1/target-path")).eval()
    fake_target, fake_source = to_target(source), to_source(target)
    back_source, back_target = to_source(fake_target), to_target(fake_source)

    def judged(domain, images, verdict):
        return ((objective.discriminators[domain](2 * images - 1) - verdict) ** 2).mean()

    def l1(first, second):
        return F.l1_loss(2 * first - 1, 2 * second - 1)

    def distance(first, second):
        return F.mse_loss(F.instance_norm(first), F.instance_norm(second))

    across = distance(target_model(fake_target), source_model(source))
    across += distance(source_model(fake_source), target_model(target))
    back = distance(source_model(back_source), source_model(source))
    back += distance(target_model(back_target), target_model(target))
    assert losses["perceptual"].item() == pytest.approx(0.1 * across.item(), rel=1e-3)
    generator_loss = judged("target", fake_target, 1) + judged("source", fake_source, 1)
    generator_loss += 10 * (l1(back_source, source) + l1(back_target, target))
    generator_loss += 5 * (l1(to_target(target), target) + l1(to_source(source), source))
    assert_gradients(objective.generators, generator_loss + 0.1 * across + 10 * back)
    on_real = judged("source", source, 1) + judged("target", target, 1)
    on_fake = judged("source", fake_source, 0) + judged("target", fake_target, 0)
    assert_gradients(objective.discriminators, (on_real + on_fake) / 2)


def test_a_full_pool_answers_half_of_the_time_from_its_history():
    pool, random = ImagePool(10, CPU), np.random.default_rng(0)
    drawn = [pool(torch.tensor([[float(step)]]), random).item() for step in range(1010)]
    assert drawn[:10] == list(range(10))
    assert 450 < sum(value < step for step, value in enumerate(drawn)) < 550
    assert len(pool.images) == 10


def test_the_teacher_step_follows_mic():
    torch.manual_seed(0)
    segmenter = nn.Conv2d(3, 4, 1)
    mic = alignment(stored_labels=False, teacher=0.9, confidence=0.5, class_mix=True, mask=0.7)
    batch = {
        f"{view}_images": 3 * torch.randn(2, 3, 8, 8) for view in ("source", "target", "mixed", "masked")
    }
    batch |= {"source_labels": torch.randint(4, (2, 8, 8)), "mixed_pasted": torch.rand(2, 8, 8) < 0.5}
    sum(SegmenterObjective(segmenter, mic)(batch, 0).values()).backward()

    confidence, pseudo = segmenter(batch["target_images"]).detach().softmax(1).max(1)
    weight, pasted, labels = (confidence >= 0.5).float().mean(), batch["mixed_pasted"], batch["source_labels"]
    assert 0.1 < weight < 0.9
    mixed = segmenter(batch["mixed_images"]).permute(0, 2, 3, 1)
    on_mixed = F.cross_entropy(mixed[pasted], labels[pasted], reduction="sum")
    on_mixed += weight * F.cross_entropy(mixed[~pasted], pseudo[~pasted], reduction="sum")
    on_source = F.cross_entropy(segmenter(batch["source_images"]), labels)
    on_masked = weight * F.cross_entropy(segmenter(batch["masked_images"]), pseudo)
    assert_gradients(segmenter, on_source + on_mixed / pasted.numel() + on_masked)


def test_the_teacher_is_a_plain_mean_and_then_a_moving_one():
    student = nn.Linear(1, 1, bias=False)
    teacher, seen = Teacher(student, Consistency(teacher=0.5)), []
    for step, weight in enumerate([2.0, 4.0, 11.0]):
        nn.init.constant_(student.weight, weight)
        teacher.follow(student, step)
        seen.append(teacher.network.weight.item())
    assert seen == [2, 3, 7]


def test_calibration_takes_the_targets_statistics_and_changes_no_weight():
    segmenter = nn.Sequential(nn.Dropout(0.9), nn.BatchNorm2d(3))
    calibrate(segmenter, [{"target_images": torch.full((2, 3, 4, 4), value)} for value in (1.0, 2.0, 6.0)])
    assert segmenter[1].running_mean.tolist() == [3, 3, 3]
    assert segmenter[1].weight.tolist() == [1, 1, 1]


def test_masked_views_leave_batch_norms_statistics_alone():
    segmenter, labels = nn.BatchNorm2d(3), torch.zeros(1, 4, 4)
    batch = {f"{view}_images": torch.zeros(1, 3, 4, 4) for view in ("source", "target")}
    batch |= {"source_labels": labels, "target_labels": labels, "masked_images": torch.ones(1, 3, 4, 4)}
    assert "masked" in SegmenterObjective(segmenter, alignment(stored_labels=True, mask=0.7))(batch, 0)
    assert (segmenter.running_mean.tolist(), segmenter.momentum) == ([0, 0, 0], 0.1)
