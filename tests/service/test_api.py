"""The routes and the database. Nothing here starts a job, so nothing needs Ray."""

import errno
import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import select

from dpl_core.spec.documents import resolve_job
from dpl_core.spec.job import Resources
from dpl_core.store.stages import PICTURE
from dpl_core.sweeps.trials import resolve_sweep
from service.client.connection import Connection
from service.embedded.processes import free_port
from service.jobs import transitions, watcher
from service.jobs.placement import contention, place, place_job, shortfall
from service.jobs.reconciler import Reconciler
from service.jobs.tables import AttemptRow, JobRow
from service.settings import Settings
from tests.helpers import dpl, scene_job, wait_for, write_job
from workers.attempt import Placement


@pytest.fixture
def job_id(api, scenes):
    return api.post("/v1/jobs", json=scene_job(scenes)).json()["id"]


def assert_problem(response, status, mention):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert response.json()["status"] == status
    assert mention in response.json()["detail"]


@pytest.mark.parametrize("header", ["", "Bearer wrong", "Basic secret", "Bearer sécret".encode()])
def test_every_v1_route_needs_the_token(api, job_id, header):
    paths = {
        path: methods for path, methods in api.get("/openapi.json").json()["paths"].items() if "/v1/" in path
    }
    assert len(paths) >= 8
    for path, methods in paths.items():
        for method in methods:
            response = api.request(method, re.sub(r"{\w+}", job_id, path), headers={"Authorization": header})
            assert_problem(response, 401, "Bearer TOKEN")
    assert api.get("/metrics", headers={"Authorization": header}).status_code == 401
    assert api.get("/healthz", headers={"Authorization": header}).status_code == 200


def test_yaml_and_json_give_the_same_job(api, scenes):
    as_json = api.post("/v1/jobs", json=scene_job(scenes))
    as_yaml = api.post("/v1/jobs", content=yaml.safe_dump(scene_job(scenes)))
    assert (as_json.status_code, as_json.json()["state"]) == (201, "queued")
    assert api.get(as_yaml.headers["Location"]).json()["job"] == as_json.json()["job"]


@pytest.mark.parametrize(
    ("change", "mention"),
    [
        ({"sede": 1}, "did you mean 'seed'"),
        ({"target": {"images": "relative"}}, "target.images: 'relative' is relative"),
        ({"target": {"images": "/"}}, "target.images: / is outside the data roots"),
        ({"target": {"images": "/a\0b"}}, "target.images"),
        ({"source": {"table": __file__}}, "source.table"),
        ({"segmenter": {"weights": __file__}}, "segmenter.weights"),
        ({"name": "\ud800"}, "name"),
    ],
)
def test_a_bad_job_is_refused_by_field(api, scenes, change, mention):
    content = json.dumps(scene_job(scenes, **change))
    assert_problem(
        api.post("/v1/jobs", content=content, headers={"Content-Type": "application/json"}), 422, mention
    )
    assert api.get("/v1/jobs").json()["items"] == []


def test_other_errors_are_problem_documents_too(api, job_id):
    assert_problem(api.post("/v1/jobs", content=b" " * 2**21), 413, "larger than")
    assert_problem(api.get("/v1/jobs/nobody"), 404, "no job 'nobody'")
    assert_problem(api.get("/v1/jobs", params={"limit": 10**6}), 422, "limit")
    assert_problem(api.get(f"/v1/jobs/{job_id}/events", params={"cursor": "x"}), 422, "cursor")
    assert_problem(api.get(f"/v1/jobs/{job_id}/artifacts/..%2F..%2Fjobs.db"), 404, "no artifact")
    assert_problem(api.get("/readyz"), 503, "Ray")


@pytest.mark.parametrize(
    ("path", "mention"),
    [
        ("/v1/jobs?status=failed", "status: unknown query parameter; this route takes state, cursor, limit"),
        ("/v1/sweeps?state=failed&state=queued", "state: given more than once"),
        ("/v1/jobs/{id}/events?accept=x", "this route takes cursor, limit"),
        ("/v1/jobs/{id}?id=1", "this route takes none"),
        ("/healthz?verbose", "verbose: unknown"),
    ],
)
def test_an_unknown_or_repeated_query_parameter_is_refused(api, job_id, path, mention):
    assert_problem(api.get(path.format(id=job_id)), 422, mention)


