"""What the service does when something hangs, is down or runs out. `test_lifecycle` has the kills."""

import os
import resource
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest

from dpl_core.store.stages import Store
from service.embedded.processes import free_port
from tests.helpers import DPL, long_job, noise, plan_of, save, scene_job, wait_for
from tests.service.serving import DRIVER, MLFLOW, TRAIN_CONTROLLER, WORKER, living, send, serve

pytestmark = pytest.mark.slow


@contextmanager
def frozen(processes):
    send(processes, signal.SIGSTOP)
    try:
        yield processes
    finally:
        send(processes, signal.SIGCONT)


def test_a_job_that_ray_cannot_even_stop_gets_a_new_attempt_and_the_old_one_harms_nothing(
    service, scenes, unbroken
):
    job_id = service.submit(long_job(scenes))
    service.training(job_id)
    parts = (WORKER, DRIVER, TRAIN_CONTROLLER, "ray::JobSupervisor")

    def files():
        kept = [*(service.home / "store/stages").rglob("*"), *service.folder(job_id).path.rglob("*")]
        return {path: path.read_bytes() for path in kept if path.is_file() and path.name != "job.log"}

    with frozen([process for part in parts for process in service.named(part)]) as old:
        assert service.weights(job_id) == unbroken
        assert "its heartbeat stopped, though Ray says that it runs" in service.reasons(job_id)
        assert len(living(old)) >= len(parts)
        wait_for(lambda: not any((service.folder(job_id).path / ".attempts").iterdir()))
        before, job = files(), service.job(job_id)
    wait_for(lambda: not living(old), seconds=60)
    assert {path: content for path, content in files().items() if ".attempts" not in path.parts} == before
    assert (service.job(job_id), job["attempts"]) == (job, 2)


def test_a_worker_that_is_frozen_or_stuck_in_a_read_is_replaced(service, own_scenes, unbroken):
    job_id, image = service.submit(long_job(own_scenes)), own_scenes / "source/images/0003.png"
    service.training(job_id)
    with frozen(service.named(WORKER)):
        service.training(job_id)
    assert "stopped answering" in service.reasons(job_id)

    kept, pipe = shutil.copy(image, own_scenes / "kept"), own_scenes / "pipe"
    os.mkfifo(pipe)
    pipe.replace(image)  # Opening it waits for ever, as on a dead file server.
    time.sleep(5)
    kept.replace(image)
    assert service.weights(job_id) == unbroken
    assert "made no step for 35 s" in service.folder(job_id).log.read_text()
    assert service.job(job_id)["attempts"] == 3


def test_training_never_waits_for_mlflow_which_later_gets_each_metric_once(service, scenes, mlflow):
    job_id = service.submit(long_job(scenes))
    service.training(job_id)
    run_id = service.job(job_id)["mlflow"]["run_id"]

    def steps():
        return sorted(point.step for point in mlflow.get_metric_history(run_id, "loss/source/source"))

    wait_for(steps)
    with frozen(service.named(MLFLOW)) as server:
        job = service.until(job_id, lambda job: job["state"] == "succeeded", seconds=240)
        assert not job["mlflow"]["up_to_date"]
        send(server)
    service.ended(job_id)
    assert steps() == list(range(20, 1001, 20))
    assert mlflow.get_run(run_id).info.status == "FINISHED"


def test_a_job_goes_on_while_the_database_is_down(service, scenes, postgres, unbroken):
    job_id = service.submit(long_job(scenes))
    service.training(job_id)
    postgres.stop()
    try:
        asked = [service.http.get(path) for path in ("/v1/jobs", f"/v1/jobs/{job_id}", "/readyz")]
        for response in (*asked, service.http.post("/v1/jobs", json=scene_job(scenes))):
            assert (response.status_code, response.headers["content-type"]) == (
                503,
                "application/problem+json",
            )
            assert "the database does not answer; running jobs go on" in response.json()["detail"]
        assert "dpl_database_up 0.0" in service.http.get("/metrics").text
        wait_for(service.folder(job_id).result.exists)
    finally:
        postgres.start()
    assert (service.weights(job_id), service.job(job_id)["attempts"]) == (unbroken, 1)


