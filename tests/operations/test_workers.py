"""Jobs with more than one set of workers."""

from pathlib import Path

import pytest

from dpl_core import load_model
from dpl_core.model.predict import evaluate_model
from dpl_core.spec.data import LabelledData
from tests.helpers import auto_job, dpl, finish, labelled, one_thread, scene_job, weight_digests, write_job

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "settings",
    [{}, {"training": {"tuned": 1}, "consistency": {"teacher": 0.9, "class_mix": True, "mask": 0.5}}],
    ids=["frozen", "teacher"],
)
def test_auto_on_two_workers(service, scenes, few_labels, mlflow, settings):
    few = {"labelled_target": few_labels, "steps": {"labelled": 3}}
    job = service.ended(
        service.submit(auto_job(scenes, resources={"workers": 2}, rounds=1, **few, **settings))
    )
    assert job["state"] == "succeeded", job["error"]
    assert (
        job["job"]["recipe"]
        == mlflow.get_run(job["mlflow"]["run_id"]).data.params["recipe"]
        == "self_training"
    )
    assert "1 core(s)" in {choice["setting"]: choice["reason"] for choice in job["choices"]}["budget_minutes"]
    test = LabelledData(**labelled(scenes / "test"))
    alone = evaluate_model(load_model(Path(job["folder"], "model"), "cpu"), test)
    assert job["result"]["scores"]["adapted"]["iou"] == pytest.approx(alone["iou"], abs=0.05)
    assert len(job["result"]["to_label"]) == 7
    logged = mlflow.get_run(job["mlflow"]["run_id"]).data.metrics
    assert logged["gain_over/labelled_only"] == job["result"]["gains"]["labelled_only"]["miou"]


def test_the_paths_of_a_round_train_side_by_side_and_end_as_they_do_in_turn(service, scenes, tmp_path):
    document = scene_job(scenes, steps={"round": 250}, test=None, resources={"cpus": 1})
    job_id = service.submit(document)
    weights = service.weights(job_id)
    paths = [event for event in service.events(job_id) if event.get("stage", "").endswith("-path")]
    times = {
        kind: [event["time"] for event in paths if event["type"] == kind and "round" in event["stage"]]
        for kind in ("stage_started", "stage_finished")
    }
    assert len(times["stage_started"]) == 2
    assert max(times["stage_started"]) < min(times["stage_finished"])
    # One worker before the round, one for each path, and one for the stages after it.
    assert len({event["pid"] for event in service.events(job_id, "worker_started")}) == 4
    with one_thread():
        assert weights == weight_digests(finish(document, tmp_path).folder.model)


def test_a_dry_run_finds_autos_choices_and_an_estimate_on_one_worker(
    service, scenes, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("DPL_HOME", str(service.home))
    file = write_job(tmp_path, auto_job(scenes, resources={"workers": 2}))
    done = dpl(capsys, "submit", file, "--dry-run", "--json").json
    assert (done["kind"], done["placement"]["workers"], done["mlflow"]["run_id"]) == ("plan", 1, None)
    here = dpl(capsys, "plan", file, "--json", "--no-estimate").json
    assert [stage["key"] for stage in done["result"]["stages"]] == [stage["key"] for stage in here["stages"]]
    assert done["result"]["estimate"]["memory_bytes"] > 10**8
    assert "of memory" in dpl(capsys, "status", done["id"]).out
    assert not (service.home / "store/stages").exists()
