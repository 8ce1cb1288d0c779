"""The controller's decisions, with a real database and a cluster that only records its launches."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest
from sqlalchemy import func, select, update

from dpl_core import background
from dpl_core.store.pins import pin, read_pins
from service.embedded.processes import free_port
from service.jobs import scheduler
from service.jobs.cluster import connect
from service.jobs.queue import MAX_PASSES
from service.jobs.reconciler import Reconciler
from service.jobs.tables import JobRow
from service.settings import NodeGroup
from tests.helpers import scene_job, wait_for
from tests.service.recording_ray import RecordingRay, recording_ray
from tests.service.serving import Api, serve
from workers.attempt import DISK_FULL, HOME_UNSEEN
from workers.retries import MAX_TRIES

HEAD, GPU_NODE = {"CPU": 4}, {"CPU": 8, "GPU": 1}


@dataclass(frozen=True)
class Controller(Api):
    ray: RecordingRay
    reconciler: Reconciler
    clock: SimpleNamespace

    def with_settings(self, **changes):
        old = self.reconciler
        return replace(
            self, reconciler=Reconciler(old.database, old.cluster, old.settings.model_copy(update=changes))
        )

    def after(self, seconds):
        """Lets time pass for the controller, and gives the attempts that then run."""
        self.reconcile()
        self.clock.skipped += seconds
        with self.reconciler.database.begin() as session:
            session.execute(update(JobRow).values(updated_at=JobRow.updated_at - seconds))
        return self.reconcile()

    def reconcile(self):
        for _ in range(4):
            self.reconciler.tick()
        return self.ray.running()


@pytest.fixture
def controller(api, context, monkeypatch):
    clock = SimpleNamespace(skipped=0, monotonic=lambda: time.monotonic() + clock.skipped)
    monkeypatch.setattr(background, "time", clock)
    with recording_ray(HEAD, GPU_NODE, GPU_NODE) as ray:
        cluster = connect(ray.url, None, embedded=False)
        reconciler = Reconciler(context.database, cluster, context.settings)
        yield Controller(api, context.settings.home, ray, reconciler, clock)


@pytest.fixture
def job(scenes):
    return scene_job(scenes, resources={"device": "auto"})


def report(attempt, fraction, **details):
    progress = {"stage": "source", "step": 1, "steps": 9, "fraction": fraction, "eta_seconds": None}
    attempt.job_folder.events.append("progress", **progress, **details)


def test_a_job_is_given_up_only_when_it_keeps_dying_without_getting_further(controller, job):
    job_id = controller.submit(job)
    for fraction in [0.1 * count for count in range(1, 9)] + [0.8] * (MAX_TRIES - 1):
        [attempt] = controller.reconcile() or controller.after(270)
        report(attempt, fraction)
        controller.ray.kill(attempt, 1, "not text: \0 \udcff")
    assert controller.reconcile() == []
    assert "interrupted 5 times without getting further" in controller.job(job_id)["error"]["message"]
    controller.act(job_id, "resume")
    controller.ray.kill(*controller.reconcile())
    assert controller.reconcile()


def test_retries_wait_longer_each_time_and_say_so(controller, job):
    job_id = controller.submit(job)
    controller.ray.kill(*controller.reconcile())
    for number, seconds in [(3, 30), (4, 90), (5, 270)]:
        controller.ray.kill(*controller.reconcile())
        assert controller.after(seconds - 10) == []
        assert f"try {number} of 5, which starts {seconds} s after" in controller.job(job_id)["waiting_for"]
        assert controller.after(10)


def test_a_restart_of_the_cluster_counts_only_against_a_job_that_was_at_work_and_got_no_further(
    controller, job
):
    job_id = controller.submit(job)

    def restart(*fraction, **details):
        [attempt] = controller.reconcile() or controller.after(270)
        if fraction:
            report(attempt, *fraction, **details)
        controller.ray.jobs.clear()

    for number in range(1, MAX_TRIES + 1):
        restart(0.1 * number)
    for _ in range(MAX_TRIES):
        restart()
        restart(0.5, waiting=True)
    for _ in range(MAX_TRIES - 1):
        restart(0.5)
    assert controller.reconcile() == []
    assert controller.job(job_id)["error"]["message"].endswith("The last time, the cluster was restarted")


@pytest.mark.parametrize(
    "autoscale", [(), (NodeGroup(nodes=2, cpus=8, gpus=1),)], ids=["fixed", "autoscaled"]
)
@pytest.mark.parametrize(("status", "mention"), [(401, "DPL_RAY_TOKEN"), (503, "503"), (200, "not Ray's")])
def test_a_queued_job_names_rays_refusal_and_does_not_wait_for_ever(
    controller, job, autoscale, status, mention
):
    controller = controller.with_settings(autoscale=autoscale)
    controller.ray.errors["/"] = status
    job_id = controller.submit(job)
    controller.after(1700)
    assert mention in controller.job(job_id)["waiting_for"]
    controller.after(101)
    assert mention in controller.job(job_id)["error"]["message"]


def test_a_job_that_ray_will_not_take_says_so_and_is_given_up(controller, job):
    controller.ray.errors["/api/jobs"] = 403
    job_id = controller.submit(job)
    controller.reconcile()
    assert "refuses the service with 403" in controller.job(job_id)["waiting_for"]
    for _ in range(3 * MAX_TRIES):
        controller.after(300)
    assert "DPL_RAY_TOKEN to the cluster's token), 5 times" in controller.job(job_id)["error"]["message"]


def test_a_job_ends_and_frees_its_resources_though_ray_only_gives_errors(controller, job):
    job_id = controller.submit(job)
    [attempt] = controller.reconcile()
    controller.ray.errors["/"] = 500
    controller.ray.finish(attempt)
    controller.after(61)
    assert (controller.job(job_id)["state"], attempt.own.path.exists()) == ("succeeded", False)


def test_waits_for_a_driver_to_start_and_for_a_node_to_join_end(controller, job, scenes):
    pending, too_large = controller.submit(job), controller.submit(scene_job(scenes, resources={"cpus": 9}))
    [attempt] = controller.reconcile()
    controller.ray.jobs[attempt.id]["status"] = "PENDING"
    controller.after(11)
    assert controller.job(pending)["waiting_for"] == "Ray to start its driver"
    controller.after(scheduler.NODE_WAIT_HOURS * 3600)
    assert "Ray did not start its driver" in controller.reasons(pending)
    assert "for 1 worker(s) with 9 CPU(s) each" in controller.job(too_large)["error"]["message"]


def test_a_job_starts_only_when_one_node_has_room_for_each_worker(controller, scenes):
    controller.ray.nodes = [{"CPU": 8}, {"CPU": 8}]
    *_, third = [controller.submit(scene_job(scenes, resources={"cpus": 5})) for _ in range(3)]
    first, second = controller.reconcile()
    assert "5 CPU(s) each; earlier jobs leave room for 0" in controller.job(third)["waiting_for"]
    controller.act(third, "pause")
    second.own.request.touch()
    controller.reconcile()
    assert not second.own.grant.exists()
    controller.act(third, "resume")
    controller.ray.finish(first)
    assert [attempt.folder.name for attempt in controller.reconcile()][1:] == [third]


def test_jobs_start_by_priority_and_then_in_turns_and_say_whom_they_wait_for(controller, context, scenes):
    controller.ray.nodes = [HEAD]

    def submit(owner, **settings):
        login = {"Authorization": f"Bearer {tokens[owner]}"}
        return controller.http.post("/v1/jobs", json=scene_job(scenes, **settings), headers=login).json()[
            "id"
        ]

    tokens = {name: context.sign_in.people.create(name) for name in ("lab-a", "lab-b")}
    first = submit("lab-a")
    controller.reconcile()
    second, other, urgent = submit("lab-a"), submit("lab-b"), submit("lab-a", priority=1)
    sweep = controller.submit({"job": scene_job(scenes, priority=2), "seeds": [0]})
    controller.reconcile()
    assert controller.job(other)["waiting_for"].endswith(f"held by lab-a's job {first}")
    for _ in range(4):
        controller.ray.finish(*controller.ray.running())
        controller.reconcile()
    order = [(attempt.folder.name, attempt.owner) for attempt in controller.ray.launches.values()]
    assert order == [
        (first, "lab-a"),
        (sweep, "admin"),
        (urgent, "lab-a"),
        (other, "lab-b"),
        (second, "lab-a"),
    ]


def test_small_jobs_pass_a_large_one_only_so_often_even_across_restarts(controller, scenes):
    controller.ray.nodes = [HEAD]
    small = scene_job(scenes, resources={"cpus": 1})
    controller.submit(small)
    large = controller.submit(scene_job(scenes))
    for _ in range(MAX_PASSES):
        controller.submit(small)
        controller.ray.finish(controller.with_settings().reconcile()[1])
    late = controller.submit(small)
    controller.ray.finish(*controller.reconcile())
    assert controller.job(late)["waiting_for"] == f"admin's job {large}, which is next in line"
    assert [attempt.folder.name for attempt in controller.reconcile()] == [large]


@pytest.mark.parametrize(
    ("status", "mention"), [(DISK_FULL, "disk is full"), (HOME_UNSEEN, "node n7 cannot use")]
)
def test_a_driver_that_could_write_nothing_is_understood_by_its_exit_status(controller, job, status, mention):
    job_id = controller.submit(job)
    controller.ray.kill(*controller.reconcile(), status, "last available logs:\nnode n7 cannot use /x\n")
    assert controller.reconcile() == []
    assert mention in controller.job(job_id)["error"]["message"]


def test_ray_is_asked_only_about_an_attempt_that_does_not_renew_its_lease(controller, job):
    job_id = controller.submit(job)
    [attempt] = controller.reconcile()
    attempt.own.lease.path.touch()
    controller.ray.kill(attempt)
    assert (controller.reconcile(), controller.job(job_id)["state"]) == ([], "running")
    wait_for(controller.reconcile, seconds=10)


def test_a_job_that_lost_its_gpu_waits_for_another_and_never_moves_to_the_cpu(controller, job):
    job_id = controller.submit(job)
    controller.ray.kill(*controller.reconcile())
    controller.ray.nodes = [HEAD]
    assert (controller.reconcile(), controller.job(job_id)["waiting_for"]) == (
        [],
        "a GPU, and the cluster has none",
    )
    controller.ray.nodes = [HEAD, GPU_NODE]
    assert [attempt.placement.device for attempt in controller.reconcile()] == ["cuda"]


def test_a_cluster_scaled_to_zero_is_given_as_many_jobs_as_it_can_grow_for(controller, context, job):
    settings = context.settings.model_copy(update={"autoscale": (NodeGroup(nodes=2, cpus=8, gpus=1),)})
    controller.ray.nodes = [HEAD]
    for _ in range(3):
        controller.submit(job)
    Reconciler(context.database, controller.reconciler.cluster, settings).tick()
    assert [attempt.placement.device for attempt in controller.ray.running()] == ["cuda", "cuda"]


def test_a_second_set_of_workers_is_lent_only_while_no_other_job_needs_it(controller, job):
    controller.submit(job)
    [first] = controller.reconcile()
    assert first.side_by_side

    def ask():
        first.own.request.touch()
        controller.reconcile()
        assert not first.own.request.exists()
        return first.own.grant.exists()

    assert ask()
    controller.submit(job)
    assert controller.reconcile() == [first]
    first.own.grant.unlink()
    assert not ask()
    assert len(controller.reconcile()) == 2


def test_a_deleted_job_is_stopped_and_goes_only_when_mlflow_has_it_all(controller, context, job, monkeypatch):
    monkeypatch.setattr("service.jobs.attempts.GRACE_SECONDS", 0)  # This driver does not stop by itself.
    job_id = controller.submit(job)
    controller.reconcile()
    folder = controller.folder(job_id)
    folder.events.append("results_written")
    pin(context.settings.store, folder.path, [])
    controller.http.delete(f"/v1/jobs/{job_id}")
    assert (controller.reconcile(), folder.path.exists()) == ([], True)
    assert not list(read_pins(context.settings.store))
    for mirrored, stays in (
        ({"mirrored_offset": folder.events.size()}, True),
        ({"mirrored_version": JobRow.version}, False),
    ):
        with context.database.begin() as session:
            assert session.execute(update(JobRow).values(mirrored)).rowcount == 1
        assert (controller.reconcile(), folder.path.exists()) == ([], stays)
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
