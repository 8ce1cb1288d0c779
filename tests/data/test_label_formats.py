"""Formats of labels and roles of data are each declared by a line in a table."""

import json
from collections import Counter

import numpy as np
import pytest

from dpl_core.data.check.job import check_job
from dpl_core.data.check.manifest import fixed_data
from dpl_core.data.formats import labels
from dpl_core.data.formats.listing import Listing
from dpl_core.data.formats.masks import Mask
from dpl_core.data.sets import HeldOutLabels, SourceLabels, TargetLabels
from dpl_core.errors import InputError
from dpl_core.spec.documents import resolve_job
from dpl_core.spec.job import Job
from dpl_core.store.folders import JobFolder
from tests.data.files import CLASSES, shapes, write_set
from tests.helpers import noise, save


def read_rectangle(file, image, legend):
    left, top, right, bottom = json.loads(file.read_text())[image.name]
    values = np.zeros((32, 48), np.uint8)
    values[top:bottom, left:right] = 1
    indexes = np.uint8([legend.indexes["0"], legend.indexes["1"]])
    return Mask(indexes[values], Counter(map(str, values.flat)))


RECTANGLES = labels.LabelFormat(
    find=lambda path, roots: Listing(path.parent, [path.name]) if path.suffix == ".json" else None,
    pair=lambda images, files, faults: [(name, files.names[0]) for name in images.names],
    read=read_rectangle,
    class_table=lambda files: {"0": "ground", "1": "box"},
)


def test_a_format_with_one_file_for_all_images_is_checked_read_and_watched(tmp_path, monkeypatch):
    monkeypatch.setitem(labels.FORMATS, "rectangles", RECTANGLES)
    monkeypatch.setattr(labels, "FORMATS", {"rectangles": RECTANGLES, **labels.FORMATS})  # To be tried first.
    boxes, file = {"a.png": [0, 0, 4, 5], "b.png": [8, 8, 18, 11]}, tmp_path / "boxes.json"
    file.write_text(json.dumps(boxes))
    for seed, name in enumerate(boxes):
        save(tmp_path / "images" / name, noise(seed))
    images = {"images": str(tmp_path / "images")}
    job = resolve_job(
        {"classes": ["box", "ground"], "source": images | {"labels": str(file)}, "target": images}
    )

    def attempt():
        return fixed_data(job, JobFolder(tmp_path / "out"), None, lambda *_: None)

    for data in (attempt(), attempt()):  # The second comes from the manifest.
        assert data.findings["source"]["pixels"] == {"box": 50, "ground": 2 * 32 * 48 - 50}
        names = [image.name for image in data.source.images.files]
        assert [(data.source.read(names.index(name)) == 0).sum() for name in boxes] == [20, 30]
    file.write_text(json.dumps(boxes | {"b.png": [0, 0, 1, 1]}))
    with pytest.raises(InputError, match=r"boxes\.json has changed"):
        attempt()


def test_a_role_is_checked_sized_and_stored_as_its_line_says(tmp_path):
    blocks = {
        role: write_set(tmp_path / role, [shapes()], seed=seed)
        for seed, role in enumerate(["source", "labelled_target", "test"])
    }
    target = {"images": blocks["labelled_target"]["images"]}
    job = Job(classes=CLASSES, target=target, size=(64, 64), source_size=(96, 96), **blocks)
    for _ in range(2):  # The second comes from the manifest.
        data = fixed_data(job, JobFolder(tmp_path / "out"), None, lambda *_: None).at_size(job)
        sets = (data.source, data.labelled_target, data.test)
        assert list(map(type, sets)) == [SourceLabels, TargetLabels, HeldOutLabels]
        assert [each.images.size for each in sets] == [(96, 96), (64, 64), (64, 64)]
    (tmp_path / "labelled_target/labels").rename(tmp_path / "moved")
    assert check_job(job).problems[0].startswith("labelled_target.labels: ")
