"""Submitting, waiting, listing and downloading, and the models that `job:ID` names."""

import json
import shutil
from pathlib import Path

import httpx
import pytest

from dpl_core.data.check.job import check_job
from dpl_core.spec.documents import resolve_job
from dpl_core.spec.sweep import Sweep
from dpl_core.sweeps.trials import known_variants
from service.cli.terminal import show_result
from service.client import Client, InputError
from service.kinds import KINDS
from tests.client.helpers import contents, mark_succeeded
from tests.helpers import dpl, plan_of, scene_job, write_job


def test_a_dict_or_a_file_of_any_kind_is_submitted_and_listed(
    client, succeeded, scenes, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(scenes)
    job = client.submit(scene_job(Path(), target={"images": Path("target/images")}), overrides=["seed=3"])
    sweep = client.submit({"job": scene_job(Path()), "seeds": [0, 1]})
    prediction = client.submit(
        write_job(tmp_path, {"model": f"job:{succeeded}", "images": str(scenes / "test")})
    )
    assert (job.status()["job"]["target"]["images"], job.status()["job"]["seed"]) == (
        f"{scenes}/target/images",
        3,
    )
    listed = [(each["id"], each["kind"]) for each in client.list(3)]
    assert listed == [(prediction.id, "prediction"), (sweep.id, "sweep"), (job.id, "job")]
    assert [each["id"] for each in client.list(state="succeeded")] == [succeeded]
    assert [each["id"] for each in client.list(name="SWEE")] == [sweep.id]
    assert [dpl(capsys, "jobs", f"--owner={name}").out.count("admin") for name in ("admin", "lab-a")] == [
        4,
        0,
    ]
    with pytest.raises(InputError, match="only a job has a dry run"):
        client.submit(tmp_path / "job.json", kind="plan")
    with pytest.raises(InputError, match="Bearer TOKEN"):
        Client(token="wrong").list()


def test_wait_outlasts_a_break_and_gives_the_ended_job(client, scenes):
    handle = client.submit(scene_job(scenes))
    with pytest.raises(TimeoutError, match="still queued"):
        handle.wait(timeout=0)
    states = handle.follow()
    assert next(states)["state"] == "queued"
    handle.cancel()
    assert [job["state"] for job in states] == ["cancelled"]
    breaks = [httpx.ConnectError("refused")] * 3

    def fail(request):
        if breaks:
            raise breaks.pop()

    client.http.event_hooks["request"].append(fail)
    assert (handle.wait()["state"], breaks) == ("cancelled", [])


def outputs_of(run):
    names = {path.name for path in run.folder.outputs}
    return {name: data for name, data in contents(run.folder.path).items() if name.split("/")[0] in names}


def test_a_download_is_laid_out_as_a_local_run_and_fetches_only_what_is_missing(
    client, succeeded, finished, tmp_path, capsys
):
    out = tmp_path / "out"
    assert dpl(capsys, "download", succeeded, "--out", out, "--json").json["files"] == len(
        outputs_of(finished)
    )
    assert contents(out) == outputs_of(finished)
    (out / "model/model.json").unlink()
    paths = []
    client.http.event_hooks["request"].append(lambda request: paths.append(request.url.path))
    assert out / "result.json" in client.job(succeeded).download(out)
    assert [path.partition("/artifacts/")[2] for path in paths if "/artifacts/" in path] == [
        "model/model.json"
    ]
    assert contents(out) == outputs_of(finished)


@pytest.mark.parametrize(
    ("name", "mention"), [("report.html", "differs"), ("model", "not a folder"), ("source-only", "leads out")]
)
def test_a_download_replaces_nothing_and_writes_nowhere_else(client, succeeded, tmp_path, name, mention):
    (out := tmp_path / "out").mkdir()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (out / name).symlink_to(elsewhere) if name == "source-only" else (out / name).write_text("mine")
    before = contents(out)
    with pytest.raises(InputError, match=f"{name} .*{mention}"):
        client.job(succeeded).download(out)
    assert (contents(out), contents(elsewhere)) == (before, {})


def test_a_download_trusts_no_name_and_keeps_no_half_file(tmp_path):
    class Broken(httpx.SyncByteStream):
        def __iter__(self):
            yield b"half"
            raise httpx.ReadError("reset")

    def service(request):
        if "/artifacts/" in request.url.path:
            assert not list(out.glob("[!.]*"))
            return answers.pop(0)
        return httpx.Response(200, json={"state": "succeeded", "items": names})

    client, out = Client(), tmp_path / "out"
    client.http = httpx.Client(base_url="http://mock", transport=httpx.MockTransport(service))
    for names in (["../a"], [f"{tmp_path}/a"]):
        with pytest.raises(InputError, match=f"{names[0]}' is not a path inside"):
            client.job("abc").download(out)
    names, answers = ["a"], [httpx.Response(200, stream=Broken()), httpx.Response(200, content=b"whole")]
    client.job("abc").download(out)
    assert contents(tmp_path) == {"out/a": b"whole"}


def test_an_unfinished_job_is_not_downloaded(client, scenes, tmp_path, capsys):
    outcome = dpl(capsys, "download", client.submit(scene_job(scenes)).id, "--out", tmp_path / "out")
    assert (outcome.status, "is queued" in outcome.err, (tmp_path / "out").exists()) == (2, True, False)


def test_masks_of_any_name_are_artifacts_and_nothing_else_is(
    client, api, context, succeeded, scenes, tmp_path
):
    handle = client.submit({"model": f"job:{succeeded}", "images": scenes})
    folder = context.settings.job_folder(handle.id).path
    delivered = {"masks/a b/50% #1?.png": b"1", "masks/ü.png": b"2", "result.json": b"{}"}
    for name, content in {
        **delivered,
        "masks/.draft.png": b"3",
        "job.log": b"4",
        "masks2/a.png": b"5",
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    (folder / "masks/link.png").symlink_to(folder / "job.log")
    (folder / "masks/up").symlink_to(folder)
    mark_succeeded(context, handle.id)
    handle.download(tmp_path / "out")
    assert contents(tmp_path / "out") == delivered
    others = ["masks", "masks/.draft.png", "masks/link.png", "masks/up/job.log", "masks2/a.png", "masks/%00"]
    for path in (
        *others,
        "masks%2F..%2Fjob.log",
        "masks//ü.png",
        f"masks/{'a' * 300}",
        f"{folder}/result.json",
    ):
        for route in ("artifacts", "checksums"):
            assert api.get(f"{handle.route}/{route}/{path}").status_code == 404, path


def test_a_job_starts_from_another_jobs_model_and_may_read_only_that(
    client, context, succeeded, scenes, tmp_path, capsys
):
    document = scene_job(scenes, segmenter={"weights": f"job:{succeeded}/source-only"})
    stored, folder = client.submit(document).status()["job"], context.settings.job_folder(succeeded)
    assert stored["segmenter"]["weights"] == f"job:{succeeded}/source-only"
    resolved, roots = KINDS["job"].for_attempt(stored, context.settings)
    assert roots == (*context.settings.data_root, folder.source_only)
    assert check_job(resolve_job(resolved), roots).problems == []
    with pytest.raises(InputError, match="outside the data roots"):
        client.submit(document | {"target": {"images": str(folder.path)}})

    here = dpl(capsys, "plan", write_job(tmp_path, document), "--no-estimate", "--json").json
    by_path = plan_of(scene_job(scenes, segmenter={"weights": str(folder.source_only)}))
    assert [stage["key"] for stage in here["stages"]] == [stage.key for stage in by_path.stages]


def test_a_sweep_may_vary_the_job_that_it_starts_from(client, context, succeeded, scenes, tmp_path, capsys):
    names = [f"job:{succeeded}", f"job:{succeeded}/source-only"]
    sweep = {"job": scene_job(scenes), "grid": {"segmenter.weights": names}}
    view, folder = client.submit(sweep).status(), context.settings.job_folder(succeeded)
    assert view["sweep"]["grid"] == sweep["grid"]
    resolved, _ = KINDS["sweep"].for_attempt(view["sweep"] | {"job": view["job"]}, context.settings)
    starts = [trial.job.segmenter.weights for trial, *_ in known_variants(Sweep(**resolved))]
    assert starts == [folder.model, folder.source_only]
    assert dpl(capsys, "sweep", write_job(tmp_path, sweep), "--dry-run", "--json").json["trials"] == 2


def test_a_model_that_is_not_there_is_explained(api, context, succeeded, scenes, tmp_path):
    running = api.post("/v1/jobs", json=scene_job(scenes)).json()["id"]
    context.settings.job_folder(running).events.append("planned")
    outside = shutil.copytree(context.settings.job_folder(succeeded).model, tmp_path / "model")
    for model, mention in {
        f"job:{'0' * 12}": "no outputs of a job 000000000000",
        f"job:{running}": "has not succeeded",
        f"job:{succeeded}/student": "with 'student: true'",
        f"job:{succeeded}/../{running}": "write job:ID",
        str(outside): "outside the data roots",
        str(scenes): "has no model.json",
    }.items():
        answer = api.post("/v1/predictions", json={"model": model, "images": str(scenes)})
        assert (answer.status_code, mention in answer.json()["detail"]) == (422, True), answer.text
    one_path = {"model": f"job:{succeeded}/source-only", "images": "/", "dual": True}
    model, images = api.post("/v1/predictions", json=one_path).json()["problems"]
    assert ("remove 'dual'" in model, "outside the data roots" in images) == (True, True)


def test_a_result_shows_its_student_and_costs_and_an_older_one_still_shows(finished, capsys):
    result = json.loads(finished.folder.result.read_text())
    first_release = {key: result[key] for key in result.keys() - {"to_label", "student", "costs"}}
    show_result(first_release, "run")
    assert "student" not in capsys.readouterr().out
    cost = {"bytes": 5_000_000, "milliseconds": 41.6, "frame": [480, 360], "hardware": "one core"}
    student = {"backbone": "tiny", "images": 8, "agreement": 93.25, "miou": None}
    for scores in ({}, result["scores"] | {"student": {"miou": 12.34}}):
        show_result(result | {"scores": scores, "student": student, "costs": {"student": cost}}, "run")
        shown = " ".join(capsys.readouterr().out.split())
        assert f"student {'12.3 ' * bool(scores)}5.0 MB 42 ms at 480x360 (one core)" in shown
        assert ("93.2% of the pixels of 8 unseen" in shown, "run/student" in shown) == (True, True)
