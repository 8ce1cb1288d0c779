import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dpl_core.store import claims, heartbeats
from dpl_core.store.stages import Store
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
