"""The mirror, with a real database and MLflow's real store, whose runs the tests delete, lose and refuse."""

import os
import shutil
import threading
import uuid
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from mlflow import MlflowClient
from mlflow.entities import ViewType
from sqlalchemy import update

from dpl_core.store.files import write_json
from dpl_core.sweeps.folder import SweepFolder
from dpl_core.sweeps.formats import FORMATS
from service.api.context import Context
from service.cli.remote import _show_job
from service.embedded.processes import free_port
from service.jobs import transitions
from service.jobs.mirror import MAX_DELETE_TRIES, MAX_TRIES, TICKS_A_BATCH, Mirror
from service.jobs.reconciler import Reconciler
from service.jobs.tables import JobRow, State, TransitionRow
from tests.helpers import scene_job
from tests.service.serving import Api
from workers.attempt import OUTCOME, Placement
from workers.tracking import job as job_tracking
from workers.tracking.model import MODEL_REQUIREMENTS

WEIGHTS = "model/data/model/segmenter.safetensors"
RESULT = {
    "classes": ["road"],
    "scores": {"adapted": {"miou": 50, "iou": {"road": 50}}, "source_only": {"miou": 42, "iou": {}}},
    "rounds": [{"round": 0}],
    "selected_round": 0,
    "gains": {},
    "verdict": "It adapted.",
}


@pytest.fixture(scope="module")
def mlflow(tmp_path_factory):
    return MlflowClient(f"sqlite:///{tmp_path_factory.mktemp('mlflow') / 'mlflow.db'}")


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path / 'jobs.db'}"


@dataclass
class Scene:
    """One running job, which the test plays the driver of."""

    api: Api
    context: Context
    mirror: Mirror
    id: str
    now: float = 0

    @property
    def folder(self):
        return self.api.folder(self.id)

    @property
    def tracking(self):
        return self.api.job(self.id)["mlflow"]

    def tick(self, times=1, seconds=3600):
        """Runs the mirror, each time as on a tick that sends a batch of metrics."""
        for _ in range(times):
            self.now += seconds
            self.mirror.ticks = TICKS_A_BATCH - 1
            self.mirror.tick()
            Reconciler(self.context.database, self.context.cluster, self.context.settings)._remove_deleted()

    def train(self, step):
        self.folder.events.append("losses", stage="source", key="a" * 32, step=step, losses={"source": 0.5})

    def write_results(self):
        self.folder.model.mkdir()
        (self.folder.model / Path(WEIGHTS).name).write_bytes(bytes(200_000))
        write_json(self.folder.result, RESULT)
        self.folder.events.append("results_written")
        self.folder.events.append(OUTCOME, attempt="only", error=None)

    def move(self, state):
        database = self.context.database
        transitions.move(database, transitions.find(database, self.id), state, "by the test")

    def finish(self):
        self.write_results()
        self.move(State.SUCCEEDED)

    def delete(self):
        assert self.api.http.delete(f"/v1/jobs/{self.id}").status_code == 204


@pytest.fixture
def artifacts(tmp_path):
    return str(tmp_path / "artifacts")


@pytest.fixture
def scene(api, context, mlflow, scenes, artifacts, monkeypatch):
    # Saving a real pyfunc takes seconds, and `test_jobs_on_ray` covers it.
    monkeypatch.setattr(
        job_tracking, "save_pyfunc", lambda model, path: shutil.copytree(model, path / "data/model")
    )
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    settings = context.settings.model_copy(update={"mlflow_experiment": uuid.uuid4().hex})
    mlflow.create_experiment(settings.mlflow_experiment, artifacts)
    service, mirror = Api(api, settings.home), Mirror(context.database, mlflow, settings, lambda: scene.now)
    scene = Scene(service, context, mirror, service.submit(scene_job(scenes)))
    scene.move(State.RUNNING)
    scene.train(1)
    scene.tick()
    return scene


def assert_whole(mlflow, run_id, steps):
    run = mlflow.get_run(run_id)
    assert (run.info.lifecycle_stage, run.info.status) == ("active", "FINISHED")
    assert "miou" in run.data.metrics
    assert WEIGHTS in {each.path for each in mlflow.list_artifacts(run_id, "model/data/model")}
    nested = f"tags.`mlflow.parentRunId` = '{run_id}'"
    [stage] = mlflow.search_runs([run.info.experiment_id], nested, ViewType.ALL)
    assert stage.info.lifecycle_stage == "active"
    assert [point.step for point in mlflow.get_metric_history(stage.info.run_id, "loss/source")] == steps


def remove(mlflow, run_id, what):
    run = mlflow.get_run(run_id).info
    [stage] = mlflow.search_runs([run.experiment_id], f"tags.`mlflow.parentRunId` = '{run_id}'")
    if what == "experiment":
        mlflow.delete_experiment(run.experiment_id)
    elif what == "model":
        shutil.rmtree(Path(run.artifact_uri, "model"))
    else:
        mlflow.delete_run(stage.info.run_id if what == "nested run" else run_id)
    if what == "run for good":
        mlflow._tracking_client.store._hard_delete_run(run_id)  # As `mlflow gc` does.


