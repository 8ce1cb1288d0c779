"""Jobs on one real service, with Ray, MLflow and SQLite. Its cluster has two CPUs and no GPU."""

import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest
from mlflow import MlflowClient
from playwright.sync_api import expect

from dpl_core import load_model
from dpl_core.store.folders import JobFolder
from dpl_core.store.stages import Store
from tests.helpers import (
    dpl,
    finish,
    load,
    long_job,
    plan_of,
    scene_job,
    write_job,
)
from tests.service.browsing import chromium, signed_in
from tests.service.serving import serve
from workers.tracking.job import JobMirror
from workers.tracking.runs import open_run

DESKTOP = {"width": 1600, "height": 900}
NAMES = ["sky", "grass", "road", "wall, brick", "tree", "car (parked)"]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    home = tmp_path_factory.mktemp("service") / "home"
    with serve(home, tmp_path_factory.getbasetemp(), "--gpus=0") as served:
        yield served


@pytest.fixture(scope="module")
def mlflow(service):
    return MlflowClient(service.addresses["MLflow"])


@pytest.fixture(scope="module")
def first(service, scenes):
    return service.ended(
        service.submit(scene_job(scenes, name="first", classes=NAMES, resources={"device": "auto"}))
    )


@pytest.fixture
def cli(service, monkeypatch, capsys):
    monkeypatch.setenv("DPL_HOME", str(service.home))
    return lambda *arguments: dpl(capsys, *arguments)


def test_a_job_by_rest_leaves_its_artifacts(service, first):
    assert (first["state"], first["device"], first["progress"]["fraction"]) == ("succeeded", "cpu", 1)
    base = f"/v1/jobs/{first['id']}"
    assert service.http.get(f"{base}/artifacts/result.json").json() == first["result"]
    assert service.http.get(f"{base}/artifacts/model/model.json").json()["classes"] == NAMES
    assert {"report.html", "source-only/model.json"} < set(
        service.http.get(f"{base}/artifacts").json()["items"]
    )
    assert [event["state"] for event in service.events(first["id"], "state")] == [
        "queued",
        "running",
        "succeeded",
    ]
    assert service.http.post(f"{base}/cancel").status_code == 409
    assert service.http.get("/readyz").status_code == 200
    assert not [part for part in service.family()[0].memory_maps() if "libtorch" in part.path]


def test_ray_refuses_whoever_lacks_its_token(service):
    assert httpx.get(f"{service.addresses['Ray']}/api/jobs/", trust_env=False).status_code == 401


def test_rays_temporary_folder_is_private(service):
    folder = (service.home / "ray/temporary").resolve()
    assert list(folder.glob("ray/session_latest/sockets/*"))
    assert folder.stat().st_mode & 0o777 == 0o700


def test_mlflow_asks_for_the_token_and_the_printed_link_signs_in_without_a_trace(service, first):
    run = f"{service.addresses['MLflow']}/api/2.0/mlflow/runs/get?run_id={first['mlflow']['run_id']}"
    token = (service.home / "token").read_text()
    with httpx.Client(trust_env=False, follow_redirects=True) as browser:
        assert browser.get(run).status_code == 401
        assert browser.get(service.mlflow_link).url == f"{service.addresses['MLflow']}/"
        assert browser.get(run).status_code == 200
        browser.get(f"{service.addresses['MLflow']}/?token={token}")
    log = (service.home / "mlflow/server.log").read_text()
    assert ('"GET / HTTP/1.1" 303' in log, "token=" in log) == (True, False)
    assert token not in service.mlflow_link


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


def assert_runs_table(page, job):
    """MLflow's own table shows the job's figures, and neither stages nor its assistant take room."""
    row = page.locator(".ag-center-cols-container [role=row]", has_text=job["owner"]).first
    expect(row).to_contain_text(job["job"]["preset"], timeout=120_000)
    for name in ("miou", "gain"):
        shown = row.locator(f'[col-id="metrics.`{name}`"]').inner_text()
        assert float(shown) == pytest.approx(job[name], abs=0.01)
    table = page.locator(".ag-root").first.bounding_box()
    assert table["x"] + table["width"] > 0.95 * DESKTOP["width"]
    expect(page.get_by_role("link", name="pretrain", exact=True)).to_have_count(0)


@pytest.mark.slow
def test_mlflows_link_and_a_click_on_the_experiment_show_miou(service, first, browser):
    with browser.new_page(viewport=DESKTOP) as page:
        page.goto(service.mlflow_link)
        assert_runs_table(page, first)
        assert ("token" in page.url, "dpl_mlflow" in page.evaluate("document.cookie")) == (False, False)
    with browser.new_page(viewport=DESKTOP) as page:
        page.goto(f"{service.addresses['MLflow']}/#/experiments")
        page.get_by_label("Token").fill((service.home / "token").read_text())
        page.get_by_role("button").click()
        page.get_by_role("link", name="dpl", exact=True).click(timeout=120_000)
        assert_runs_table(page, first)


