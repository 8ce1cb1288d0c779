"""Formats of labels and roles of data are each declared by a line in a table."""

import json

import pytest

from dpl_core.data.check.job import check_job
from dpl_core.data.check.manifest import fixed_data
from dpl_core.data.formats import labels
from dpl_core.data.formats.masks import Drawn
from dpl_core.data.formats.pairing import Matches, Origin
from dpl_core.data.formats.shapes import Shape, box, paint
from dpl_core.data.sets import HeldOutLabels, SourceLabels, TargetLabels
from dpl_core.errors import InputError
from dpl_core.spec.documents import resolve_job
from dpl_core.spec.job import Job
from dpl_core.store.folders import JobFolder
from tests.data.files import CLASSES, shapes, write_set
from tests.helpers import noise, save


def read_rectangle(folder, origin, size, legend):
    corners = json.loads((folder / origin.files[0]).read_text())[origin.entry]
    return paint([Shape("box", Drawn.AREA, [box(corners, size)])], size, legend)


RECTANGLES = labels.LabelFormat(
    pair=lambda images, files, faults: Matches(
        {name: Origin((*files.names,), name) for name in images.names}
    ),
    read=read_rectangle,
    extension=".json",
    recognises=lambda content: content.startswith(b'{"a.png"'),
)


def test_a_format_with_one_file_for_all_images_is_checked_read_and_watched(tmp_path, monkeypatch):
    monkeypatch.setitem(labels.FORMATS, "rectangles", RECTANGLES)
    boxes, file = {"a.png": [0, 0, 4, 5], "b.png": [8, 8, 18, 11]}, tmp_path / "boxes.json"
    file.write_text(json.dumps(boxes))
    for seed, name in enumerate(boxes):
        save(tmp_path / "images" / name, noise(seed))
    images = {"images": str(tmp_path / "images")}
    job = resolve_job(
        {
            "classes": ["box", "ground"],
            "source": images | {"labels": str(file), "background": "ground"},
            "target": images,
        }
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
