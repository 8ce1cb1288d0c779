"""Data in object storage, on a real S3 server."""

import json
import multiprocessing
import pickle
import socket
from pathlib import Path

import botocore.session
import numpy as np
import pytest

from dpl_core.data.check.job import check_job
from dpl_core.data.check.manifest import fixed_data
from dpl_core.data.formats.images import read_image
from dpl_core.data.formats.listing import list_pictures, require_present
from dpl_core.errors import BucketError, InputError, InterruptionError, explained
from dpl_core.spec import s3
from dpl_core.spec.buckets import BucketPath, as_path, forget_listings
from dpl_core.spec.documents import read_job, resolve_job
from dpl_core.store import downloads
from dpl_core.store.folders import JobFolder
from service.settings import read_settings
from tests.data.exports import EXPORTS, rectangle
from tests.data.files import CLASSES, shapes
from tests.helpers import noise, plan_of, save, scene_job
from tests.seaweedfs import BUCKET, running_s3, upload

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def client():
    with running_s3() as client:
        yield client


@pytest.fixture(scope="module")
def remote(client, scenes):
    return as_path(upload(client, scenes, "sets/day [1]"))


@pytest.fixture(autouse=True)
def variables(tmp_path, monkeypatch):
    """Gives each test a cache of its own, and a way to change the operator's variables."""

    def change(**values):
        for name, value in values.items():
            monkeypatch.setenv(name, str(value))
        s3._client_of.cache_clear()

    forget_listings()
    monkeypatch.setattr(downloads, "_unchecked_bytes", 0)
    change(DPL_CACHE_DIR=tmp_path / "cache", AWS_MAX_ATTEMPTS=1)
    return change


@pytest.fixture
def dead_endpoint():
    with socket.socket() as bound:  # It never listens, so connections are refused.
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


def test_an_address_keeps_its_spelling_on_every_way(tmp_path, monkeypatch):
    (tmp_path / "job.json").write_text(json.dumps(scene_job(as_path("s3://frames/day/"))))
    job = read_job(tmp_path / "job.json", ["target.images=S3://frames/x/../dusk/*.png"])
    for each in (job, pickle.loads(pickle.dumps(job)), resolve_job(job.document())):
        assert isinstance(each.source.images / "a.png", BucketPath)
        assert each.document()["target"]["images"] == "s3://frames/dusk/*.png"
    monkeypatch.setenv("DPL_DATA_ROOT", f"s3://frames/day:{tmp_path}:s3://more")
    assert list(map(str, read_settings().data_root)) == ["s3://frames/day", str(tmp_path), "s3://more"]
    assert list(map(str, read_settings(data_root=[Path("s3://frames/day")]).data_root)) == ["s3://frames/day"]


@pytest.mark.parametrize("key", ["frames/day2", "frames/day/../night", "frames/da[y]", "frames", "other/day"])
def test_nothing_outside_a_root_is_even_asked_about(key, monkeypatch):
    monkeypatch.setattr(s3, "_client", lambda: pytest.fail("a request was made"))
    with pytest.raises(InputError, match="outside the data roots"):
        require_present(as_path(f"s3://{key}"), [as_path("s3://frames/day"), Path("/")])


def test_the_cloud_metadata_service_is_not_a_source_of_credentials(variables, dead_endpoint, monkeypatch):
    session = botocore.session.get_session()
    monkeypatch.setattr(botocore.session, "get_session", lambda: session)
    keys = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "AWS_DEFAULT_REGION": "us-east-1"}
    variables(AWS_ENDPOINT_URL=dead_endpoint, AWS_EC2_METADATA_DISABLED="true", **keys)
    s3._client()
    assert "iam-role" not in [each.METHOD for each in session.get_component("credential_provider").providers]


@slow
def test_the_same_data_in_a_bucket_has_the_same_stage_keys(client, remote, scenes, tmp_path):
    (tmp_path / "start").mkdir()
    (tmp_path / "start/backbone.pth").write_bytes(b"weights")
    places = ((scenes, tmp_path / "start"), (remote, upload(client, tmp_path / "start", "start")))
    local, there = (
        plan_of(scene_job(data, segmenter={"weights": f"{start}/backbone.pth"})) for data, start in places
    )
    assert [stage.key for stage in there.stages] == [stage.key for stage in local.stages]
    assert downloads.on_disk(there.job.segmenter.weights).read_bytes() == b"weights"
    assert list_pictures(remote / "*/images/000[01].png", [remote]).names[:2] == [
        "source/images/0000.png",
        "source/images/0001.png",
    ]