@pytest.mark.slow
def test_a_person_watches_their_job_cancels_it_and_goes_on_to_mlflow(service, first, browser, cli, scenes):
    token = cli("token", "create", "lab-a").out.strip()
    document = long_job(scenes, name="watched", steps={"source": 100_000})
    submitted = service.http.post("/v1/jobs", json=document, headers={"Authorization": f"Bearer {token}"})
    try:
        with signed_in(browser, service.addresses["API"], token, viewport=DESKTOP) as page:
            activity = page.locator("#jobs tr", has_text="watched").locator(".activity")
            expect(activity).to_contain_text("source · step", timeout=180_000)
            expect(activity).not_to_have_text(activity.text_content(), timeout=30_000)
            page.get_by_role("link", name="watched").click()
            expect(page.locator("#log")).to_contain_text("source: started")
            page.get_by_role("button", name="Cancel").click()
            expect(page.locator(".state")).to_have_text("cancelled")
            with page.expect_popup() as run:
                page.get_by_role("link", name="MLflow run").click()
            run.value.get_by_text("lab-a").filter(visible=True).first.wait_for(timeout=120_000)
            run.value.close()
            with page.expect_popup() as runs:
                page.get_by_role("link", name="MLflow", exact=True).click()
            assert_runs_table(runs.value, first)
    finally:
        service.act(submitted.json()["id"], "cancel")


def test_mlflow_has_the_job_as_one_run_with_nested_stages(first, mlflow, finished):
    run, scores = mlflow.get_run(first["mlflow"]["run_id"]), first["result"]["scores"]
    assert (run.info.run_name, run.info.status, run.data.params["steps.source"]) == ("first", "FINISHED", "4")
    assert run.data.metrics["miou"] == scores["adapted"]["miou"]
    assert run.data.metrics["source_only_long/miou"] == scores["source_only_long"]["miou"]
    assert run.data.metrics["iou/car parked"] == scores["adapted"]["iou"]["car (parked)"]
    assert run.data.metrics["iou/wall brick"] == scores["adapted"]["iou"]["wall, brick"]

    def steps(metric):
        return sorted(point.step for point in mlflow.get_metric_history(run.info.run_id, metric))

    assert (steps("rounds/target_path/miou"), steps("loss/dpit/perceptual")) == ([0, 1], [1, 2, 3, 4])
    nested = mlflow.search_runs([run.info.experiment_id], f"tags.`mlflow.parentRunId` = '{run.info.run_id}'")
    assert sorted(stage.info.run_name for stage in nested) == sorted(
        stage.name for stage in finished.plan.stages
    )
    assert {stage.info.status for stage in nested} == {"FINISHED"}
    for name in ("dpit/source-to-target", "round-1/pseudo-labels", "round-1/target-path/test"):
        assert mlflow.list_artifacts(run.info.run_id, f"pictures/{name}")


def test_mirroring_the_same_events_again_adds_nothing(service, first, mlflow):
    experiment_id, run_id = open_run(mlflow, "dpl", first["id"], first["job"], 0, "admin")
    runs_before, folder = len(mlflow.search_runs([experiment_id])), JobFolder(Path(first["folder"]))
    mirror = JobMirror(
        mlflow, experiment_id, run_id, first["job"], folder, Store(service.home / "store"), "admin"
    )
    mirror.mirror([event for _, event in folder.events.read() if event.get("stage") == "source"])
    assert (run_id, len(mlflow.search_runs([experiment_id]))) == (first["mlflow"]["run_id"], runs_before)
    assert len(mlflow.get_metric_history(run_id, "loss/source/source")) == 4


LOAD_PYFUNC = """
import sys, mlflow, numpy
uri, run_id = sys.argv[1:]
mlflow.set_tracking_uri(uri)
version = mlflow.register_model(f"runs:/{run_id}/model", "dusk").version
model = mlflow.pyfunc.load_model(f"models:/dusk/{version}")
images = numpy.load("images.npy")
numpy.save("labels.npy", [model.predict(images), model.predict(images, params={"dual": True})])
print(sys.modules["dpl_core"].__file__)
"""


def test_the_logged_model_registers_and_predicts_in_a_new_process(first, scenes, tmp_path):
    images = np.stack([load(path) for path in (scenes / "test/images").iterdir()])
    np.save(tmp_path / "images.npy", images)
    command = [sys.executable, "-c", LOAD_PYFUNC, first["mlflow"]["tracking_uri"], first["mlflow"]["run_id"]]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "/code/dpl_core/" in done.stdout  # The copy inside the model, not the installed one.
    model = load_model(Path(first["folder"], "model"))
    expected = [[model.predict(image, dual=dual) for image in images] for dual in (False, True)]
    assert (np.load(tmp_path / "labels.npy") == expected).all()


