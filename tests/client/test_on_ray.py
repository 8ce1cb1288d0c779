"""Predictions and an uploaded job on one real service, whose cluster has two CPUs."""

import json
import shutil
import time

import numpy as np
import onnxruntime
import psutil
import pytest

from dpl_core import load_model
from dpl_core.data.scenes import CLASSES
from service.api.results import JobResult, PlanResult, PredictionResult
from service.client import Client
from tests.client.helpers import contents, require_type
from tests.data.exports import coco_document, rectangle
from tests.helpers import dpl, load, one_thread, save, scene_job, wait_for, write_job
from tests.service.serving import serve

JOB_ID = "0123456789ab"
IMAGES = 300


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("root")


@pytest.fixture(scope="module")
def service(tmp_path_factory, root, trained):
    home = tmp_path_factory.mktemp("service") / "home"
    shutil.copytree(trained.folder.path, home / "jobs" / JOB_ID)
    with serve(home, root, "--gpus=0") as served:
        yield served


@pytest.fixture
def client(service, monkeypatch):
    monkeypatch.setenv("DPL_HOME", str(service.home))
    return Client()


@pytest.fixture(scope="module")
def images(root, scenes):
    scene = load(scenes / "test/images/0000.png")
    for number in range(IMAGES):
        save(root / f"images/{number % 3}/{number}.jpg", np.roll(scene, (number // 100, number), (0, 1)))
    (root / "images/1/broken.png").write_bytes(b"")
    return root / "images"


def first_worker(service, handle):
    """Waits until a mask has been written, and returns the process of the worker that began first."""
    folder = service.folder(handle.id)
    wait_for(lambda: any(folder.path.glob("masks/*/[!.]*")) or handle.status()["error"], 180, 0.05)
    return psutil.Process(next(event["pid"] for _, event in folder.events.read() if "pid" in event))


def test_a_prediction_survives_a_kill_and_gives_the_masks_of_dpl_predict(
    service, client, images, trained, tmp_path, capsys
):
    handle = client.submit(
        {"model": f"job:{JOB_ID}", "images": images, "scale": 2, "resources": {"workers": 2}}
    )
    first_worker(service, handle).kill()
    masks = service.folder(handle.id).path / "masks"
    early = {path: path.stat().st_mtime_ns for path in masks.glob("*/[!.]*")}
    late = shutil.copy(images / "0/0.jpg", images / "late.jpg")
    job = handle.wait(480)
    late.unlink()
    assert (job["state"], job["attempts"], job["error"]) == ("succeeded", 2, None)
    assert "a prediction worker died" in service.reasons(handle.id)
    assert 0 < len(early) < IMAGES
    assert early == {path: path.stat().st_mtime_ns for path in early}
    assert (job["progress"]["step"], job["progress"]["fraction"]) == (IMAGES + 1, 1)
    require_type(PredictionResult, result := job["result"])
    assert (result["images"], result["unreadable"], "broken.png" in result["problems"][0]) == (
        IMAGES,
        1,
        True,
    )
    assert f"Wrote {IMAGES} mask(s); 1 image(s) have none" in dpl(capsys, "status", handle.id).out

    handle.download(tmp_path / "out")
    with one_thread():
        dpl(capsys, "predict", trained.folder.model, images, "--scale=2", "--out", tmp_path / "here")
    assert contents(tmp_path / "out/masks") == contents(masks) == contents(tmp_path / "here")
    assert len(set(contents(masks).values())) > IMAGES / 2
    service.wait_until_idle()


@pytest.mark.slow
def test_a_prediction_pauses_at_once_and_goes_on_only_with_the_same_model(
    service, client, root, images, trained
):
    model = shutil.copytree(trained.folder.model, root / "model")
    for copy in range(10):
        shutil.copytree(images / "0", root / f"many/{copy}")
    handle = client.submit({"model": model, "images": root / "many", "scale": 4, "dual": True})
    worker = first_worker(service, handle)
    handle.pause()
    began = time.monotonic()
    wait_for(lambda: not worker.is_running(), 60)
    assert time.monotonic() - began < 15  # The service itself would stop it after 20 s.
    assert len(contents(service.folder(handle.id).path / "masks")) < 10 * IMAGES / 3
    description = json.loads((model / "model.json").read_text())
    (model / "model.json").write_text(json.dumps(description | {"classes": description["classes"][::-1]}))
    handle.resume()
    assert "has changed since the prediction began" in handle.wait(120)["error"]["message"]


@pytest.mark.slow
def test_a_prediction_with_no_readable_image_fails(client, tmp_path, capsys):
    (tmp_path / "a.png").write_bytes(b"")
    file = write_job(tmp_path, {"model": f"job:{JOB_ID}", "images": "a.png"})
    outcome = dpl(capsys, "submit", file, "--upload", "--follow")
    assert (outcome.status, "none of the 1 image(s)" in outcome.out, "a.png" in outcome.out) == (
        2,
        True,
        True,
    )


@pytest.mark.slow
def test_three_commands_lead_from_a_folder_that_the_service_cannot_see_to_an_onnx_file(
    client, scenes, tmp_path, capsys
):
    shapes = [(name, rectangle(9 * at, 10, 9 * at + 8, 60)) for at, name in enumerate(CLASSES[1:])]
    coco = coco_document({path.name: shapes for path in (scenes / "source/images").iterdir()})
    coco["images"] = [image | {"width": 121, "height": 83} for image in coco["images"]]
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    source = {"labels": "coco.json", "background": CLASSES[0]}
    file = write_job(tmp_path, scene_job(scenes, source=source, segmenter={"weights": f"job:{JOB_ID}"}))
    assert dpl(capsys, "submit", file).status == 2
    job = dpl(capsys, "submit", file, "--upload", "--follow", "--json").json
    assert job["state"] == "succeeded", job["error"]
    assert dpl(capsys, "download", job["id"], "--out", tmp_path / "run").status == 0
    assert dpl(capsys, "export", tmp_path / "run/model", "--out", tmp_path / "model.onnx").status == 0
    image = load(scenes / "test/images/0000.png")
    [labels] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": image[None]})[0]
    assert (labels == load_model(tmp_path / "run/model").predict(image)).mean() > 0.99
    require_type(JobResult, job["result"])
    require_type(PlanResult, client.submit(file, upload=True, kind="plan").wait(480)["result"])
