"""What only a real GPU can show. These tests need no server, so they run on a bare GPU machine."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from dpl_core import load_model
from dpl_core.bench.pairs import Workbench
from dpl_core.errors import StoppedError
from dpl_core.run import run_job, train_here
from dpl_core.spec.documents import merge, parse_overrides, resolve_job
from dpl_core.store.folders import JobFolder
from dpl_core.store.stages import Store
from dpl_core.training.devices import hardware_of, training_precision
from dpl_core.training.distributed import ProcessGroup
from tests.bench.test_equivalence import errors, take
from tests.gpu.jobs import PAPER, PRECISIONS, SMALL
from tests.gpu.simulated_run import pause
from tests.helpers import dpl, load, scene_job, write_job

pytestmark = [pytest.mark.optional, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]

GPU = torch.device("cuda")
JOBS = {
    "auto": {"preset": "auto", "student": {"steps": 1}},
    "vfm-uda": {"preset": "vfm-uda"},
    "paper": PAPER,
}


def skip_unless_native(precision):
    if precision == "bfloat16" and training_precision(GPU) != torch.bfloat16:
        pytest.skip("this card has no bfloat16")


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", JOBS)
def test_a_job_pauses_and_ends(name, precision, scenes, few_labels, tmp_path, monkeypatch):
    skip_unless_native(precision)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (PRECISIONS[precision], 0))
    labels = {"labelled_target": few_labels} if name == "auto" else {}
    job, folder = resolve_job(scene_job(scenes, **merge(SMALL, JOBS[name]), **labels)), JobFolder(tmp_path)
    hardware, train = partial(hardware_of, GPU, 1), partial(train_here, ProcessGroup(GPU))
    with pytest.raises(StoppedError):
        run_job(job, Store(tmp_path / "store"), replace(folder, listener=pause), hardware, train)
    result = run_job(job, Store(tmp_path / "store"), folder, hardware, train)
    assert result["costs"]["adapted"]["hardware"] == torch.cuda.get_device_name()
    assert {event["precision"] for _, event in folder.events.read() if "precision" in event} == {precision}


def test_a_model_from_the_gpu_gives_the_same_masks_on_a_cpu(scenes, tmp_path, capsys):
    settings = {"recipe": "self_training", "rounds": 0, "steps": {"source": 60}}
    job = write_job(tmp_path, scene_job(scenes, resources={"device": "cuda"}, **settings))
    outcome = dpl(capsys, "run", job, "--out", tmp_path / "out")
    assert (outcome.status, "Training on cuda" in outcome.err) == (0, True)
    image = load(min(scenes.glob("test/images/*")))
    masks = [load_model(tmp_path / "out/model", device=device).predict(image) for device in ("cpu", "cuda")]
    assert len(np.unique(masks[0])) > 1
    assert np.mean(masks[0] == masks[1]) > 0.99


@pytest.fixture(scope="module")
def workbench(tmp_path_factory):
    settings = ["segmenter.backbone=resnet14t", "size=[224, 64]", "training={crop: [224, 64], batch: 2}"]
    settings += ["translator={width: 8, batch: 2, crop: [72, 64]}"]
    return Workbench.build(tmp_path_factory.mktemp("bench"), GPU, parse_overrides(settings))


@pytest.mark.parametrize("step", ["segmenter", "translator", "dinov2"])
def test_a_tuned_step_is_the_plain_one(workbench, step, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    plain, tuned = (take(workbench, step, side, torch.float32) for side in ("plain", "tuned"))
    assert tuned[0] == pytest.approx(plain[0], rel=1e-3)
    assert errors(tuned[1], plain[1]).max() < 0.05


@pytest.mark.parametrize("step", ["segmenter", "translator", "dinov2"])
def test_in_bfloat16_a_tuned_step_strays_no_further_than_autocast_alone(workbench, step):
    skip_unless_native("bfloat16")
    losses, exact = take(workbench, step, "plain", torch.float32)
    plain, tuned = (take(workbench, step, side, torch.bfloat16) for side in ("plain", "tuned"))
    assert tuned[0] == pytest.approx(losses, rel=0.02)
    assert (errors(tuned[1], exact) < 1.5 * errors(plain[1], exact) + 0.01).all()
