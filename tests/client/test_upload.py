import hashlib
import json
import os
import shutil
import socket
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import yaml

from dpl_core.data.check.job import check_job
from dpl_core.spec import s3
from dpl_core.spec.documents import resolve_job
from service import uploads as limits
from service.client import InputError, UnreachableError, WorkError, connection
from service.client.upload import upload_files
from service.kinds import KINDS
from service.uploads import Uploads
from tests.client.helpers import contents, mark_succeeded
from tests.data.exports import EXPORTS, LABELS, as_coco, rectangle
from tests.helpers import dpl, labelled, noise, plan_of, save, scene_job, wait_for, write_job


@pytest.fixture
def uploads(context):
    return Uploads.of(context.settings.home)


@pytest.fixture
def sent(client):
    """The digest of each file that the service has taken from this client."""
    digests = []

    def record(response):
        if response.request.method == "PUT" and response.is_success:
            digests.append(response.url.path.rpartition("/")[2])

    client.http.event_hooks["response"].append(record)
    return digests


def before_each_put(client, action):
    client.http.event_hooks["request"].append(lambda request: request.method == "PUT" and action())


def entry(content):
    return {"sha256": hashlib.sha256(content).hexdigest(), "size": len(content)}


def blobs(uploads):
    return {path.name for path in uploads.blobs.glob("*/*")}


def uploaded_laptop(uploads, handle):
    """The copy of the folder `laptop` in the job's upload."""
    images = handle.status()["job"]["target"]["images"]
    assert uploads.tree_of(images)
    return next(folder for folder in Path(images).parents if folder.name == "laptop")


def keys_on_the_service(context, handle):
    document, roots = KINDS["job"].for_attempt(handle.status()["job"], context.settings)
    assert check_job(resolve_job(document), roots).problems == []
    return [stage.key for stage in plan_of(document).stages]


def local_keys(document):
    return [stage.key for stage in plan_of(document).stages]


def test_an_upload_has_the_files_that_the_job_reads_and_gives_the_same_stage_keys(
    client, context, uploads, laptop, finished
):
    needed = contents(laptop)
    for name in ("model.json", "segmenter.safetensors"):
        needed[f"start/{name}"] = (finished.folder.model / name).read_bytes()
    shutil.copytree(finished.folder.model, laptop / "start")
    (laptop / "source/images/passwords.txt").write_text("private")
    save(laptop / "holiday/1.png", noise())
    document = scene_job(laptop, segmenter={"weights": str(laptop / "start")})
    with pytest.raises(InputError, match="outside the data roots"):
        client.submit(document)
    handle = client.submit(document, upload=True)
    assert contents(uploaded_laptop(uploads, handle).parent) == {
        f"laptop/{name}": needed[name] for name in needed
    }
    assert keys_on_the_service(context, handle) == local_keys(document)


def test_layouts_globs_links_and_climbing_paths_keep_their_meaning(
    client, context, uploads, laptop, tmp_path
):
    voc = tmp_path / "sets/voc"
    shutil.copytree(laptop / "source/images", voc / "JPEGImages")
    (voc / "SegmentationClass").symlink_to(laptop / "source/labels")
    (voc / "ImageSets/Segmentation").mkdir(parents=True)
    (voc / "ImageSets/Segmentation/train.txt").write_text("0000\n0002\n0003\n")
    save(laptop / "target/images/other.jpg", noise())
    (laptop / "jobs").mkdir()
    (tmp_path / "link").symlink_to(laptop / "jobs")
    document = scene_job(Path(".."), target={"images": "../target/*/*.png"})
    document["source"] = {"layout": "voc", "root": str(voc), "split": "train"}
    handle = client.submit(write_job(tmp_path / "link", document), upload=True)
    names = contents(uploaded_laptop(uploads, handle).parent)
    assert sum(name.startswith("sets/voc/") for name in names) == 3 + 3 + 1
    assert "laptop/target/images/other.jpg" not in names
    local = scene_job(laptop, target={"images": f"{laptop}/target/*/*.png"}) | {"source": document["source"]}
    assert keys_on_the_service(context, handle) == local_keys(local)