@slow
def test_annotations_tables_and_layouts_are_read_from_a_bucket(client, tmp_path):
    data, drawing = tmp_path / "data", {"a.png": [("box", rectangle(2, 3, 30, 20))]}
    for name in ("images/a.png", "voc/JPEGImages/a.png", "voc/JPEGImages/b.png"):
        save(data / name, noise(0))
    save(data / "voc/SegmentationClass/a.png", shapes())
    (data / "voc/ImageSets/Segmentation").mkdir(parents=True)
    (data / "voc/ImageSets/Segmentation/train.txt").write_text("a\n")
    images = {"images": str(data / "images")}
    blocks = [images | export(data, drawing) | {"background": "ground"} for export in EXPORTS]
    address = upload(client, data, "exports")
    client.put_object(Bucket=BUCKET, Key="exports/images/", Body=b"")  # A console's mark for a folder.
    for block in (*blocks, {"layout": "voc", "root": str(data / "voc")}):
        document = json.dumps({"classes": CLASSES, "source": block, "target": images})
        local, there = (
            check_job(resolve_job(json.loads(document.replace(str(data), str(root)))), [as_path(root)]).data()
            for root in (data, address)
        )
        assert there == local


@slow
def test_a_job_resumes_from_its_manifest_and_names_a_changed_object(client, scenes, tmp_path):
    job = resolve_job(scene_job(as_path(upload(client, scenes, "changing"))))

    def attempt():
        return fixed_data(job, JobFolder(tmp_path / "out"), None, lambda *_: None)

    first, later = attempt(), attempt()
    assert np.array_equal(later.source.read(0), first.source.read(0))
    client.put_object(Bucket=BUCKET, Key="changing/target/images/0002.png", Body=b"")
    client.delete_object(Bucket=BUCKET, Key="changing/test/labels/0001.png")
    with pytest.raises(InputError, match=r"(?s)s3://frames/changing/target/images/0002.*test/labels/0001"):
        attempt()


@slow
def test_an_outage_a_refusal_or_a_broken_cache_blames_no_file(remote, variables, dead_endpoint, tmp_path):
    job = resolve_job(scene_job(remote, source={"skip_invalid": True}))
    image = remote / "target/images" / list_pictures(remote / "target/images").names[0]
    (tmp_path / "cache").touch()
    with pytest.raises(BucketError, match="Set DPL_CACHE_DIR"):
        check_job(job)
    assert image.exists()
    variables(DPL_CACHE_DIR=tmp_path / "other", AWS_SECRET_ACCESS_KEY="wrong")
    with pytest.raises(BucketError, match="the bucket s3://frames cannot be read"):
        read_image(image)
    assert "the bucket s3://frames cannot be read" in check_job(job).problems[0]
    variables(AWS_ENDPOINT_URL=dead_endpoint)
    for work in (lambda: read_image(image), lambda: check_job(job)):
        with pytest.raises(OSError, match="does not answer") as raised:
            work()
        assert isinstance(shown := explained(raised.value), InterruptionError)
        assert ".png" not in str(shown)


@slow
def test_a_warmed_cache_is_private_and_needs_no_network(remote, variables, dead_endpoint, tmp_path):
    paths = [remote / "source/images" / name for name in list_pictures(remote / "source/images").names]
    downloads.warm(paths).join()
    variables(AWS_ENDPOINT_URL=dead_endpoint)
    assert [read_image(path).shape for path in paths] == [(83, 121, 3)] * 7
    assert (tmp_path / "cache/buckets").stat().st_mode & 0o077 == 0


@slow
def test_the_cache_stays_within_its_cap(remote, variables, tmp_path, monkeypatch):
    paths = [remote / "source/images" / name for name in list_pictures(remote / "source/images").names]
    cap = 3.5 * paths[0].stat().st_size
    variables(DPL_CACHE_GB=cap / 1e9)
    monkeypatch.setattr(downloads, "IN_USE_SECONDS", 0)
    for path in paths:
        read_image(path)
    assert cap / 2 < sum(copy.stat().st_size for copy in (tmp_path / "cache/buckets").iterdir()) <= cap


@slow
def test_forked_loaders_read_through_connections_of_their_own(remote, scenes):
    names = list_pictures(remote / "target/images").names
    with multiprocessing.get_context("fork").Pool(2) as pool:
        images = pool.map(read_image, [remote / "target/images" / name for name in names])
    assert np.array_equal(images, [read_image(scenes / "target/images" / name) for name in names])
