"""Compares the tuned steps with the plain ones, on a small ResNet with bottlenecks."""

import numpy as np
import pytest
import torch

from dpl_core.bench.pairs import Workbench
from dpl_core.networks.kernels import autocast
from dpl_core.spec.documents import parse_overrides
from dpl_core.training import loop
from tests.helpers import CPU, dpl, load

# Wide enough for every rate of the head to reach inside the map.
SMALL = ["segmenter.backbone=resnet14t", "size=[224, 64]", "training.crop=[224, 64]", "adversarial.width=8"]
SMALL += ["translator={width: 4, batch: 2, crop: [72, 64]}", "adversarial.weight=0.5"]


@pytest.fixture(scope="module")
def workbench(tmp_path_factory):
    return Workbench.build(tmp_path_factory.mktemp("bench"), CPU.device, parse_overrides(SMALL))


def gradients(networks):
    """Returns each network's gradients as one vector."""
    found = {}
    for name, parameter in networks.named_parameters():
        if parameter.grad is not None:
            found.setdefault(name.partition(".")[0], []).append(parameter.grad.flatten())
    return {name: torch.cat(parts).cpu().double() for name, parts in found.items()}


def take(workbench, step, side, precision):
    """A step's losses and gradients. In mixed precision, the plain step runs under torch's own autocast."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "training_precision", lambda _: precision)
        pair = getattr(workbench, step)()
    for layer in torch.nn.ModuleList(pair.networks).modules():
        if isinstance(layer, torch.nn.Dropout2d):
            layer.eval()
    with autocast(workbench.group.device, precision if side == "plain" else torch.float32):
        losses = getattr(pair, side)()
    return {name: loss.item() for name, loss in losses.items()}, gradients(pair.networks[side == "tuned"])


def errors(found, expected):
    assert found.keys() == expected.keys() != set()
    return np.array([(found[name] - each).norm() / each.norm() for name, each in expected.items()])


# Rounding turns a few ReLUs on or off, and a generator's gradient passes through some seventy layers of them.
@pytest.mark.parametrize(
    ("step", "tolerance"), [("segmenter", 0.002), ("translator", 0.02), ("dinov2", 0.002)]
)
def test_in_float32_a_tuned_step_is_the_plain_one(workbench, step, tolerance):
    plain, tuned = (take(workbench, step, side, torch.float32) for side in ("plain", "tuned"))
    assert tuned[0] == pytest.approx(plain[0], rel=1e-5)
    assert errors(tuned[1], plain[1]).max() < tolerance


@pytest.mark.parametrize("step", ["segmenter", "translator"])
def test_in_bfloat16_a_tuned_step_strays_no_further_than_autocast_alone(workbench, step):
    losses, exact = take(workbench, step, "plain", torch.float32)
    plain, tuned = (take(workbench, step, side, torch.bfloat16) for side in ("plain", "tuned"))
    assert tuned[0] == pytest.approx(losses, rel=0.01)
    assert (errors(tuned[1], exact) < 1.25 * errors(plain[1], exact) + 0.01).all()


@pytest.mark.parametrize(("work", "least_agreement"), [("labelling", 0.95), ("translation", 0.995)])
def test_labels_and_translations_are_the_plain_ones(workbench, work, least_agreement):
    pair, root = getattr(workbench, work)(), workbench.store.root
    before = set(root.glob("stages/*/*.png"))
    pair.plain()
    pair.tuned()
    tuned = [load(path) for path in sorted(set(root.glob("stages/*/*.png")) - before)]
    plain = [load(root / f"{index}.png") for index in range(len(tuned))]
    assert len(np.unique(plain)) > 3
    assert np.mean(np.equal(tuned, plain)) > least_agreement


def test_a_backbone_that_the_baseline_cannot_take_is_refused(capsys):
    outcome = dpl(capsys, "bench", "--device=cpu", "--set=segmenter.backbone=test_vit")
    assert (outcome.status, "needs a ResNet" in outcome.err) == (2, True)


@pytest.mark.slow
def test_the_command_reports_every_part(capsys):
    report = dpl(capsys, "bench", "--repeats=2", "--json", *(f"--set={each}" for each in SMALL)).json
    for part in (report[name] for name in ("segmenter", "translator", "dinov2", "labelling", "translation")):
        assert 0 < part["spread"][0] <= part["speedup"] <= part["spread"][1]
        for side in ("plain", "tuned"):
            assert part[side]["peak_bytes"] > 10**5
            assert 0 < part[side]["share_of_matrix_rate"] < 1