def test_the_cli_and_a_job_that_the_store_already_has(service, first, cli, scenes, tmp_path):
    job_file = write_job(tmp_path, scene_job(scenes, classes=NAMES))
    assert all(stage["cached"] for stage in cli("plan", job_file, "--json", "--no-estimate").json["stages"])
    again = cli("submit", job_file, "--follow", "--json")
    assert (again.status, again.json["result"]["scores"]) == (0, first["result"]["scores"])
    assert service.events(again.json["id"], "worker_started") == []
    assert first["id"] in cli("jobs").out
    assert first["result"]["verdict"] in cli("status", first["id"]).out
    assert "dpit: done in" in cli("logs", first["id"]).out
    assert cli("status", "nobody").status == 2


def test_a_cuda_job_on_a_cluster_with_no_gpu_says_so_and_never_trains(service, scenes):
    job = service.ended(service.submit(scene_job(scenes, resources={"device": "cuda"})), seconds=60)
    assert (job["state"], job["attempts"]) == ("failed", 0)
    assert "a GPU, and the cluster has none" in job["error"]["message"]


@pytest.mark.slow
def test_bad_data_fails_before_training_and_the_mended_job_can_be_retried(
    service, first, cli, scenes, tmp_path
):
    shutil.copytree(scenes, tmp_path, dirs_exist_ok=True)
    (tmp_path / "source/images/0003.png").write_bytes(b"")
    (tmp_path / "target/images/link.png").symlink_to(__file__)
    failed = cli("submit", write_job(tmp_path, scene_job(tmp_path)), "--follow", "--json")
    assert failed.status == 2
    assert "0003.png" in failed.json["error"]["message"]
    assert "link.png is outside the data roots" in failed.json["error"]["message"]
    assert "Traceback" not in cli("logs", failed.json["id"]).out

    shutil.copy(scenes / "source/images/0003.png", tmp_path / "source/images")
    (tmp_path / "target/images/link.png").unlink()
    retried = cli("resume", failed.json["id"], "--follow", "--json").json
    assert (retried["state"], retried["attempts"], retried["error"]) == ("succeeded", 2, None)


@pytest.mark.slow
def test_a_failure_in_a_worker_shows_its_real_cause(service, scenes, mlflow):
    document = scene_job(scenes, seed=5, translator={"learning_rate": 1e30})
    job = service.ended(service.submit(document))
    assert job["error"]["message"].startswith("naive-translator: the ")
    assert Store(service.home / "store").has(plan_of(document).stages[0])
    assert mlflow.get_run(job["mlflow"]["run_id"]).info.status == "FAILED"


@pytest.mark.slow
def test_two_workers_score_and_label_as_one_does(service, trained, scenes):
    """The store is given one worker's models, so that two workers need only apply them."""
    store = Store(service.home / "store")
    for stage in trained.plan.stages:
        if stage.kind.startswith("Train") and not store.has(stage):
            shutil.copytree(trained.store.folder(stage.key), store.folder(stage.key))
    # One training more, which the two run together.
    steps = trained.plan.job.steps.model_dump()
    job = service.ended(
        service.submit(scene_job(scenes, steps=steps, rounds=2, control=False, resources={"workers": 2}))
    )
    assert job["state"] == "succeeded", job["error"]
    assert sorted(event["rank"] for event in service.events(job["id"], "worker_started")) == [0, 1]
    computed = {event["key"] for event in service.events(job["id"], "stage_finished") if not event["cached"]}
    compared = [stage for stage in trained.plan.stages if stage.key in computed - {trained.plan.timing.key}]
    assert {stage.kind for stage in compared} == {"Translate", "Label", "Evaluate"}
    for stage in compared:
        assert store.summary(stage) == trained.store.summary(stage), stage.name


@pytest.mark.slow
def test_two_workers_see_the_global_batches_of_one(service, scenes, tmp_path):
    """The translator has no batch norm, so its losses show any change in batch, gradient or pool."""
    document = scene_job(
        scenes, seed=11, test=None, steps={"translator": 12}, translator={"learning_rate": 0.003}
    )
    alone = finish(document, tmp_path)
    job = service.ended(service.submit({**document, "resources": {"workers": 2}}))
    assert job["state"] == "succeeded", job["error"]
    stage = alone.stage("naive-translator")
    curves = [store.summary(stage)["curve"] for store in (alone.store, Store(service.home / "store"))]
    for (_, one), (_, two) in zip(*curves, strict=True):
        assert two == pytest.approx(one, rel=0.02, abs=0.002)
