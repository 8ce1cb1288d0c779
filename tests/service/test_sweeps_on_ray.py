"""Sweeps on one real service, with Ray Tune, Ray Train and MLflow. Two trials fit at once."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
import yaml
from mlflow import MlflowClient

from dpl_core.spec.papers import TABLES
from dpl_core.store.events import EventLog
from dpl_core.store.stages import Store
from tests.helpers import dpl, labelled, load, noise, plan_of, save, scene_job, wait_for
from tests.service.serving import WORKER, route, send, serve

pytestmark = pytest.mark.slow
SECONDS = 900


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serve(
        tmp_path_factory.mktemp("sweeps") / "home", tmp_path_factory.getbasetemp(), "--gpus=0"
    ) as served:
        yield served


@pytest.fixture(scope="module")
def job(scenes):
    audited = {"images": str(scenes / "test/images"), "audit_labels": str(scenes / "test/labels")}
    return scene_job(scenes, target=audited, resources={"cpus": 1})


@pytest.fixture(scope="module")
def weights(service, job):
    """The first sweep, on an empty store."""
    return service.ended(service.submit({"job": job, "table": "dpl-13"}), SECONDS)


def trial_events(sweep, kind):
    logs = sorted(Path(sweep["folder"]).glob("trials/*/events.jsonl"))
    return [
        event | {"trial": log.parent.name}
        for log in logs
        for _, event in EventLog(log).read()
        if event["type"] == kind
    ]


def test_trials_compute_shared_stages_once(service, weights):
    assert (weights["state"], weights["placement"]["copies"]) == ("succeeded", 2), weights["error"]
    assert weights["workload"]["trainings"] == {"separately": 49, "needed": 19, "shared": 30, "stored": 0}
    computed = [event for event in trial_events(weights, "stage_finished") if not event["cached"]]
    assert set(Counter(event["key"] for event in computed).values()) == {1}
    counts = Counter(event["stage"] for event in computed)
    assert [
        counts[name] for name in ("naive-translator", "warmup-1/target-path", "dpit", "round-1/target-path")
    ] == [1, 1, 1, 7]
    service.wait_until_idle()


def test_trials_have_no_workers_while_another_run_computes_their_stage(service, job):
    lease = Store(service.home / "store").lease(plan_of(job | {"seed": 7}).stages[0], "another job")
    lease.acquire()
    sweep_id = service.submit(
        {"job": job | {"control": False}, "seeds": [7], "grid": {"dual_weight": [0.4, 0.6]}}
    )

    def waiting():
        return {
            event["trial"]
            for event in trial_events(service.job(sweep_id), "progress")
            if event["stage"] == "waiting for source"
        }

    with lease.renewing():
        wait_for(lambda: len(waiting()) == 2)
        assert service.named(WORKER) == trial_events(service.job(sweep_id), "worker_started") == []
        service.http.post(f"{route(sweep_id)}/cancel")
        service.wait_until_idle()


def test_mlflow_has_a_parent_run_whose_trials_sort_by_miou(service, weights):
    mlflow = MlflowClient(service.addresses["MLflow"])
    parent = mlflow.get_run(weights["mlflow"]["run_id"]).info
    runs = mlflow.search_runs(
        [parent.experiment_id], f"tags.`mlflow.parentRunId` = '{parent.run_id}'", order_by=["metrics.miou"]
    )
    expected = {
        row["settings"]["pseudo_labels.target_weight"]: row["scores"]["target_path"]["mean"]
        for row in weights["result"]["rows"]
    }
    assert {
        float(run.data.params["pseudo_labels.target_weight"]): run.data.metrics["miou"] for run in runs
    } == expected
    assert [run.data.metrics["miou"] for run in runs] == sorted(expected.values())
    assert {run.info.status for run in runs} == {parent.status} == {"FINISHED"}
    assert {file.path for file in mlflow.list_artifacts(parent.run_id)} == {
        "table.json",
        "table.csv",
        "table.md",
        "table.tex",
    }


def test_a_repeated_sweep_trains_nothing(service, weights, job, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DPL_HOME", str(service.home))
    (tmp_path / "again.yaml").write_text(yaml.safe_dump({"job": job, "table": "dpl-13"}))
    again = dpl(capsys, "sweep", tmp_path / "again.yaml", "--follow", "--json")
    assert (again.status, again.json["result"]["rows"]) == (0, weights["result"]["rows"])
    assert "need 0 training(s)" in again.err
    assert trial_events(again.json, "worker_started") == []
    assert "Alpha 0.3" in dpl(capsys, "status", again.json["id"]).out
    assert weights["id"] in dpl(capsys, "jobs").out


def test_the_table_is_served_in_each_format(service, weights):
    base = route(weights["id"])
    table = service.http.get(f"{base}/table").json()
    assert table == weights["result"]
    assert [row["variant"] for row in table["rows"]] == [row.label for row in TABLES["dpl-13"].rows]
    for wanted, suffix in {"csv": "csv", "markdown": "md", "latex": "tex"}.items():
        text = service.http.get(f"{base}/table", params={"format": wanted}).content
        assert text == service.http.get(f"{base}/artifacts/table.{suffix}").content
    trial = table["rows"][0]["trials"][0]["id"]
    assert service.http.get(f"{base}/artifacts/trials/{trial}/model/model.json").status_code == 200


@pytest.fixture(scope="module")
def quick(scenes):
    """Validated on the source, where so few steps tell a good rate from a bad one."""
    settings = {"recipe": "self_training", "control": False, "resources": {"cpus": 1}}
    return scene_job(
        scenes, test=None, validation=labelled(scenes / "source"), steps={"source": 30}, **settings
    )


def test_a_trial_that_turns_nan_is_shown_and_stops_no_other(service, quick):
    sweep = service.ended(
        service.submit({"job": quick, "grid": {"training.learning_rate": [1e30, 0.001]}}), SECONDS
    )
    broken, sound = sweep["result"]["rows"]
    assert (broken["state"], broken["scores"], sweep["result"]["best"]) == ("failed", {}, sound["variant"])
    assert "NaN" in broken["trials"][0]["error"]


def test_a_search_stops_weak_samples_early_and_releases_everything(service, quick):
    """The third sample's rate is too low to learn anything, and the second's is not."""
    rates = {"low": 1e-6, "high": 3e-3, "log": True}
    search = {"ranges": {"training.learning_rate": rates, "steps.round": {"low": 2, "high": 6}}, "samples": 4}
    sweep = service.ended(service.submit({"job": quick | {"rounds": 2}, "search": search}), SECONDS)
    assert sweep["state"] == "succeeded", sweep["error"]
    rows = sweep["result"]["rows"]
    assert (len(rows), {row["state"] for row in rows}) == (4, {"succeeded", "stopped"})
    finished = [row for row in rows if row["state"] == "succeeded"]
    assert (
        sweep["result"]["best"]
        == max(finished, key=lambda row: row["scores"]["validation"]["mean"])["variant"]
    )
    second_rounds = {
        event["trial"]
        for event in trial_events(sweep, "stage_finished")
        if event["stage"] == "round-2/target-path"
    }
    running = 0
    for event in service.events(sweep["id"], "trial"):
        running += 1 if event["state"] == "started" else -1
        assert running <= 2
    assert second_rounds == {row["trials"][0]["id"] for row in finished}
    service.wait_until_idle()


def test_tpe_goes_on_past_a_sample_that_makes_no_valid_job(service, quick):
    """`stretch` is refused without a size."""
    ranges = {"dual_weight": {"low": 0, "high": 1}, "size": [None, [96, 64]], "stretch": [False, True, True]}
    search = {"ranges": ranges, "samples": 7, "algorithm": "tpe"}
    rows = service.ended(service.submit({"job": quick | {"rounds": 0}, "search": search}), SECONDS)["result"][
        "rows"
    ]
    invalid = [row["settings"]["stretch"] and not row["settings"]["size"] for row in rows]
    assert (len(rows), set(invalid)) == (7, {False, True})
    assert [row["state"] for row in rows] == ["failed" if each else "succeeded" for each in invalid]


def test_a_search_outlives_a_worker_and_a_pause_with_the_same_samples_steps_and_data(
    service, quick, tmp_path
):
    validation = shutil.copytree(Path(quick["validation"]["images"]).parent, tmp_path / "validation")
    quick = quick | {"validation": labelled(validation)}
    search = {"ranges": {"steps.source": {"low": 1500, "high": 1550}}, "samples": 2}
    sweep_id = service.submit({"job": quick | {"rounds": 0}, "search": search})

    def count(kind):
        return len(trial_events(service.job(sweep_id), kind))

    wait_for(lambda: count("worker_started") == 2)
    send(service.named(WORKER))
    wait_for(lambda: count("worker_started") == 4)
    wait_for(lambda: len({event["trial"] for event in trial_events(service.job(sweep_id), "losses")}) == 2)
    assert service.act(sweep_id, "pause")["attempts"] == 1
    service.wait_until_idle()
    before = service.http.get(f"{route(sweep_id)}/table").json()["rows"]
    assert {row["state"] for row in before} == {"started"}

    mask = validation / "labels/0001.png"
    save(validation / "images/later.png", noise(size=(121, 83)))
    save(validation / "labels/later.png", labels := load(mask))
    save(mask, labels[::-1].copy())
    service.act(sweep_id, "resume")
    assert f"validation: {mask} has changed" in service.ended(sweep_id)["error"]["message"]
    save(mask, labels)

    service.act(sweep_id, "resume")
    sweep = service.ended(sweep_id, SECONDS)
    results = Path(sweep["folder"]).glob("trials/*/result.json")
    assert [json.loads(path.read_text())["images"]["validation"] for path in results] == [7, 7]
    assert [(row["variant"], row["state"]) for row in sweep["result"]["rows"]] == [
        (row["variant"], "succeeded") for row in before
    ]
    for log in Path(sweep["folder"]).glob("trials/*/job.log"):
        stopped, resumed = re.findall(r"(?:Stopped after|Resuming from) step (\d+)", log.read_text())
        assert stopped == resumed
