"""A job reads and returns nothing outside the data roots, and names no code or address."""

import json
import shutil

import pytest
import torch

from dpl_core.data.check.job import check_job
from dpl_core.errors import InputError
from dpl_core.spec.documents import merge, resolve_job
from tests.helpers import finish, scene_job
from tests.papers.test_import import Trap


@pytest.fixture
def data(scenes, tmp_path):
    """A data root, beside a private folder."""
    shutil.copytree(scenes, tmp_path / "private")
    (tmp_path / "private/table.csv").write_text("name,value\nclassified,0\n")
    (tmp_path / "private/classified").mkdir()
    return shutil.copytree(scenes, tmp_path / "data")


def escapes(data):
    private = data.parent / "private"
    for name, target in {
        "link": private / "target/images",
        "table.csv": private / "table.csv",
        "weights.pt": private / "table.csv",
        "model/model.json": private / "table.csv",
        "model/segmenter.safetensors": private / "table.csv",
        "linked-file/a.png": private / "target/images/0000.png",
        "cityscapes/leftImg8bit": private,
        "voc/labelmap.txt": private / "table.csv",
    }.items():
        (data / name).parent.mkdir(exist_ok=True)
        (data / name).symlink_to(target)
    shutil.copytree(data / "source/images", data / "voc/JPEGImages")
    shutil.copytree(data / "source/labels", data / "voc/SegmentationClass")
    for images in ("../private/target/images", "../priv*/target/images", "link", "li?k/*.png", "linked-file"):
        yield {"target": {"images": f"{data}/{images}"}}
    yield {"target": {"audit_labels": str(private / "test/labels")}}
    yield {"source": {"table": str(data / "table.csv")}}
    for weights in ("weights.pt", "model"):
        yield {"segmenter": {"weights": str(data / weights)}}
    for layout in ("cityscapes", "voc"):
        yield {"source": {"images": None, "labels": None, "layout": layout, "root": str(data / layout)}}


def test_no_way_of_naming_a_file_leads_outside_the_data_roots(data):
    for change in escapes(data):
        problems = " ".join(check_job(resolve_job(merge(scene_job(data), change)), [data]).problems)
        assert ("outside the data roots" in problems, "classified" in problems) == (True, False), change


def test_a_glob_cannot_climb_out_either(data):
    job = resolve_job(scene_job(data, target={"images": f"{data}/*/../../private/target/images"}))
    assert "has no PNG" in check_job(job, [data]).problems[0]


def test_no_artifact_path_leads_outside_the_jobs_outputs(api, context, data):
    job_id = api.post("/v1/jobs", json=scene_job(data)).json()["id"]
    folder, private = context.settings.job_folder(job_id), data.parent / "private"
    folder.events.append("planned")
    folder.report.write_text("ours")
    folder.scores.symlink_to(private / "table.csv")
    folder.model.symlink_to(private)
    base = f"/v1/jobs/{job_id}/artifacts"
    assert api.get(base).json()["items"] == ["report.html"]
    climbing = "..%2F..%2F..%2Fprivate%2Ftable.csv"
    for path in ("scores.csv", "model/table.csv", "events.jsonl", climbing, str(private / "table.csv")):
        assert api.get(f"{base}/{path}").status_code == 404, path


@pytest.mark.parametrize(
    "change",
    [
        {"segmenter": {"backbone": "hf-hub:someone/model"}},
        {"segmenter": {"backbone": "local-dir:/somewhere"}},
        {"segmenter": {"revision": "../../other/model"}},
        {"segmenter": {"weights": "https://models.example/weights.pt"}},
        {"target": {"images": "s3://key:secret@storage.example/images"}},
        {"recipe": "os.system"},
        {"resources": {"runtime_env": {"pip": ["anything"]}}},
    ],
    ids=json.dumps,
)
def test_no_field_names_an_address_or_code(scenes, change):
    with pytest.raises(InputError, match=next(iter(change))):
        resolve_job(scene_job(scenes, **change))


def test_neither_a_document_nor_a_weights_file_runs_code(api, scenes, tmp_path):
    tagged = f"name: !!python/object/apply:os.mkdir ['{tmp_path}/ran']"
    assert api.post("/v1/jobs", content=tagged).status_code == 422
    torch.save({"conv1.weight": Trap(tmp_path / "ran")}, tmp_path / "weights.pt")
    with pytest.raises(InputError, match="holds no weights"):
        finish(scene_job(scenes, segmenter={"weights": str(tmp_path / "weights.pt")}), tmp_path)
    assert not (tmp_path / "ran").exists()
