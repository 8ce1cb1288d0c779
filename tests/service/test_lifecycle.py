"""Services that are started for one test."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from functools import partial
from pathlib import Path

import pytest
import torch

from tests.helpers import REPOSITORY, long_job, scene_job
from tests.service.serving import DRIVER, RAY_HEAD, RAYLET, WORKER, living, send, serve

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


def test_a_job_outlives_every_kill_and_a_pause_and_ends_with_the_weights_of_an_unbroken_run(
    scenes, tmp_path, unbroken
):
    """`training` allows four minutes for the job to go on, since another test shares the cores."""
    start = partial(serve, tmp_path / "home", scenes, "--gpus=0")
    with start() as service:
        job_id = service.submit(long_job(scenes))
        service.training(job_id)
        for part in (WORKER, DRIVER, RAYLET, RAY_HEAD):
            send(service.named(part))
            service.training(job_id)
        send(service.family())
    with start() as service:
        service.training(job_id)
        orphans = service.family()
        send(service.named(WORKER), signal.SIGSTOP)  # Or it would finish while the API is away.
        service.process.kill()
        service.process.wait()
    with start() as service:
        assert not living(orphans)
        service.training(job_id)
        service.act(job_id, "pause")
        service.wait_until_idle()
    with start() as service:
        assert service.job(job_id)["state"] == "paused"
        service.act(job_id, "resume")
        assert service.weights(job_id) == unbroken
        assert service.job(job_id)["attempts"] == 8
        assert [event["step"] for event in service.events(job_id, "losses")] == list(range(20, 1001, 20))
        assert len(service.events(job_id, "results_written")) == 1
        first, *_ = service.events(job_id, "planned")
        checks = [
            event for event in service.events(job_id, "progress") if event["stage"].startswith("check/")
        ]
        assert max(event["time"] for event in checks) <= first["time"]  # The files were read once.
    log = service.folder(job_id).log.read_text()
    resumed = [int(step) for step in re.findall(r"Resuming from step (\d+)", log)]
    assert (len(resumed), resumed) == (7, sorted(set(resumed)))
    assert f"Stopped after step {resumed[-1]} " in log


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