@pytest.mark.parametrize("export", EXPORTS)
def test_annotations_are_uploaded_with_their_tables(client, context, tmp_path, export):
    folder = tmp_path / "laptop"
    drawing = {f"{seed}.png": [("box", rectangle(2, 3, 20 + seed, 20))] for seed in range(3)}
    for seed in range(3):
        save(folder / f"images/{seed}.png", noise(seed))
        save(folder / f"target/{seed}.png", noise(seed + 3))
    source = {"images": str(folder / "images"), **export(folder, drawing)}
    document = scene_job(folder, classes=["background", *LABELS], test=None)
    document |= {"source": source, "target": {"images": str(folder / "target")}}
    assert keys_on_the_service(context, client.submit(document, upload=True)) == local_keys(document)


def test_folder_names_above_the_data_still_choose_its_annotations(client, context, tmp_path):
    folder = tmp_path / "train"
    save(folder / "images/a.png", noise(0))
    save(folder / "target/a.png", noise(1))
    drawing = {
        f"{split}/images/a.png": [("box", rectangle(2, 3, 20, 4 * len(split)))] for split in ("val", "train")
    }
    document = scene_job(folder, classes=["background", *LABELS], test=None)
    document["source"] = {"images": str(folder / "images"), **as_coco(folder, drawing)}
    document["target"] = {"images": str(folder / "target")}
    assert keys_on_the_service(context, client.submit(document, upload=True)) == local_keys(document)


def test_a_bucket_is_neither_read_nor_renamed_by_an_upload(client, laptop, monkeypatch):
    monkeypatch.setattr(s3, "_client", lambda: pytest.fail("a request was made"))
    remote = {"source": {"labels": "s3://frames/labels/*.png"}, "target": {"images": "s3://frames/night"}}
    document = KINDS["job"].validated(scene_job(laptop, **remote))
    moved = upload_files(client, KINDS["job"], document, None)
    assert (moved["source"]["labels"], moved["target"]) == (document["source"]["labels"], document["target"])
    assert contents(Path(moved["source"]["images"])) == contents(laptop / "source/images")


def test_a_prediction_uploads_its_model_and_what_places_its_images(client, uploads, finished, tmp_path):
    shutil.copytree(finished.folder.model, tmp_path / "laptop/model")
    image = save(tmp_path / "laptop/a.b.png", noise())
    placing = ["a.b.pgw", "a.b.PRJ", "a.b.png.aux.xml"]
    for name in (*placing, "other.pgw", "a.b.txt"):
        image.with_name(name).write_text(name)
    handle = client.submit({"model": image.with_name("model"), "images": image}, upload=True)
    sent = contents(Path(handle.status()["job"]["images"]).parent)
    assert uploads.tree_of(handle.status()["job"]["model"])
    assert set(sent) == {image.name, *placing, "model/model.json", "model/segmenter.safetensors"}


def test_a_second_upload_sends_only_new_content(client, laptop, sent):
    client.submit(scene_job(laptop), upload=True)
    assert len(sent) == len(set(contents(laptop).values()))
    sent.clear()
    moved = laptop.rename(laptop.with_name("moved"))
    client.submit(scene_job(moved), upload=True)
    assert sent == []
    new = save(moved / "target/images/new.png", noise())
    client.submit(scene_job(moved), upload=True)
    assert sent == [entry(new.read_bytes())["sha256"]]


