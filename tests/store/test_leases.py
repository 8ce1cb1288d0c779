"""Jobs that share a store, with their stages' real work replaced by a record of it."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import pytest

from dpl_core import run as running
from dpl_core.errors import StoppedError
from dpl_core.run import JobRun, train_here
from dpl_core.store import leases
from dpl_core.store.folders import JobFolder
from dpl_core.store.keys import with_inputs
from dpl_core.store.leases import Lease, require_lease
from dpl_core.store.stages import Store
from dpl_core.tasks import runner
from tests.helpers import CPU, plan_of, scene_job


@pytest.fixture
def job(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(running, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(leases, "RENEWAL_SECONDS", 0.02)
    return lambda name, **settings: JobRun(
        plan_of(scene_job(scenes, **settings)), Store(tmp_path / "store"), JobFolder(tmp_path / name)
    )


@contextmanager
def computing(action=lambda stage: time.sleep(0.005)):
    computed = []

    def task(stage, context):
        assert all(map(context.store.has, stage.inputs()))
        action(stage)
        computed.append(stage.key)
        return {}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "TASKS", dict.fromkeys(runner.TASKS, task))
        yield computed


def events(run, kind):
    return [event for _, event in run.folder.events.read() if event["type"] == kind]


def complete(run, stages):
    run.complete(stages, lambda stages: run.compute(CPU, stages))


def test_jobs_at_the_same_time_compute_each_stage_once_and_each_reports_all_of_its_own(job):
    variants = [
        {},
        {"rounds": 3},
        {"dual_weight": 0.1},
        {"correction": {"margin": 0.1}},
        {"steps": {"dpit": 9}},
    ]
    runs = [job(str(number), **settings) for number, settings in enumerate(variants)]
    with computing() as computed, ThreadPoolExecutor(len(runs)) as pool:
        list(pool.map(lambda run: train_here(CPU, run), runs))
    assert Counter(computed) == {stage.key: 1 for run in runs for stage in run.plan.stages}
    assert any(event.get("waiting") for run in runs for event in events(run, "progress"))
    for run in runs:
        assert [each["key"] for each in events(run, "stage_finished")] == [
            each.key for each in run.plan.stages
        ]


def test_a_job_that_fails_gives_up_its_lease(job):
    run = job("failing")
    with computing(lambda stage: 1 / 0), pytest.raises(ZeroDivisionError):
        train_here(CPU, run)
    assert run.store.lease(run.plan.stages[0], "another").acquire()


def test_a_lease_passes_to_another_job_only_once_it_is_no_longer_renewed(job, monkeypatch):
    monkeypatch.setattr(running, "EXPIRY_SECONDS", 0.5)
    run = job("waiting")
    other = run.store.lease(run.plan.stages[0], "another")
    other.acquire()
    with computing(), ThreadPoolExecutor() as pool, other.renewing():
        waiting = pool.submit(complete, run, run.plan.stages[:1])
        time.sleep(1.5)
        assert not waiting.done()
        monkeypatch.setattr("os.utime", lambda _: None)
        waiting.result(timeout=10)


def test_a_job_waits_only_for_the_stage_that_another_is_computing(job):
    first, needs_control, needs_translator = job("first"), job("control"), job("translator")
    translator = next(stage for stage in first.plan.stages if stage.kind == "TrainTranslator")
    reached, go_on = Event(), Event()

    def slow_translator(stage):
        if stage.key == translator.key:
            reached.set()
            assert go_on.wait(20)

    with computing(slow_translator) as computed, ThreadPoolExecutor() as pool:
        waiting = [pool.submit(train_here, CPU, first)]
        assert reached.wait(20)
        waiting.append(pool.submit(complete, needs_translator, [translator]))
        pool.submit(complete, needs_control, with_inputs([first.plan.baselines["source_only_long"]])).result(
            10
        )
        time.sleep(0.3)
        assert not any(each.done() for each in waiting)
        go_on.set()
    assert [each.result() for each in waiting] == [None, None]
    assert Counter(computed) == {stage.key: 1 for stage in first.plan.stages}


def test_a_former_owner_that_ends_leaves_the_lease_to_the_new_one(tmp_path):
    former, new = (Lease(tmp_path / "lease", owner) for owner in ("former", "new"))
    assert [former.acquire(), former.acquire(), new.acquire()] == [True, True, False]
    with former.renewing():
        assert new.acquire(expired=True)
    assert (former.is_held(), new.is_held()) == (False, True)


def test_a_revoked_lease_stops_its_owner_and_does_not_look_renewed(tmp_path):
    (lease := Lease(tmp_path / "lease", "attempt")).acquire()
    require_lease(lease)
    renewed = lease.renewed_at()
    time.sleep(0.02)
    lease.revoke()
    assert lease.renewed_at() == renewed
    with pytest.raises(StoppedError):
        require_lease(lease)
