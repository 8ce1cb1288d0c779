"""Whole jobs on a simulated CUDA device, in both of its precisions."""

import json
import shutil
import subprocess
import sys

import pytest
import torch

from dpl_core.data.scenes import write_scenes
from dpl_core.spec.documents import merge
from dpl_core.store.folders import JobFolder
from tests.gpu.jobs import PAPER, PRECISIONS, SMALL
from tests.gpu.simulation import build_stand_in
from tests.helpers import REPOSITORY, labelled, scene_job

pytestmark = pytest.mark.slow


def test_jobs_pause_and_end_in_both_precisions_and_a_stray_cpu_tensor_is_caught(tmp_path):
    if not (torch.version.cuda and shutil.which("g++")):
        pytest.skip("needs torch's CUDA build, and g++")
    write_scenes(tmp_path, train=3, test=2, size=(64, 48))
    write_scenes(tmp_path / "few", train=0, test=1, size=(64, 48), seed=1)
    jobs = {
        "auto": {
            "preset": "auto",
            "student": {"steps": 1},
            "labelled_target": labelled(tmp_path / "few/test"),
        },
        "dry-run-of-vfm-uda": {"preset": "vfm-uda"},
        "paper": PAPER,
        "planted": {"preset": "auto"},
    }
    library, running = build_stand_in(tmp_path), {}
    for precision, capability in PRECISIONS.items():
        (folder := tmp_path / precision).mkdir()
        for name, settings in jobs.items():
            (folder / f"{name}.json").write_text(json.dumps(scene_job(tmp_path, **merge(SMALL, settings))))
        command = [sys.executable, "-m", "tests.gpu.simulated_run", library, str(capability), folder]
        running[precision] = subprocess.Popen(command, cwd=REPOSITORY, stdout=subprocess.PIPE, text=True)
    printed = {precision: process.communicate()[0] for precision, process in running.items()}

    for precision, process in running.items():
        assert (process.returncode, "tensors of the CPU and of the GPU" in printed[precision]) == (0, True)
        for name in list(jobs)[:-1]:
            folder = JobFolder(tmp_path / precision / name / "out")
            events = [event for _, event in folder.events.read()]
            devices = [(event["device"], event["precision"]) for event in events if event["type"] == "device"]
            assert (set(devices), len(devices) > 1) == ({("cuda", precision)}, True)
            assert json.loads(folder.result.read_text())["costs"]["adapted"]["hardware"] == "a simulated GPU"
            tried = [event for event in events if event.get("stage", "").startswith("trying round-1")]
            assert bool(tried) == ("dry-run" in name)
