import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import pytest
import torch

from dpl_core.store import claims, heartbeats
from dpl_core.store.keys import with_inputs
from dpl_core.store.stages import Store
from dpl_core.tasks import runner
from dpl_core.training.checkpoints import CheckpointInterval
from dpl_core.training.distributed import ProcessGroup
from tests.helpers import plan_of, scene_job


def test_runs_at_the_same_time_compute_each_stage_once_and_after_its_inputs(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(claims, "POLL_SECONDS", 0.01)
    settings = [
        {},
        {"rounds": 3},
        {"dual_weight": 0.1},
        {"correction": {"margin": 0.1}},
        {"steps": {"dpit": 9}},
    ]
    plans, store, computed, waits = (
        [plan_of(scene_job(scenes, **each)) for each in settings],
        Store(tmp_path),
        [],
        [],
    )

    def run(plan):
        for keys in claims.turns(store, plan.stages, waits.append):
            for stage in (stage for stage in plan.stages if stage.key in keys):
                assert all(map(store.has, stage.inputs()))
                time.sleep(0.005)
                computed.append(stage.key)
                (draft := tmp_path / stage.key).mkdir()
                store.publish(stage, draft, {})

    with ThreadPoolExecutor(len(plans)) as pool:
        list(pool.map(run, plans))
    assert Counter(computed) == {stage.key: 1 for plan in plans for stage in plan.stages}
    assert waits


def test_a_failed_run_gives_up_its_claims(scenes, tmp_path):
    stages, store = plan_of(scene_job(scenes)).stages, Store(tmp_path)
    failing = claims.turns(store, stages, print)
    claimed = next(failing)
    failing.close()
    assert next(claims.turns(store, stages, print)) == claimed == {stage.key for stage in stages}


def test_a_claim_is_taken_from_a_holder_only_when_its_heartbeat_stops(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(claims, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(claims, "SILENT_SECONDS", 0.5)
    monkeypatch.setattr(heartbeats, "BEAT_SECONDS", 0.02)
    stages, store = plan_of(scene_job(scenes)).stages[:1], Store(tmp_path)
    holder, waiter = (claims.turns(store, stages, lambda _: None) for _ in range(2))
    claimed = next(holder)
    with ThreadPoolExecutor() as pool:
        taken = pool.submit(next, waiter)
        time.sleep(1.5)
        assert not taken.done()
        monkeypatch.setattr(Path, "touch", lambda _: None)
        assert taken.result(timeout=10) == claimed


def test_a_run_takes_over_the_stages_that_their_holder_has_not_reached(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(claims, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(claims, "SILENT_SECONDS", 0.5)
    monkeypatch.setattr(heartbeats, "BEAT_SECONDS", 0.02)
    plan, store, computed = plan_of(scene_job(scenes)), Store(tmp_path), []
    control = with_inputs([plan.baselines["source_only_long"]])
    long_stage = next(stage for stage in plan.stages if stage.kind == "TrainTranslator")
    reached, go_on = Event(), Event()

    def compute(stage, _):
        computed.append(stage.key)
        if stage is long_stage:
            reached.set()
            assert go_on.wait(20)
        return {}

    def run(stages, owner):
        for keys in claims.turns(store, stages, lambda _: None, owner):
            group, owned = ProcessGroup(torch.device("cpu")), claims.Owned(store, owner, keys)
            runner.run_stages(
                stages, store, group, lambda *_, **__: None, CheckpointInterval(60, None), only=owned
            )

    monkeypatch.setattr(runner, "TASKS", dict.fromkeys(runner.TASKS, compute))
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(run, plan.stages, "holder")]
        assert reached.wait(20)
        runs.append(pool.submit(run, with_inputs([long_stage]), "needs the running stage"))
        pool.submit(run, control, "needs the control").result(timeout=10)
        time.sleep(0.3)
        assert not any(each.done() for each in runs)
        go_on.set()
    assert [each.result() for each in runs] == [None, None]
    assert Counter(computed) == {stage.key: 1 for stage in plan.stages}


def test_a_former_holder_that_ends_leaves_the_new_holder_its_claim(scenes, tmp_path, monkeypatch):
    stages, store = plan_of(scene_job(scenes)).stages[:1], Store(tmp_path)
    former, new = (claims.turns(store, stages, print) for _ in range(2))
    next(former)
    with monkeypatch.context() as patch:
        patch.setattr(claims, "SILENT_SECONDS", -1)
        next(new)
    former.close()
    with pytest.raises(pytest.fail.Exception, match="source"):
        next(claims.turns(store, stages, lambda stage: pytest.fail(stage.name)))
