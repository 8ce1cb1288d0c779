"""The controller's decisions, with a real database and a cluster that only records its launches."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

import pytest
from sqlalchemy import func, select, update

from dpl_core.store.holds import hold, read_holds
from service.embedded.processes import free_port
from service.jobs.cluster import connect
from service.jobs.reconciler import Reconciler
from service.jobs.tables import JobRow
from service.settings import NodeGroup
from tests.helpers import scene_job, wait_for
from tests.service.recording_ray import RecordingRay, recording_ray
from tests.service.serving import Api, serve
from workers.attempt import DISK_FULL, HOME_UNSEEN
from workers.setbacks import MAX_SETBACKS

HEAD, GPU_NODE = {"CPU": 4}, {"CPU": 8, "GPU": 1}


@dataclass(frozen=True)
class Controller(Api):
    ray: RecordingRay
    reconciler: Reconciler

    def settle(self):
        for _ in range(4):
            self.reconciler.tick()
        return self.ray.running()


@pytest.fixture
def controller(api, context):
    with recording_ray(HEAD, GPU_NODE, GPU_NODE) as ray:
        cluster = connect(ray.url, None, python="python", embedded=False)
        yield Controller(
            api, context.settings.home, ray, Reconciler(context.database, cluster, context.settings)
        )


@pytest.fixture
def job(scenes):
    return scene_job(scenes, resources={"device": "auto"})


def test_a_job_is_given_up_only_when_it_keeps_dying_without_getting_further(controller, job):
    job_id = controller.submit(job)
    for fraction in [0.1 * count for count in range(1, 9)] + [0.8] * (MAX_SETBACKS - 1):
        [attempt] = controller.settle()
        progress = {"stage": "source", "step": 1, "steps": 9, "fraction": fraction, "eta_seconds": None}
        attempt.job_folder.events.append("progress", **progress)
        controller.ray.kill(attempt, 1, "not text: \0 \udcff")
    assert controller.settle() == []
    assert "interrupted 5 times without getting further" in controller.job(job_id)["error"]["message"]
    controller.act(job_id, "resume")
    controller.ray.kill(*controller.settle())
    assert controller.settle()


@pytest.mark.parametrize(
    ("status", "mention"), [(DISK_FULL, "disk is full"), (HOME_UNSEEN, "node n7 cannot use")]
)
def test_a_driver_that_could_write_nothing_is_understood_by_its_exit_status(controller, job, status, mention):
    job_id = controller.submit(job)
    controller.ray.kill(*controller.settle(), status, "last available logs:\nnode n7 cannot use /x\n")
    assert controller.settle() == []
    assert mention in controller.job(job_id)["error"]["message"]


def test_ray_is_asked_only_about_an_attempt_whose_heart_does_not_beat(controller, job):
    job_id = controller.submit(job)
    [attempt] = controller.settle()
    attempt.own.heartbeat.touch()
    controller.ray.kill(attempt)
    assert (controller.settle(), controller.job(job_id)["state"]) == ([], "running")
    wait_for(controller.settle, seconds=10)


def test_a_job_that_lost_its_gpu_waits_for_another_and_never_moves_to_the_cpu(controller, job):
    job_id = controller.submit(job)
    controller.ray.kill(*controller.settle())
    controller.ray.nodes = [HEAD]
    assert (controller.settle(), controller.job(job_id)["waiting_for"]) == (
        [],
        "a GPU, and the cluster has none",
    )
    controller.ray.nodes = [HEAD, GPU_NODE]
    assert [attempt.placement.device for attempt in controller.settle()] == ["cuda"]


def test_a_cluster_scaled_to_zero_is_given_as_many_jobs_as_it_can_grow_for(controller, context, job):
    settings = context.settings.model_copy(update={"autoscale": (NodeGroup(nodes=2, cpus=8, gpus=1),)})
    controller.ray.nodes = [HEAD]
    for _ in range(3):
        controller.submit(job)
    Reconciler(context.database, controller.reconciler.cluster, settings).tick()
    assert [attempt.placement.device for attempt in controller.ray.running()] == ["cuda", "cuda"]


def test_a_second_set_of_workers_is_lent_only_while_no_other_job_needs_it(controller, job):
    controller.submit(job)
    [first] = controller.settle()
    assert first.side_by_side

    def ask():
        first.own.request.touch()
        controller.settle()
        assert not first.own.request.exists()
        return first.own.grant.exists()

    assert ask()
    controller.submit(job)
    assert controller.settle() == [first]
    first.own.grant.unlink()
    assert not ask()
    assert len(controller.settle()) == 2


def test_a_deleted_job_is_stopped_and_goes_only_when_mlflow_has_it_all(controller, context, job):
    job_id = controller.submit(job)
    controller.settle()
    folder = controller.folder(job_id)
    folder.events.append("results_written")
    hold(context.settings.store, folder.path, [])
    controller.http.delete(f"/v1/jobs/{job_id}")
    assert (controller.settle(), folder.path.exists()) == ([], True)
    assert not list(read_holds(context.settings.store))
    for mirrored, stays in (
        ({"mirrored_offset": folder.events.size()}, True),
        ({"mirrored_version": JobRow.version}, False),
    ):
        with context.database.begin() as session:
            assert session.execute(update(JobRow).values(mirrored)).rowcount == 1
        assert (controller.settle(), folder.path.exists()) == ([], stays)
    with context.database() as session:
        assert session.scalar(select(func.count()).select_from(JobRow)) == 0


@pytest.mark.slow
def test_two_controllers_racing_for_200_jobs_start_each_once(postgres, scenes, tmp_path):
    with recording_ray({"CPU": 40}) as ray, ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        urls = {"database_url": postgres.new_database(), "ray_url": ray.url}

        def start(_):  # Together, so that they also race to migrate the database and to make the token.
            no_mlflow = f"http://127.0.0.1:{free_port()}"
            return stack.enter_context(serve(tmp_path / "home", scenes, mlflow_url=no_mlflow, **urls))

        controllers = list(pool.map(start, range(2)))
        document = scene_job(scenes, resources={"cpus": 1})
        ids = list(pool.map(lambda number: controllers[number % 2].submit(document), range(200)))

        def all_done():
            running = ray.running()
            assert len(running) <= 40
            for attempt in running:
                ray.finish(attempt)
            done = controllers[0].http.get("/v1/jobs", params={"state": "succeeded", "limit": 200})
            return len(done.json()["items"]) == 200

        wait_for(all_done, interval=0.5)
        assert Counter(attempt.folder.name for attempt in ray.launches.values()) == dict.fromkeys(ids, 1)
        assert {controllers[1].job(job_id)["attempts"] for job_id in ids} == {1}
    starts = [log.read_text().count("is running") for log in tmp_path.glob("home-*.log")]
    assert (sum(starts), all(starts)) == (200, True)