def test_an_upload_that_gave_up_half_way_sends_only_the_rest(client, uploads, laptop, sent, monkeypatch):
    def fail():
        if len(sent) >= 10:
            raise httpx.ConnectError("no route")

    monkeypatch.setattr(connection, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(connection, "THREADS", 1)
    before_each_put(client, fail)
    with pytest.raises(UnreachableError):
        client.submit(scene_job(laptop), upload=True)
    assert (client.list(), blobs(uploads)) == ([], set(sent))
    second, again = type(client)(), []
    before_each_put(second, lambda: again.append(1))
    second.submit(scene_job(laptop), upload=True)
    assert len(again) == len(set(contents(laptop).values())) - 10


def test_a_break_and_a_gc_in_mid_upload_lose_nothing(client, uploads, laptop, sent):
    mishaps = iter([None] * 5 + ["break", "break", None, None, "gc"])

    def befall():
        if (mishap := next(mishaps, None)) == "break":
            raise httpx.ReadError("reset")
        if mishap == "gc":
            assert uploads.remove_garbage(uploads.find_garbage([]), [])

    before_each_put(client, befall)
    assert contents(uploaded_laptop(uploads, client.submit(scene_job(laptop), upload=True))) == contents(
        laptop
    )
    assert len(sent) > len(set(sent))


def test_a_file_that_changes_during_the_upload_is_named(client, laptop):
    def edit(activity, done, total):
        if activity.startswith("Uploading") and not done:
            save(laptop / "target/images/0001.png", noise())

    with pytest.raises(InputError, match=r"0001\.png changed during the upload"):
        client.submit(scene_job(laptop), upload=True, progress=edit)


def test_a_path_that_this_machine_lacks_is_left_to_the_service(client, laptop):
    with pytest.raises(InputError, match="typo is not on this machine, so it was not uploaded"):
        client.submit(scene_job(laptop, target={"images": str(laptop / "typo")}), upload=True)
    (laptop / "target/images/gone.png").symlink_to("nowhere")
    with pytest.raises(InputError, match=r"gone\.png is not a file"):
        client.submit(scene_job(laptop), upload=True)


def test_a_connection_that_breaks_within_a_file_leaves_nothing(client, uploads):
    sha256, url = entry(bytes(1000))["sha256"], client.http.base_url
    head = f"PUT /v1/uploads/{sha256} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer secret\r\n"
    with socket.create_connection((url.host, url.port)) as line:
        line.sendall(f"{head}Content-Length: 1000\r\n\r\n".encode() + bytes(500))
        wait_for(lambda: blobs(uploads), 10, 0.01)
        assert uploads.find_garbage([]) == []  # It is still being written.
    wait_for(lambda: not blobs(uploads), 10, 0.01)


def test_a_large_file_is_streamed_on_both_sides(client, uploads, tmp_path):
    content = bytes(40 * 10**6)
    (tmp_path / "large").write_bytes(content)
    sha256 = entry(content)["sha256"]
    tracemalloc.start()
    try:
        with (tmp_path / "large").open("rb") as stream:
            client.request("PUT", f"/v1/uploads/{sha256}", content=stream)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (uploads.blob(sha256).read_bytes() == content, peak < len(content) / 4) == (True, True)


def test_bytes_with_another_digest_are_refused(api, uploads):
    answer = api.put(f"/v1/uploads/{entry(b'a')['sha256']}", content=b"b")
    assert (answer.status_code, blobs(uploads)) == (422, set())
    assert api.put("/v1/uploads/not-a-digest", content=b"b").status_code == 422
    assert api.put(f"/v1/uploads/{entry(b'a')['sha256']}", content=iter([b"a"])).status_code == 411


def test_no_name_leaves_the_uploads_folder(api, uploads, tmp_path):
    api.put(f"/v1/uploads/{entry(b'a')['sha256']}", content=b"a")
    alone = ["../a", f"{tmp_path}/a", "a/../../../a", "a//b", ".", "", "a/", "a\0", "\udcff", "a" * 256]
    for names in [*([name] for name in alone), ["a", "a/b"], ["a", "a/b/c"], []]:
        body = json.dumps({"files": dict.fromkeys(names, entry(b"a"))})
        assert api.post("/v1/uploads", content=body).status_code == 422, names
    assert not list(uploads.trees.glob("*"))
    odd = ["..a/b c#?%.png", "ü\\..\\x"]
    folder = api.post("/v1/uploads", json={"files": dict.fromkeys(odd, entry(b"a"))}).json()["folder"]
    assert contents(Path(folder)) == dict.fromkeys(odd, b"a")


def test_a_job_reads_no_upload_but_those_that_it_names(client, uploads, laptop, scenes):
    tree = uploaded_laptop(uploads, client.submit(scene_job(laptop), upload=True))
    assert client.submit(scene_job(tree)).id
    for images in (
        uploads.trees,
        uploads.trees / "*/target",
        uploads.blobs,
        f"{uploads.tree_of(str(tree))}/..",
    ):
        with pytest.raises(InputError, match="outside the data roots"):
            client.submit(scene_job(scenes, target={"images": str(images)}))


@pytest.mark.parametrize("limit", ["MAX_FILES", "MAX_BYTES", "MAX_FILE_BYTES"])
def test_both_sides_refuse_what_is_past_a_limit(client, api, laptop, sent, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1)
    answer = api.post("/v1/uploads", json={"files": {"a": entry(b"aa"), "b": entry(b"bb")}})
    assert (answer.status_code, "at most 1 " in answer.text) == (422, True)
    with pytest.raises(InputError, match=r"at most 1 .* data roots"):
        client.submit(scene_job(laptop), upload=True)
    assert sent == []


def test_an_upload_that_the_disk_has_no_room_for_is_refused_at_once(client, api, laptop, sent, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=limits.SPARE_BYTES + 10))
    with pytest.raises(WorkError, match=r"room for 10\b.*dpl gc"):
        client.submit(scene_job(laptop), upload=True)
    assert sent == []
    assert api.put(f"/v1/uploads/{entry(bytes(11))['sha256']}", content=bytes(11)).status_code == 507


