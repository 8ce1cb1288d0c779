import shutil

import pytest

from dpl_core.store.garbage import find_garbage, remove_garbage
from dpl_core.store.pins import mark_finished, pin, read_pins, unpin
from dpl_core.store.stages import Store
from tests.helpers import dpl, plan_of, scene_job, write_job


def stored(store):
    return {path.name for path in store.root.glob("stages/*")}


def keys(plan):
    return {stage.key for stage in plan.stages}


@pytest.fixture
def jobs(scenes, tmp_path):
    """Two jobs that share their warm-up, with every stage and a checkpoint of each in the store."""
    store = Store(tmp_path / "home/store")
    plans = {name: plan_of(scene_job(scenes, steps={"round": len(name)})) for name in ("one", "other")}
    for name, plan in plans.items():
        (tmp_path / "home/jobs" / name).mkdir(parents=True)
        pin(store, tmp_path / "home/jobs" / name, plan.stages)
        for stage in plan.stages:
            with store.draft() as draft:
                store.publish(stage, draft, {})
    for key in stored(store):
        store.checkpoints(key).mkdir(parents=True)
    return store, plans


def collect(store, finished_too=False):
    return remove_garbage(store, find_garbage(store, finished_too=finished_too), finished_too=finished_too)


@pytest.mark.parametrize("ending", ["deleted", "finished"])
def test_only_what_no_kept_job_needs_goes(jobs, tmp_path, ending):
    store, plans = jobs
    assert not any(collect(store, finished_too=True).values())
    if ending == "deleted":
        shutil.rmtree(tmp_path / "home/jobs/other")
    else:
        mark_finished(store, tmp_path / "home/jobs/other")
        assert collect(store)["stages"] == []
    assert collect(store, finished_too=ending == "finished")["stages"]
    assert stored(store) == {path.name for path in store.root.glob("checkpoints/*")} == keys(plans["one"])


def test_an_unfinished_job_keeps_its_stages_but_no_features(jobs):
    store, plans = jobs
    (store.features / "backbone").mkdir(parents=True)
    assert collect(store)["features"] == [store.features / "backbone"]
    assert not list(store.features.iterdir())
    assert stored(store) == keys(plans["one"]) | keys(plans["other"])


def test_a_home_that_was_moved_keeps_its_stages(jobs, tmp_path):
    moved = (tmp_path / "home").rename(tmp_path / "elsewhere")
    assert not any(collect(Store(moved / "store")).values())


def test_a_job_that_starts_while_the_user_is_asked_keeps_its_stages(jobs, tmp_path):
    store, plans = jobs
    shutil.rmtree(tmp_path / "home/jobs")
    shown = find_garbage(store, finished_too=False)
    pin(store, tmp_path, plans["one"].stages)
    remove_garbage(store, shown, finished_too=False)
    assert stored(store) == keys(plans["one"])


def test_the_command_shows_before_it_frees(scenes, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DPL_HOME", str(tmp_path / "home"))
    store = Store(tmp_path / "home/store")
    assert dpl(capsys, "gc", "--yes", "--json").json["bytes"] == 0
    dpl(capsys, "run", write_job(tmp_path, scene_job(scenes, test=None, rounds=0)), "--out", tmp_path / "out")
    size = sum(path.stat().st_size for path in store.root.glob("stages/*/*"))
    assert dpl(capsys, "gc", "--yes", "--json").json["bytes"] == 0 < size

    (tmp_path / "out").rename(tmp_path / "moved")
    assert "Nothing was removed" in dpl(capsys, "gc").out
    shown = dpl(capsys, "gc", "--json").json
    assert (shown["removed"], shown["bytes"], shown["stages"]["count"]) == (False, size, len(stored(store)))
    assert dpl(capsys, "gc", "--yes", "--json").json == shown | {"removed": True}
    assert not stored(store)
    assert not list(store.root.glob("drafts/*"))


def test_a_run_on_another_machine_keeps_its_stages_though_its_folder_is_not_seen(jobs, tmp_path, monkeypatch):
    store, plans = jobs
    shutil.rmtree(tmp_path / "home/jobs")
    pin(store, tmp_path / "on-its-own-disk", plans["one"].stages)
    monkeypatch.setattr("socket.gethostname", lambda: "another")
    collect(store)
    assert stored(store) == keys(plans["one"])


def test_a_job_that_is_unpinned_while_the_pins_are_read_is_left_out(jobs, tmp_path):
    store, plans = jobs
    pins = read_pins(store)
    next(pins)
    for name in plans:
        unpin(store, tmp_path / "home/jobs" / name)
    assert list(pins) == []