def test_a_repeated_idempotency_key_gives_one_job_even_in_a_race(api, scenes):
    def submit(seed):
        return api.post("/v1/jobs", json=scene_job(scenes, seed=seed), headers={"Idempotency-Key": "k"})

    with ThreadPoolExecutor(4) as pool:
        assert len({response.json()["id"] for response in pool.map(submit, [0] * 8)}) == 1
    assert_problem(submit(1), 409, "another document")
    as_plan = api.post("/v1/plans", json=scene_job(scenes, seed=0), headers={"Idempotency-Key": "k"})
    assert_problem(as_plan, 409, "in job")


def test_pages_are_newest_first_and_steady_under_new_jobs(api, scenes):
    ids = [api.post("/v1/jobs", json=scene_job(scenes)).json()["id"] for _ in range(4)]
    first = api.get("/v1/jobs", params={"limit": 2}).json()
    api.post("/v1/jobs", json=scene_job(scenes))
    second = api.get("/v1/jobs", params={"limit": 2, "cursor": first["next_cursor"]}).json()
    assert [job["id"] for job in first["items"] + second["items"]] == ids[::-1]
    assert second["next_cursor"] is None


def test_events_merge_transitions_with_the_log_and_resume_from_any_id(api, context, job_id):
    context.settings.job_folder(job_id).events.append("planned")
    for action in ("cancel", "cancel", "resume", "cancel"):
        assert api.post(f"/v1/jobs/{job_id}/{action}").status_code == 200
    events = api.get(f"/v1/jobs/{job_id}/events").json()["items"]
    assert [event.get("state", event["type"]) for event in events] == [
        "queued",
        "planned",
        "cancelled",
        "queued",
        "cancelled",
    ]
    for place_in_list, event in enumerate(events):
        stream = api.get(
            f"/v1/jobs/{job_id}/events", headers={"Accept": "text/event-stream", "Last-Event-ID": event["id"]}
        )
        sent = [json.loads(line[6:]) for line in stream.text.splitlines() if line.startswith("data: ")]
        assert sent == events[place_in_list + 1 :]


def test_open_streams_share_one_look_and_each_gets_every_event(api, context, job_id, monkeypatch):
    monkeypatch.setattr(watcher, "POLL_SECONDS", 0.1)
    looks, marks = [], context.watcher._marks
    monkeypatch.setattr(context.watcher, "_marks", lambda ids: looks.append(time.monotonic()) or marks(ids))

    def follow(_):
        stream = api.get(f"/v1/jobs/{job_id}/events", headers={"Accept": "text/event-stream"})
        return re.findall("^event: (.*)", stream.text, re.MULTILINE)

    with api, ThreadPoolExecutor(10) as pool:  # Entering the client gives all requests one event loop.
        streams = pool.map(follow, range(10))
        wait_for(lambda: len(looks) > 2)
        context.settings.job_folder(job_id).events.append("planned")
        wait_for(lambda: len(looks) > 5)
        api.post(f"/v1/jobs/{job_id}/cancel")
        assert list(streams) == [["state", "planned", "state"]] * 10
    assert len(looks) < 2 + (looks[-1] - looks[0]) / 0.1 * 2


def test_only_the_pictures_of_a_jobs_own_stages_are_served(api, context, job_id):
    own, other, plain = (letter * 32 for letter in "abc")
    log, base = context.settings.job_folder(job_id).events, f"/v1/jobs/{job_id}"
    for key in (own, other):
        context.settings.store.folder(key).mkdir(parents=True)
        (context.settings.store.folder(key) / PICTURE).write_bytes(b"picture")
    for key in (own, plain):
        log.report_progress("test", 0.5)
        log.append("stage_finished", stage="test", key=key)
    assert api.get(f"{base}/pictures").json()["items"] == [{"stage": "test", "key": own}]
    assert [api.get(f"{base}/pictures/{key}").status_code for key in (own, other, plain)] == [200, 404, 404]
    events = api.get(f"{base}/events", params={"progress": False}).json()["items"]
    assert [event["type"] for event in events] == ["state", "stage_finished", "stage_finished"]