def only_run(mlflow, scene):
    experiment = mlflow.get_experiment_by_name(scene.mirror.settings.mlflow_experiment)
    [run] = mlflow.search_runs([experiment.experiment_id], f"tags.`dpl.job` = '{scene.id}'")
    return run.info.run_id


@pytest.mark.parametrize("what", ["nested run", "run", "experiment", "run for good"])
def test_what_is_deleted_in_mlflow_under_a_running_job_comes_back(scene, mlflow, what):
    remove(mlflow, scene.tracking["run_id"], what)
    scene.train(2)
    scene.tick()
    assert (scene.tracking["up_to_date"], bool(scene.tracking["error"])) == (False, True)
    scene.finish()
    scene.tick()
    assert (scene.tracking["up_to_date"], scene.tracking["error"]) == (True, None)
    assert scene.tracking["run_id"] == only_run(mlflow, scene)
    assert_whole(mlflow, scene.tracking["run_id"], [1, 2])


@pytest.mark.parametrize("what", ["run", "experiment", "run for good", "model"])
def test_deleting_a_finished_job_first_gives_mlflow_what_it_has_lost(scene, mlflow, what):
    scene.finish()
    scene.tick()
    remove(mlflow, scene.tracking["run_id"], what)
    scene.tick()
    if what != "model":
        assert not scene.tracking["up_to_date"]
        assert "no longer in MLflow" in scene.tracking["error"]
    scene.delete()
    scene.tick()
    assert not scene.folder.path.exists()
    assert_whole(mlflow, only_run(mlflow, scene), [1])


def test_a_run_has_its_owner_data_and_gain_and_lasts_as_long_as_the_job_ran(scene, mlflow, context, scenes):
    login = {"Authorization": f"Bearer {context.sign_in.people.create('lab-a')}"}
    scene.id = scene.api.http.post("/v1/jobs", json=scene_job(scenes), headers=login).json()["id"]
    scene.tick()
    assert scene.tracking["run_id"] is None
    for state in (State.RUNNING, State.QUEUED, State.RUNNING):
        scene.move(state)
    scene.train(1)
    scene.finish()
    with context.database.begin() as session:  # Each state lasted 100 s.
        session.execute(update(TransitionRow).values(time=100 * TransitionRow.version))
    for _ in range(2):
        scene.tick()
        run = mlflow.get_run(scene.tracking["run_id"])
        assert (run.info.user_id, run.info.start_time, run.info.end_time) == ("lab-a", 200_000, 400_000)
        assert (run.data.metrics["gain"], run.data.params["preset"]) == (8, "smoke")
        assert sorted((each.tags[0].value, each.dataset.name) for each in run.inputs.dataset_inputs) == [
            (role, f"{scenes.name}/{role}/images") for role in ("source", "target", "test")
        ]
        with context.database.begin() as session:  # Mirrors it all again.
            session.execute(update(JobRow).values(mirrored_version=0, mlflow_run_id=None))
        scene.mirror.tries.clear()


def test_a_stale_file_size_hides_no_event(scene, mlflow, monkeypatch):
    stale, stat = scene.folder.events.path.stat(), os.stat
    scene.finish()
    log = os.fspath(scene.folder.events.path)
    monkeypatch.setattr(os, "stat", lambda path, **how: stale if str(path) == log else stat(path, **how))
    scene.tick()
    assert scene.tracking["up_to_date"]
    assert_whole(mlflow, scene.tracking["run_id"], [1])


def test_a_run_stays_open_until_the_log_shows_the_jobs_last_event(scene, mlflow):
    scene.move(State.SUCCEEDED)
    scene.tick()
    assert (scene.tracking["up_to_date"], "last event" in scene.tracking["error"]) == (False, True)
    assert mlflow.get_run(scene.tracking["run_id"]).info.status == "RUNNING"
    scene.write_results()
    scene.tick()
    assert scene.tracking["up_to_date"]
    assert_whole(mlflow, scene.tracking["run_id"], [1])


def test_a_stopped_job_is_up_to_date_only_when_its_attempt_can_write_no_more(scene, mlflow, context):
    placement = Placement(device="cpu", workers=1, cpus=1)
    transitions.start(context.database, transitions.find(context.database, scene.id), "only", placement, 0)
    lease = context.settings.attempt_folder(scene.id, "only").lease
    lease.acquire()
    scene.move(State.CANCELLED)
    scene.tick()
    assert not scene.tracking["up_to_date"]
    scene.train(2)
    lease.revoke()
    scene.tick()
    assert scene.tracking["up_to_date"]
    assert len(mlflow.get_metric_history(scene.tracking["run_id"], "loss/source/source")) == 2


def test_an_outage_shows_and_uses_up_no_tries(scene, mlflow):
    scene.mirror.client = MlflowClient(f"http://127.0.0.1:{free_port()}")
    scene.finish()
    scene.tick(MAX_TRIES + 2)
    assert (scene.tracking["up_to_date"], "does not answer" in scene.tracking["error"]) == (False, True)
    scene.mirror.client = mlflow
    scene.tick(seconds=30)
    assert scene.tracking["up_to_date"]


