"""`dpl doctor`, and what is said of a GPU that torch cannot use."""

from itertools import count

import pytest
import torch

from dpl_core import load_model
from dpl_core.bench import doctor
from dpl_core.tasks.train_segmenter import segmenter_spec
from dpl_core.training.nvidia import gpu_problem
from tests.helpers import dpl, scene_job, write_job


@pytest.fixture
def old_driver(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 535.104.05\n")
    (tmp_path / "nvidia-smi").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")


def test_an_old_driver_is_named_by_the_doctor_and_by_a_job_but_stops_no_prediction(
    old_driver, scenes, finished, tmp_path, capsys
):
    checked = dpl(capsys, "doctor", "--json")
    [check] = checked.json["checks"]
    assert (checked.status, checked.json["ok"]) == (1, False)
    assert "needs driver 580 or later, and this is 535.104.05. Update the driver" in check["detail"]
    job = write_job(tmp_path, scene_job(scenes, resources={"device": "auto"}))
    assert dpl(capsys, "run", job, "--out", tmp_path / "out", "--json").json["problems"] == [check["detail"]]
    assert load_model(finished.folder.model).device.type == "cpu"


@pytest.mark.parametrize(
    ("capability", "usable"),
    [((7, 0), False), ((7, 5), True), ((8, 9), True), ((9, 0), False), ((13, 0), True)],
)
def test_a_card_needs_kernels_in_torchs_build(monkeypatch, capability, usable):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_120", "compute_120"])
    assert (gpu_problem() is None) == usable


def test_a_sound_cpu_passes_and_wrong_arithmetic_does_not(monkeypatch, capsys):
    monkeypatch.setitem(doctor.PRESETS, "other", ("smoke",))
    sound = dpl(capsys, "doctor", "--device", "cpu", "--json")
    assert (sound.status, sound.json["ok"], len(sound.json["checks"])) == (0, True, 5)
    assert "s a step" in sound.json["checks"][-1]["detail"]

    built = count()

    def with_a_fault(stage, store, group):
        spec, segmenters, batches = segmenter_spec(stage, store, group)
        with torch.no_grad():
            segmenters[0].head.classifier.weight.mul_(-3 if next(built) % 2 else 1)
        return spec, segmenters, batches

    monkeypatch.setitem(doctor.PRESETS, "other", ())
    monkeypatch.setattr(doctor, "segmenter_spec", with_a_fault)
    failed = [check for check in doctor.run_checks("cpu") if not check.ok]
    assert [check.name for check in failed] == ["agreement on convolutions", "agreement on a transformer"]
    assert "Reinstall" in failed[0].detail
