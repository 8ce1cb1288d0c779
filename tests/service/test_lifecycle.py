"""Services that are started for one test."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import torch

from tests.helpers import REPOSITORY, scene_job, wait_for
from tests.service.serving import living, serve

pytestmark = pytest.mark.slow


def test_two_jobs_get_the_one_gpu_in_turn(scenes, tmp_path):
    """Ray only declares this GPU where there is none. The jobs then fail, rather than use the CPU."""
    with serve(tmp_path / "home", scenes, "--gpus=1") as service:
        ids = [
            service.submit(scene_job(scenes, seed=seed, resources={"device": device, "cpus": 1}))
            for seed, device in enumerate(["cuda", "auto"])
        ]
        assert "GPU" in service.until(ids[1], lambda job: job["waiting_for"])["waiting_for"]
        jobs = [service.ended(job_id) for job_id in ids]
        [first], [second] = (service.events(job_id, "worker_started") for job_id in ids)
        assert first["gpus"] == second["gpus"] != []
        assert (
            first["time"]
            < service.events(ids[0], "state")[-1]["time"]
            <= service.events(ids[1], "state")[1]["time"]
        )
        for job in jobs:
            assert job["device"] == "cuda"
            if not torch.cuda.is_available():
                assert "torch cannot use it" in job["error"]["message"]
                assert service.events(job["id"], "stage_started") == []


def test_a_job_goes_on_after_the_service_is_killed_and_started_again(scenes, tmp_path):
    document = scene_job(scenes, steps={"source": 1000}, test=None, checkpoint_seconds=0)
    with serve(tmp_path / "home", scenes, "--gpus=0") as service:
        job_id = service.submit(document)
        wait_for(lambda: service.events(job_id, "losses"))
        orphans = service.family()
        service.process.kill()
        service.process.wait()
    with serve(tmp_path / "home", scenes, "--gpus=0") as service:
        assert not living(orphans)
        job = service.ended(job_id)
        assert (job["state"], job["attempts"]) == ("succeeded", 2)
        steps = [event["step"] for event in service.events(job_id, "losses") if event["stage"] == "source"]
        assert steps == list(range(20, 1001, 20))


def test_the_service_needs_only_loopback_and_leaves_no_process(scenes, tmp_path):
    if not shutil.which("ip") or subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("needs `ip`, and the privilege to make a network namespace")
    inside = [sys.executable, "-m", "tests.service.isolated_run", scenes, tmp_path]
    command = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *inside]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert seen["state"] == "succeeded"
    assert "127.0.0.1" in seen["listening"]
    assert set(seen["listening"]) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert seen["processes"] > 10
    assert (seen["left"], seen["exit_status"]) == ([], 0)


def test_the_demo_from_a_wheel_outside_the_checkout(tmp_path):
    """A new environment gets the wheel, and borrows only the dependencies from this one."""
    run = {"check": True, "cwd": tmp_path, "env": {**os.environ, "DPL_HOME": str(tmp_path / "home")}}
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, REPOSITORY], **run)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], **run)
    [wheel], [packages] = tmp_path.glob("*.whl"), tmp_path.glob("env/lib/*/site-packages")
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", "env", "install", "--no-deps", "--no-index", wheel], **run
    )
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    job = json.loads(
        subprocess.run([tmp_path / "env/bin/dpl", "demo", "--json"], stdout=subprocess.PIPE, **run).stdout
    )
    scores = {name: score["miou"] for name, score in job["result"]["scores"].items()}
    assert scores["adapted"] >= 10 + max(scores["source_only"], scores["source_only_long"])
    assert Path(job["folder"], "report.html").is_file()
    assert job["mlflow"]["up_to_date"]
