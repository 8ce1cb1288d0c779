"""The first release, taken from git, fills a home. Today's code must keep all of that work.

Both are driven as a user drives them: by the CLI, REST and files.
"""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient
from sqlalchemy import MetaData, create_engine

from service.api.app import create_app
from service.api.context import Context
from service.jobs.cluster import connect
from service.jobs.database import open_database
from service.settings import Settings
from tests.helpers import DPL, REPOSITORY, auto_job, load, save, scene_job, wait_for
from tests.service.recording_ray import recording_ray
from tests.service.serving import Api, serve

pytestmark = pytest.mark.slow

FIRST_RELEASE = "fb10182"
PAUSED_STAGE = "round-1/target-path"
ONE_CORE = {"cpus": 1}  # So that two jobs run side by side.


@dataclass(frozen=True)
class Work:
    """What the first release left in a home."""

    home: Path
    database: Path  # A copy of the job database, which no later service migrates.
    documents: dict
    ids: dict
    results: dict
    stages: set
    checkpoint: Path
    masks: dict


@contextmanager
def running_code_in(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder))
        patch.chdir(folder)  # `python -m` looks here first.
        yield


def output_of(*command, **variables):
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def predicted_masks(model, images, out):
    output_of(DPL, "predict", model, images, "--out", out)
    return {path.name: load(path) for path in out.glob("*.png")}


def stored_stages(home):
    return {path.name for path in home.glob("store/stages/*")}


def with_a_hot_pixel(images, folder):
    """12-bit copies of the images, one of which has a pixel of 65535."""
    for number, path in enumerate(sorted(images.iterdir())):
        pixels = load(path)[..., 1].astype(np.uint16) * 16
        if number == 0:
            pixels[5, 5] = 65535
        save(folder / f"{path.stem}.png", pixels)
    return folder


def results_of(api, ids):
    paths = {"finished": f"/v1/jobs/{ids['finished']}", "sweep": f"/v1/sweeps/{ids['sweep']}"}
    results = {name: api.http.get(path).json()["result"] for name, path in paths.items()}
    assert all(results.values())
    return results


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first-release")
    archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks commit {FIRST_RELEASE}; fetch it with `git fetch --unshallow`")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    with running_code_in(folder):
        assert str(folder) in output_of(sys.executable, "-Pc", "import service; print(service.__file__)")
    return folder