def test_a_job_that_was_cancelled_meanwhile_is_not_started(context, scenes):
    seen = transitions.create(context.database, "job", resolve_job(scene_job(scenes)).document(), None, 10)
    transitions.cancel(context.database, seen.id)
    placement = Placement(device="cpu", workers=1, cpus=1)
    assert not transitions.start(context.database, seen, "first", placement, 0)
    with context.database() as session:
        assert session.scalars(select(AttemptRow)).all() == []


def test_a_job_says_when_it_waits_for_ray_itself(api, context, job_id):
    Reconciler(context.database, context.cluster, context.settings).tick()
    assert "does not answer" in api.get(f"/v1/jobs/{job_id}").json()["waiting_for"]


def test_a_full_queue_refuses_new_jobs_but_answers_a_repeated_one(api, scenes):
    def submit(key):
        return api.post("/v1/jobs", json=scene_job(scenes), headers={"Idempotency-Key": str(key)})

    ids = [submit(key).json()["id"] for key in range(8)]
    assert_problem(submit(8), 429, "8 jobs are queued")
    assert submit(0).json()["id"] == ids[0]
    assert api.delete(f"/v1/jobs/{ids[0]}").status_code == 204
    assert submit(0).json()["id"] not in ids


def test_a_paused_job_waits_and_a_deleted_one_is_gone_at_once(api, job_id):
    base = f"/v1/jobs/{job_id}"
    actions = ["pause", "pause", "resume", "pause", "cancel"]
    states = [api.post(f"{base}/{action}").json()["state"] for action in actions]
    assert states == ["paused", "paused", "queued", "paused", "cancelled"]
    assert_problem(api.post(f"{base}/pause"), 409, "only a queued or running one can be paused")
    assert api.delete(base).status_code == 204
    for response in (api.get(base), api.delete(base), api.post(f"{base}/resume"), api.get(f"{base}/logs")):
        assert_problem(response, 404, "no job")
    assert api.get("/v1/jobs").json()["items"] == []


def test_metrics_count_jobs_and_requests_by_route(api, job_id):
    def read():
        families = text_string_to_metric_families(api.get("/metrics").text)
        return {(each.name, *each.labels.values()): each.value for one in families for each in one.samples}

    before, requests = read(), ("dpl_request_seconds_count", "POST", "pause_job", "200")
    api.post(f"/v1/jobs/{job_id}/pause")
    after = read()
    assert [each["dpl_jobs", "job", "paused"] for each in (before, after)] == [0, 1]
    assert after[requests] == before.get(requests, 0) + 1


def test_placement():
    cpu, gpu = {"CPU": 8, "GPU": 0}, {"CPU": 12, "GPU": 2}
    assert place(Resources(workers=2), [cpu]) == Placement(device="cpu", workers=2, cpus=4)
    on_gpu = place(Resources(), [cpu, gpu])
    assert on_gpu == Placement(device="cuda", workers=1, cpus=6)
    assert contention(on_gpu, [cpu, gpu], [on_gpu]) is None
    assert "GPU" in contention(on_gpu, [cpu, gpu], [on_gpu] * 2)
    five = Placement(device="cpu", workers=1, cpus=5)
    assert "2 worker(s) with 5 CPU(s) each; earlier jobs leave room for 1" in contention(
        five.doubled(), [cpu] * 2, [five]
    )
    assert "has none" in shortfall(place(Resources(device="cuda"), [cpu]), [cpu])
    assert "room for 2" in shortfall(place(Resources(workers=3), [gpu]), [gpu])
    assert shortfall(place(Resources(workers=4), [{"CPU": 2, "GPU": 4}]), [{"CPU": 2, "GPU": 4}]) is None


def test_the_local_token_is_not_sent_to_another_machine(tmp_path):
    (tmp_path / "token").write_text("secret\n")
    headers = [
        Connection.from_settings(Settings(home=tmp_path, url=url)).http.headers
        for url in (None, "https://dpl.example")
    ]
    assert [each.get("Authorization") for each in headers] == ["Bearer secret", None]