@contextmanager
def small_disk(folder):
    folder.mkdir(exist_ok=True)
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=16m", "small", folder], capture_output=True
    ).returncode:
        pytest.skip("needs the privilege to mount a filesystem")
    try:
        yield folder / "filler"
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_disk_is_named_and_a_damaged_checkpoint_gives_way_to_the_one_before(service, scenes, unbroken):
    store, document = Store(service.home / "store"), long_job(scenes)
    stage = plan_of(document).stages[0]
    with ExitStack() as stack:
        fillers = [stack.enter_context(small_disk(service.home / name)) for name in ("store", "jobs")]
        job_id = service.submit(document)
        service.training(job_id)
        wait_for(lambda: len(list(store.checkpoints(stage.key).glob("0*"))) > 1, interval=0.02)
        with frozen(service.named(WORKER)):
            for filler in fillers:
                with suppress(OSError):
                    filler.write_bytes(bytes(2**24))
        job = service.ended(job_id)
        assert (job["state"], job["attempts"], store.has(stage)) == ("failed", 1, False)
        assert "the disk is full. Free some room" in job["error"]["message"]

        gc = subprocess.run([DPL, "gc", "--yes"], env={**os.environ, "DPL_HOME": str(service.home)})
        assert gc.returncode == 0
        for filler in fillers:
            filler.unlink()
        before, newest = sorted(store.checkpoints(stage.key).iterdir())
        content = bytearray(newest.read_bytes())
        content[len(content) // 2] ^= 1
        newest.write_bytes(content)
        service.act(job_id, "resume")
        assert service.weights(job_id) == unbroken
        assert f"Resuming from step {int(before.name[:9])} " in service.folder(job_id).log.read_text()


def test_a_wait_for_a_node_that_never_comes_is_shown_and_ends(scenes, tmp_path):
    """The service is told that its cluster can grow, which it cannot."""
    settings = {
        "mlflow_url": f"http://127.0.0.1:{free_port()}",
        "autoscale": '[{"nodes": 1, "cpus": 64}]',
        "heartbeat_seconds": 10,
        "stall_seconds": 20,
    }
    with serve(tmp_path / "home", scenes, "--gpus=0", **settings) as growing:
        job_id = growing.submit(long_job(scenes, resources={"cpus": 64}))
        growing.until(job_id, lambda job: job["attempts"] == 2)
        growing.act(job_id, "cancel")
        assert "no node had room for its workers" in growing.reasons(job_id)
        stages = {event["stage"] for event in growing.events(job_id, "progress")}
        assert "waiting for the cluster to start 1 worker(s) with 64 CPU(s) each" in stages


def failure(service, job_id):
    job = service.ended(job_id)
    assert (job["state"], job["attempts"]) == ("failed", 1)
    return job["error"]["message"]


def test_too_little_memory_is_named_and_not_tried_again(service, scenes):
    document = scene_job(
        scenes, steps={"source": 200}, translator={"crop": [4096, 4096]}, resources={"cpus": 1}
    )
    job_id = service.submit(document)
    service.training(job_id)
    [worker] = service.named(WORKER)
    worker.rlimit(resource.RLIMIT_AS, (worker.memory_info().vms + 2**29,) * 2)
    assert failure(service, job_id).startswith("naive-translator: out of memory. Lower training.batch")


def test_an_unforeseen_error_is_shown_with_its_traceback_and_not_tried_again(service, scenes, finished):
    source = finished.stage("source")
    copy = shutil.copytree(
        finished.store.folder(source.key), Store(service.home / "store").folder(source.key)
    )
    (copy / "segmenter.safetensors").write_bytes(b"")
    job_id = service.submit(scene_job(scenes))
    assert "SafetensorError" in (message := failure(service, job_id))
    assert "report it with the traceback" in message
    assert "in load_weights" in service.folder(job_id).log.read_text()


def test_data_that_changes_under_a_job_or_between_its_attempts_is_named(service, own_scenes):
    job_id = service.submit(long_job(own_scenes))
    service.training(job_id)
    save(own_scenes / "new.png", noise(size=(121, 83))).replace(own_scenes / "source/images/0003.png")
    assert "0003.png has changed since the job began" in failure(service, job_id)

    service.act(job_id, "resume")
    job = service.ended(job_id)
    assert (job["state"], job["attempts"]) == ("failed", 2)
    assert job["error"]["message"].startswith(f"source: {own_scenes}/source/images/0003.png has changed")