@pytest.fixture(scope="module")
def work(first_release, scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("upgrade")
    home, target = folder / "home", with_a_hot_pixel(scenes / "target/images", folder / "deep")
    finished = scene_job(scenes, steps={"source": 30, "pretrain": 40, "round": 20}, resources=ONE_CORE)
    documents = {
        "finished": finished,
        "paused": auto_job(
            scenes,
            target={"images": str(target)},
            test=None,
            rounds=1,
            steps={"round": 200},
            resources=ONE_CORE,
        ),
        # Its trials find their stages in the store, which spares starting workers.
        "sweep": {"job": finished, "grid": {"control": [True, False]}},
    }
    with running_code_in(first_release):
        with serve(home, folder.parent) as api:
            ids = {name: api.submit(documents[name]) for name in ("paused", "finished")}
            events = home / "jobs" / ids["paused"] / "events.jsonl"

            def is_training():
                assert api.job(ids["paused"])["error"] is None
                lines = events.read_text().splitlines() if events.exists() else []
                return any('"losses"' in line and PAUSED_STAGE in line for line in lines)

            wait_for(is_training, 600)
            api.act(ids["paused"], "pause")
            assert api.ended(ids["finished"], 600)["state"] == "succeeded"
            ids["sweep"] = api.submit(documents["sweep"])
            assert api.ended(ids["sweep"], 600)["state"] == "succeeded"
            assert api.job(ids["paused"])["state"] == "paused"
            results = results_of(api, ids)
        model = home / "jobs" / ids["finished"] / "model"
        masks = predicted_masks(model, scenes / "test/images", folder / "masks")
    checkpoint = max(home.glob("store/checkpoints/*/[0-9]*.pt"))
    with closing(sqlite3.connect(home / "jobs.db")) as connection:
        connection.execute("VACUUM INTO ?", [str(folder / "jobs.db")])
    return Work(home, folder / "jobs.db", documents, ids, results, stored_stages(home), checkpoint, masks)


def test_a_stored_model_predicts_the_same_masks(work, scenes, tmp_path):
    with running_code_in(REPOSITORY):
        model = work.home / "jobs" / work.ids["finished"] / "model"
        masks = predicted_masks(model, scenes / "test/images", tmp_path / "masks")
    assert len(np.unique(list(work.masks.values()))) > 1
    np.testing.assert_equal(masks, work.masks)


def assert_all_listed(api, work):
    """The earlier jobs have their results, belong to the administrator, and can be found by name."""
    listed = [*api.http.get("/v1/jobs").json()["items"], *api.http.get("/v1/sweeps").json()["items"]]
    assert {each["id"]: (each["state"], each["owner"]) for each in listed} == {
        work.ids["finished"]: ("succeeded", "admin"),
        work.ids["paused"]: ("paused", "admin"),
        work.ids["sweep"]: ("succeeded", "admin"),
    }
    assert len(api.http.get("/v1/jobs", params={"name": "JOB", "owner": "admin"}).json()["items"]) == 2
    for name, result in results_of(api, work.ids).items():
        assert {key: result[key] for key in work.results[name]} == work.results[name]


def test_the_same_rows_are_migrated_on_postgresql(work, first_release, postgres):
    """The first release's own migrations make the tables, which then get the rows that it left in SQLite."""
    url, tables, earlier = postgres.new_database(), MetaData(), MetaData()
    with running_code_in(first_release):
        code = "import sys; from service.jobs.database import open_database; open_database(sys.argv[1])"
        output_of(sys.executable, "-c", code, url)
    source, target = (
        create_engine(f"sqlite:///{work.database}"),
        create_engine(url.replace(":", "+psycopg:", 1)),
    )
    earlier.reflect(source)
    tables.reflect(target)
    with source.connect() as reading, target.begin() as writing:
        for name in ("jobs", "transitions", "attempts"):
            rows = reading.execute(earlier.tables[name].select()).mappings()
            writing.execute(tables.tables[name].insert(), [dict(row) for row in rows])
        writing.exec_driver_sql(
            "SELECT setval(pg_get_serial_sequence('jobs', 'number'), max(number)) FROM jobs"
        )

    settings = Settings(home=work.home, data_root=[work.home.parents[1]])
    with recording_ray({"CPU": 2}) as ray:
        context = Context(settings, open_database(url), connect(ray.url, None, embedded=False), "", "secret")
        api = Api(TestClient(create_app(context), headers={"Authorization": "Bearer secret"}), work.home)
        assert_all_listed(api, work)
        colleague = {"Authorization": f"Bearer {context.sign_in.people.create('colleague')}"}
        assert api.http.post(f"/v1/jobs/{work.ids['paused']}/resume", headers=colleague).status_code == 403
        assert api.act(work.ids["paused"], "resume")["state"] == "queued"
        assert api.job(api.submit(work.documents["finished"]))["owner"] == "admin"


def test_jobs_are_listed_their_stages_are_found_and_a_paused_one_goes_on(work):
    ids, paused_step = work.ids, int(work.checkpoint.name.partition("-")[0])
    with running_code_in(REPOSITORY), serve(work.home, work.home.parents[1]) as api:
        assert_all_listed(api, work)

        freed = json.loads(output_of(DPL, "gc", "--yes", "--json", DPL_HOME=str(work.home)))
        assert freed["stages"]["count"] == freed["checkpoints"]["count"] == 0
        assert stored_stages(work.home) == work.stages

        stages_before_the_pause = len(api.events(ids["paused"], "stage_finished"))
        api.act(ids["paused"], "resume")
        again = api.submit(work.documents["finished"])
        for job_id in (again, ids["paused"]):
            job = api.ended(job_id, 600)
            assert job["state"] == "succeeded", job["error"]
        [planned] = api.events(again, "planned")
        assert planned["cached"] == planned["stages"] - 2  # That release had no embedding and no timing.
        first, resumed = api.events(ids["paused"], "planned")
        assert (resumed["stages"], resumed["cached"]) == (first["stages"] + 2, stages_before_the_pause)
    assert (
        f"Resuming from step {paused_step} of" in (work.home / "jobs" / ids["paused"] / "job.log").read_text()
    )
    assert work.checkpoint.parent.name in stored_stages(work.home) - work.stages