def test_a_job_that_is_deleted_in_a_long_outage_is_listed_again(scene):
    scene.mirror.client = MlflowClient(f"http://127.0.0.1:{free_port()}")
    scene.finish()
    scene.delete()
    scene.tick(MAX_TRIES)
    assert ("not deleted" in scene.tracking["error"], scene.folder.model.exists()) == (True, True)


class TestBehindAProxyThatRefusesLargeFiles:
    @pytest.fixture
    def proxy(self):
        class Handler(BaseHTTPRequestHandler):
            def do_PUT(self):
                size = len(self.rfile.read(int(self.headers.get("content-length", 0))))
                is_refused = size > server.limit
                (server.refused if is_refused else server.taken).append(self.path)
                self.send_response(413 if is_refused else 200)
                self.end_headers()

            def do_GET(self):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(b"{}")

            def log_message(self, *_):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            server.limit, server.refused, server.taken = 100_000, [], []
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            yield server
            server.shutdown()

    @pytest.fixture
    def artifacts(self, proxy):
        return f"http://127.0.0.1:{proxy.server_port}/api/2.0/mlflow-artifacts/artifacts"

    def test_metrics_state_and_other_artifacts_arrive_all_the_same(self, scene, mlflow, proxy, capsys):
        scene.folder.events.append("settled", settings={}, choices=["x" * proxy.limit])
        scene.tick()
        scene.train(2)
        scene.tick(seconds=0)
        run_id = scene.tracking["run_id"]
        assert (len(mlflow.get_metric_history(run_id, "loss/source/source")), len(proxy.refused)) == (2, 1)
        scene.finish()
        scene.tick()
        run = mlflow.get_run(run_id)
        assert (run.info.status, "miou" in run.data.metrics) == ("FINISHED", True)
        assert any(path.endswith("result.json") for path in proxy.taken)
        assert not scene.tracking["up_to_date"]
        _show_job(scene.api.job(scene.id) | {"result": None})
        assert "an artifact did not reach MLflow: 413" in capsys.readouterr().out

    def test_the_delay_grows_and_the_tries_end_until_a_restart(self, scene, proxy):
        scene.finish()
        tried = []
        for seconds in (0, 1, 1, 3, 1):
            scene.tick(seconds=seconds)
            tried.append(len(proxy.refused))
        assert tried == [1, 1, 2, 2, 3]
        scene.tick(MAX_TRIES)
        assert (len(proxy.refused), "restart `dpl serve`" in scene.tracking["error"]) == (MAX_TRIES, True)
        proxy.limit = 10**9
        scene.mirror.tries.clear()
        scene.tick()
        assert (scene.tracking["up_to_date"], scene.tracking["error"]) == (True, None)

    def test_the_only_copy_of_a_model_goes_only_at_a_second_delete(self, scene):
        scene.finish()
        scene.delete()
        scene.tick(MAX_DELETE_TRIES + 1)
        assert (scene.api.job(scene.id)["state"], scene.folder.model.exists()) == ("succeeded", True)
        assert f"a second `dpl delete {scene.id}`" in scene.tracking["error"]
        scene.delete()
        scene.tick()
        assert not scene.folder.path.exists()


def test_a_run_that_was_closed_too_early_is_completed(scene, mlflow, context):
    scene.finish()
    with context.database.begin() as session:
        session.execute(update(JobRow).values(mirrored_version=JobRow.version))
    scene.tick(2)
    assert_whole(mlflow, scene.tracking["run_id"], [1])


def test_a_trials_deleted_run_comes_back_with_its_results(scene, mlflow, context):
    sweep = transitions.create(context.database, "sweep", {"name": "sweep"}, None, 8)
    folder = SweepFolder(context.settings.job_folder(sweep.id).path)
    trial = folder.enrol("only", {}, {"name": "trial", "seed": 0}).id
    folder.update(trial, state="started")
    scene.tick()
    experiments = [mlflow.get_run(scene.tracking["run_id"]).info.experiment_id]
    [run] = mlflow.search_runs(experiments, f"tags.`dpl.trial` = '{trial}'")
    mlflow.delete_run(run.info.run_id)

    write_json(folder.trial(trial).result, RESULT)
    folder.update(trial, state="succeeded")
    for each in FORMATS.values():
        folder.table(each.suffix).write_text("{}")
    folder.events.append("table_written")
    transitions.cancel(context.database, sweep.id)
    scene.tick()
    [after] = mlflow.search_runs(experiments, f"tags.`dpl.trial` = '{trial}'")
    assert (after.info.run_id, "miou" in after.data.metrics) == (run.info.run_id, True)
    assert [each.path for each in mlflow.list_artifacts(run.info.run_id)] == ["result.json"]
    assert len(mlflow.list_artifacts(after.data.tags["mlflow.parentRunId"])) == len(FORMATS)


def test_the_models_requirements_read_tiff():
    assert {"tifffile", "imagecodecs"} <= set(MODEL_REQUIREMENTS)
