"""The tuned steps against the plain ones, on a small ResNet with bottlenecks."""

import numpy as np
import pytest
import torch

from dpl_core.bench.pairs import Workbench
from dpl_core.plan.documents import parse_overrides
from dpl_core.training import loop
from tests.helpers import CPU, dpl, load

# Wide enough for every rate of the head to reach inside the map.
SMALL = ["segmenter.backbone=resnet14t", "size=[224, 64]", "training.crop=[224, 64]", "adversarial.width=8"]
SMALL += ["translator={width: 4, batch: 2, crop: [72, 64]}", "adversarial.weight=0.5"]


@pytest.fixture(scope="module")
def workbench(tmp_path_factory):
    return Workbench.build(tmp_path_factory.mktemp("bench"), CPU.device, parse_overrides(SMALL))


def gradients(networks):
    """Joined, for each network."""
    found = {}
    for name, parameter in networks.named_parameters():
        if parameter.grad is not None:
            found.setdefault(name.partition(".")[0], []).append(parameter.grad.flatten())
    return {name: torch.cat(parts).double() for name, parts in found.items()}


@pytest.mark.parametrize("step", ["segmenter", "translator"])
@pytest.mark.parametrize(
    ("precision", "in_losses", "in_gradients"), [(torch.float32, 1e-5, 5e-3), (torch.bfloat16, 0.02, 0.5)]
)
def test_a_tuned_step_has_the_plain_ones_losses_and_gradients(
    workbench, monkeypatch, step, precision, in_losses, in_gradients
):
    monkeypatch.setattr(loop, "training_precision", lambda _: precision)
    pair = getattr(workbench, step)()
    plain, tuned = ({name: loss.item() for name, loss in each().items()} for each in (pair.plain, pair.tuned))
    print({name: tuned[name] / plain[name] - 1 for name in plain})
    assert tuned == pytest.approx(plain, rel=in_losses)
    expected, found = map(gradients, pair.networks)
    assert len(found) == len(expected) == 2
    for name, gradient in expected.items():
        print(name, (found[name] - gradient).norm() / gradient.norm())
        assert (found[name] - gradient).norm() < in_gradients * gradient.norm(), name


@pytest.mark.parametrize(("work", "least_agreement"), [("labelling", 0.9), ("translation", 0.995)])
def test_labels_and_translations_are_the_plain_ones(workbench, work, least_agreement):
    pair, root = getattr(workbench, work)(), workbench.store.root
    before = set(root.glob("stages/*/*.png"))
    pair.plain()
    pair.tuned()
    tuned = [load(path) for path in sorted(set(root.glob("stages/*/*.png")) - before)]
    plain = [load(root / f"{index}.png") for index in range(len(tuned))]
    assert len(np.unique(plain)) > 3
    print(np.mean(np.equal(tuned, plain)))
    assert np.mean(np.equal(tuned, plain)) > least_agreement


@pytest.mark.slow
def test_the_command_reports_every_part(capsys):
    report = dpl(capsys, "bench", "--repeats=2", "--json", *(f"--set={each}" for each in SMALL)).json
    for part in (report[name] for name in ("segmenter", "translator", "labelling", "translation")):
        assert 0 < part["spread"][0] <= part["speedup"] <= part["spread"][1]
        for side in ("plain", "tuned"):
            assert part[side]["peak_bytes"] > 10**5
            assert 0 < part[side]["share_of_matrix_rate"] < 1