def test_the_client_says_when_no_service_runs(scenes, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DPL_URL", f"http://127.0.0.1:{free_port()}")
    outcome = dpl(capsys, "submit", write_job(tmp_path, scene_job(scenes)), "--json")
    assert outcome.status == 1
    assert "start `dpl serve`" in outcome.json["problems"][0]


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"numpy", "pydantic", "httpx", "torch"}),
        (["plan", "job.json", "--no-estimate"], {"torch", "ray", "mlflow", "sqlalchemy", "fastapi"}),
        (["run", "job.json", "--out", "out"], {"ray", "mlflow", "sqlalchemy", "fastapi"}),
    ],
)
def test_commands_import_only_what_they_need(scenes, tmp_path, arguments, unwanted):
    write_job(tmp_path, scene_job(scenes, test=None, rounds=0))
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules))\n"
    code += "from service.cli.main import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    imported = set(done.stdout.splitlines()[-1].split())
    assert "typer" in imported
    assert not unwanted & imported


def test_a_sweep_has_a_jobs_life_cycle_under_its_own_routes(api, job_id, scenes):
    sweep = api.post("/v1/sweeps", json={"job": scene_job(scenes), "table": "dpl-1"})
    route = sweep.headers["Location"]
    assert (sweep.status_code, api.get(route).json()["sweep"]["seeds"]) == (201, [0])
    assert [api.post(f"{route}/{action}").json()["state"] for action in ("cancel", "resume")] == [
        "cancelled",
        "queued",
    ]
    assert api.get(f"{route}/table").json()["rows"] == []
    assert [item["id"] for item in api.get("/v1/sweeps").json()["items"]] == [sweep.json()["id"]]
    assert [item["id"] for item in api.get("/v1/jobs").json()["items"]] == [job_id]
    assert_problem(api.get(f"/v1/sweeps/{job_id}/table"), 404, "no sweep")


@pytest.mark.parametrize(
    ("grid", "mention"),
    [({"target.images": ["/"]}, "outside the data roots"), ({"round": [1]}, "did you mean 'rounds'")],
)
def test_a_sweep_is_refused_for_any_of_its_variants(api, scenes, grid, mention):
    assert_problem(api.post("/v1/sweeps", json={"job": scene_job(scenes), "grid": grid}), 422, mention)


def test_a_sweep_runs_as_many_trials_at_once_as_fit(scenes):
    def copies(**keys):
        job = scene_job(scenes, resources={"device": "cuda", "workers": 2})
        sweep, nodes = resolve_sweep({"job": job, "table": "dpl-1", **keys}), [{"CPU": 32, "GPU": 8}]
        placement = place_job(JobRow(kind="sweep", document=sweep.model_dump(mode="json")), nodes)
        return placement.copies, placement.total()["GPU"]

    assert [copies(), copies(seeds=[0, 1]), copies(parallel=1)] == [(3, 6), (4, 8), (1, 2)]


@pytest.mark.parametrize("weights", ["{folder}/model", "job:{id}", "job:{id}/student"])
def test_a_job_is_not_deleted_while_another_starts_from_its_model(api, context, scenes, weights):
    first = api.post("/v1/jobs", json=scene_job(scenes)).json()
    document = first["job"] | {"segmenter": {"weights": weights.format(**first)}}
    second = transitions.create(context.database, "job", document, None, 8)
    refusal = api.delete(f"/v1/jobs/{first['id']}")
    assert (refusal.status_code, second.id in refusal.json()["detail"]) == (409, True)
    api.post(f"/v1/jobs/{second.id}/cancel")
    assert api.delete(f"/v1/jobs/{first['id']}").status_code == 204


def test_a_failing_file_server_is_an_outage_for_the_api_and_a_plain_error_for_a_command(
    api, scenes, tmp_path, monkeypatch, capsys
):
    def fail(*_, **__):
        raise OSError(errno.ESTALE, os.strerror(errno.ESTALE), "images")

    job = write_job(tmp_path, scene_job(scenes))
    monkeypatch.setattr(transitions, "create", fail)
    response = api.post("/v1/jobs", json=scene_job(scenes))
    assert_problem(response, 503, "a disk or file server failed")
    assert response.headers["Retry-After"] == "5"
    monkeypatch.setattr(Connection, "request", fail)
    outcome = dpl(capsys, "submit", job)
    assert (outcome.status, "Error: a disk or file server failed" in outcome.err) == (1, True)
