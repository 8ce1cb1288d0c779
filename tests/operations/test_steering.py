"""Pause, cancel and delete, at different moments."""

import re

import pytest

from tests.helpers import dpl, long_job, scene_job, wait_for
from tests.service.serving import WORKER

pytestmark = pytest.mark.slow

MOMENTS = {
    "running": lambda job: job["state"] == "running",
    "starting workers": lambda job: (job["progress"] or {}).get("stage") == "starting workers",
    "training": lambda job: (job["progress"] or {}).get("stage") == "source",
}


@pytest.fixture
def cli(service, monkeypatch, capsys):
    monkeypatch.setenv("DPL_HOME", str(service.home))
    return lambda *arguments: dpl(capsys, *arguments, "--json").json


@pytest.mark.parametrize(
    ("action", "moment"),
    [
        ("pause", "running"),
        ("pause", "starting workers"),
        ("cancel", "starting workers"),
        ("delete", "running"),
    ],
)
def test_an_early_stop_frees_everything_within_30_seconds(service, scenes, cli, action, moment):
    job_id = service.submit(long_job(scenes, steps={"source": 10**7}))
    service.until(job_id, MOMENTS[moment])
    cli(action, job_id)
    wait_for(lambda: 'dpl_resources_held{resource="CPU"} 0.0' in service.http.get("/metrics").text, 30)
    service.wait_until_idle()


def test_cancel_frees_the_workers_for_the_next_job(service, scenes, cli):
    endless, waiting = (service.submit(scene_job(scenes, steps={"source": 10**7})) for _ in range(2))
    assert "CPU" in service.until(waiting, lambda job: job["waiting_for"])["waiting_for"]
    job = service.until(endless, lambda job: job["progress"] and job["progress"]["eta_seconds"])
    assert (job["progress"]["stage"], job["progress"]["steps"]) == ("source", 10**7)
    assert service.named(WORKER)
    assert cli("cancel", endless)["state"] == "cancelled"
    service.until(waiting, MOMENTS["running"], seconds=30)


def test_two_workers_pause_without_losing_a_step_and_a_deleted_job_leaves_only_its_run(
    service, scenes, cli, mlflow
):
    job_id = service.submit(scene_job(scenes, steps={"source": 10**7}, resources={"workers": 2}))
    run_id = service.until(job_id, MOMENTS["training"])["mlflow"]["run_id"]
    assert cli("pause", job_id)["state"] == "paused"
    service.wait_until_idle()
    paused_at = service.job(job_id)["progress"]["step"]
    assert cli("gc", "--yes", "--finished")["bytes"] == 0
    cli("resume", job_id)
    service.until(job_id, MOMENTS["training"])
    log = service.folder(job_id).log.read_text()
    stopped, resumed = re.findall(r"(?:Stopped after|Resuming from) step (\d+)", log)
    assert stopped == resumed == str(paused_at)

    cli("delete", job_id)
    assert service.http.get(f"/v1/jobs/{job_id}").status_code == 404
    service.wait_until_idle()
    wait_for(lambda: not service.folder(job_id).path.exists(), 30)
    wait_for(lambda: mlflow.get_run(run_id).info.status == "KILLED", 30)
    assert cli("gc", "--yes")["checkpoints"]["count"] == 1