def test_gc_frees_the_uploads_that_no_job_names(client, context, uploads, laptop, capsys):
    def freed(*flags):
        return dpl(capsys, "gc", "--yes", "--json", *flags).json["uploads"]

    first = client.submit(scene_job(laptop), upload=True)
    files = contents(laptop)
    extra = save(laptop / "target/images/extra.png", noise())
    second = client.submit(scene_job(laptop), upload=True)
    assert freed()["count"] == 0
    shutil.rmtree(context.settings.job_folder(second.id).path)
    assert freed() == {"count": 1, "bytes": extra.stat().st_size}
    assert (contents(uploaded_laptop(uploads, first)), len(list(uploads.trees.iterdir()))) == (files, 1)

    context.settings.job_folder(first.id).result.write_text("{}")
    mark_succeeded(context, first.id)
    assert freed()["count"] == 0
    assert freed("--finished")["count"] == len(set(files.values()))
    assert (blobs(uploads), list(uploads.trees.iterdir())) == (set(), [])


def test_gc_waits_for_the_job_of_a_new_upload_but_not_for_ever(api, uploads):
    api.put(f"/v1/uploads/{entry(b'a')['sha256']}", content=b"a")
    shown = uploads.find_garbage([])
    folder = api.post("/v1/uploads", json={"files": {"a.png": entry(b"a")}}).json()["folder"]
    assert (len(shown), uploads.remove_garbage(shown, [])) == (1, [])
    os.utime(folder, (1, 1))
    assert uploads.find_garbage([]) == [Path(folder), *shown]


def test_a_sweep_uploads_the_files_of_every_variant(client, uploads, laptop, capsys):
    shutil.copytree(laptop / "test", laptop / "other")
    sweep = {
        "job": write_job(laptop, scene_job(Path())).name,
        "grid": {"target.images": ["target/images", "other/images"], "source": [labelled(Path("source"))]},
    }
    (laptop / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    outcome = dpl(capsys, "sweep", laptop / "sweep.yaml", "--upload", "--json")
    tree = uploads.tree_of(outcome.json["job"]["source"]["images"]) / laptop.relative_to("/")
    assert outcome.json["sweep"]["grid"]["target.images"] == [f"{tree}/target/images", f"{tree}/other/images"]
    assert ((tree / "other/images/0000.png").exists(), (tree / "other/labels").exists()) == (True, False)
    assert "Uploading" in outcome.err
    assert dpl(capsys, "gc", "--json").json["uploads"]["count"] == 0
