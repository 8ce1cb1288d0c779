"""Labels as annotation tools export them."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dpl_core.data.check.job import check_job
from dpl_core.data.check.manifest import fixed_data
from dpl_core.data.formats import annotations
from dpl_core.data.formats.listing import Listing
from dpl_core.data.formats.problems import Fault, Faults
from dpl_core.errors import InputError
from dpl_core.spec.data import TargetData
from dpl_core.spec.documents import resolve_job
from dpl_core.store.folders import JobFolder
from tests.data.exports import (
    EXPORTS,
    as_coco,
    as_cvat,
    as_labelme,
    as_yolo,
    coco_document,
    cvat_text,
    labelme_text,
    rectangle,
    write,
)
from tests.helpers import REPOSITORY, noise, save

CLASSES = ["_Background_", "box", "disc"]
DRAWING = {"a.png": [("box", rectangle(2, 3, 30, 20)), ("disc", rectangle(25, 10, 40, 25))], "b.png": []}
A = np.zeros((32, 48), np.uint8)
A[3:20, 2:30], A[10:25, 25:40] = 1, 2
every_export = pytest.mark.parametrize("export", EXPORTS)


@pytest.fixture
def job(tmp_path):
    for seed, name in enumerate(["images/a.png", "images/b.png", "target/t.png"]):
        save(tmp_path / name, noise(seed))

    def job(source, classes=CLASSES, **blocks):
        source, target = {"images": str(tmp_path / "images"), **source}, {"images": str(tmp_path / "target")}
        return resolve_job({"classes": classes, "source": source, "target": target, **blocks})

    return job


def masks_of(job):
    source = check_job(job).data().source
    return {file.name: source.read(index) for index, file in enumerate(source.images.files)}


def problem_of(job):
    [problem] = check_job(job).problems
    return problem


def notes_of(job):
    findings = check_job(job).findings()
    assert findings["problems"] == []
    return " ".join(findings["notes"])


def turned(path, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    save(path, noise(0), exif=exif)


@every_export
def test_an_export_has_the_keys_of_its_masks_also_when_a_job_resumes(job, tmp_path, export):
    save(tmp_path / "masks/a.png", A)
    save(tmp_path / "masks/b.png", 0 * A)
    write(tmp_path / "masks/a.json", labelme_text([]))
    expected = check_job(job({"labels": str(tmp_path / "masks")})).data().source
    exported = job(export(tmp_path, DRAWING))
    for _ in range(2):  # The second comes from the manifest.
        source = fixed_data(exported, JobFolder(tmp_path / "out"), None, lambda *_: None).source
        assert source == expected
        assert all(np.array_equal(source.read(index), expected.read(index)) for index in range(2))
    export(tmp_path, DRAWING | {"a.png": DRAWING["a.png"][:1]})
    with pytest.raises(InputError, match="has changed since the job began"):
        fixed_data(exported, JobFolder(tmp_path / "out"), None, lambda *_: None)


@every_export
def test_a_byte_order_mark_and_crlf_change_nothing(job, tmp_path, export):
    block = export(tmp_path, DRAWING)
    for path in (path for path in tmp_path.rglob("*.*") if path.suffix != ".png"):
        path.write_text(path.read_text() + "\n\n", encoding="utf-8-sig", newline="\r\n")
    assert np.array_equal(masks_of(job(block))["a.png"], A)


@every_export
def test_labels_get_their_classes_by_name_and_the_background_is_asked_for(job, tmp_path, export):
    block, classes = export(tmp_path, DRAWING), ["thing", "soil", "box"]
    asked = " ".join(check_job(job(block, classes)).problems)
    assert ("Set 'background'" in asked, '"disc": ignore' in asked) == (True, True)
    block |= {"mapping": {"Disc": "thing"}}
    for background, index in (("Soil", 1), ("ignore", 255)):
        masks = masks_of(job(block | {"background": background}, classes))
        assert np.array_equal(masks["a.png"], np.uint8([index, 2, 0])[A])
    assert "background: 'sky' is not" in problem_of(job(block | {"background": "sky"}, classes))


def test_ids_can_be_mapped_but_are_never_taken_for_classes(job, tmp_path):
    coco = as_coco(tmp_path, DRAWING) | {"mapping": {7: "box"}}
    assert np.array_equal(masks_of(job(coco))["a.png"], A > 0)
    yolo = {"labels": as_yolo(tmp_path, DRAWING)["labels"]}
    assert "give its data.yaml" in problem_of(job(yolo))
    assert np.array_equal(masks_of(job(yolo | {"mapping": {0: "disc", 1: "box"}}))["a.png"], A)
    assert "a.txt (class 1)" in problem_of(job(yolo | {"table": write(tmp_path / "one.txt", "disc")}))
    table = write(tmp_path / "by-id.yml", "nc: 2\nnames:\n  1: box\n  0: disc\n")
    assert np.array_equal(masks_of(job(yolo | {"table": table}))["a.png"], A)


def test_shapes_that_cover_every_pixel_need_no_background(job, tmp_path):
    whole = {"a.png": [("box", rectangle(0, 0, 48, 32))], "b.png": [("disc", rectangle(-5, -5, 60, 60))]}
    assert notes_of(job(as_coco(tmp_path, whole), ["box", "disc"])) == ""


@pytest.mark.parametrize(("export", "on_top"), [(as_coco, 1), (as_cvat, 1), (as_labelme, 1), (as_yolo, 2)])
def test_overlaps_follow_the_formats_order(job, tmp_path, export, on_top):
    masks = masks_of(job(export(tmp_path, DRAWING | {"a.png": DRAWING["a.png"][::-1]})))
    assert masks["a.png"][15, 27] == on_top


def test_cvats_shapes_are_drawn_by_z_order(job, tmp_path):
    shapes = (
        '<ellipse label="disc" cx="24" cy="16" rx="12" ry="3" rotation="90" z_order="1"/><tag label="day"/>'
        '<box label="box" xtl="10" ytl="12" xbr="38" ybr="20" z_order="-1"/>'
        '<polyline label="lane" points="0,0;9,9"/>'
    )
    exported = job({"labels": write(tmp_path / "a.xml", cvat_text({"a.png": shapes, "b.png": ""}))})
    mask = masks_of(exported)["a.png"]
    assert [mask[16, 24], mask[6, 24], mask[16, 14], mask[4, 4]] == [2, 2, 1, 0]
    assert "1 shapes are lines or points" in notes_of(exported)


def test_labelmes_shapes_are_drawn(job, tmp_path):
    block = as_labelme(tmp_path, DRAWING)
    shapes = [
        {"label": "box", "shape_type": "rectangle", "points": [(10, 8), (2, 3)]},
        {"label": "disc", "shape_type": "circle", "points": [(30, 16), (36, 24)]},
        {"label": "__ignore__", "shape_type": "oriented_rectangle", "points": rectangle(0, 28, 5, 32)},
    ]
    write(tmp_path / "images/b.json", labelme_text(shapes))
    counts = np.bincount(masks_of(job(block))["b.png"].flat)
    assert [counts[1], counts[2], counts[255]] == [40, pytest.approx(314, abs=3), 20]


def test_an_object_with_only_a_box_is_ignored_beneath_the_outlines(job, tmp_path):
    document = coco_document(DRAWING)
    document["annotations"].append(
        {"image_id": 0, "category_id": 7, "segmentation": [], "bbox": [0, 0, 6, 8]}
    )
    coco, yolo = {"labels": write(tmp_path / "c.json", json.dumps(document))}, as_yolo(tmp_path, DRAWING)
    write(file := tmp_path / "labels/a.txt", file.read_text() + "\n0 0.0625 0.125 0.125 0.25")
    expected = A.copy()
    expected[:8, :6][A[:8, :6] == 0] = 255
    for block in (coco, yolo):
        assert np.array_equal(masks_of(job(block))["a.png"], expected)
        assert "1 objects have a box and no outline" in notes_of(job(block))


BOXES = coco_document(DRAWING) | {"annotations": [{"image_id": 0, "category_id": 7, "bbox": [1, 1, 5, 5]}]}
WRONG_SIZE = json.dumps(coco_document(DRAWING)).replace('"width": 48', '"width": 96', 1)
CVAT_BOX = '<box label="box" xtl="1" ytl="1" xbr="8" ybr="8"/>'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.json", json.dumps(BOXES), "boxes alone"),
        ("c.xml", cvat_text({"a.png": CVAT_BOX, "b.png": ""}), "boxes alone"),
        ("a.txt", "0 0.5 0.5 0.2 0.2", "boxes alone"),
        ("a.txt", "0 .1 .1 .5 .1 .5 .5\n0 .1 .1 .5 .1 .5 .5 0.9", r"a\.txt \(line 2: .* no confidence"),
        ("a.txt", "0 10 10 30 10 30 30", "from 0 to 1"),
        ("c.json", json.dumps(coco_document(DRAWING))[:-30], r"c\.json: it is not valid JSON"),
        ("c.json", json.dumps(coco_document({"x.png": []})), "annotates images such as 'x.png'"),
        ("c.json", WRONG_SIZE, r"a\.png \(image 48x32, mask 96x32"),
        ("c.json", json.dumps(coco_document(DRAWING)).replace("[[2, ", "[["), "annotation 0: its coord"),
        ("c.xml", '<!DOCTYPE a [<!ENTITY b "c">]>' + cvat_text({"a.png": ""}), "defines entities"),
        ("c.xml", '<annotations><track id="0"/></annotations>', "CVAT's format for video"),
        ("a.xml", "<annotation><object><bndbox></bndbox></object></annotation>", "Pascal VOC"),
        ("c.json", '[{"annotations": [{"result": [{"from_name": "label"}]}]}]', "Label Studio"),
        ("c.json", '{"a.png1": {"regions": [{"shape_attributes": {}}]}}', "VIA"),
        ("c.geojson", '{"type": "FeatureCollection"}', "GeoJSON"),
        ("c.json", '{"images": [{"file_name": "a"}], "annotations": [{"segments_info": []}]}', "panoptic"),
        ("export.zip", "PK", r"export\.zip is in no format"),
    ],
    ids=lambda value: value[:14],
)
def test_what_cannot_be_read_is_named(job, tmp_path, name, content, message):
    write(tmp_path / "labels" / name, content)
    block = {"labels": str(tmp_path / "labels"), "mapping": {0: "box"}}
    assert re.search(message, problem_of(job(block)))


def test_a_file_over_the_limit_is_refused_unread(job, tmp_path):
    block = as_coco(tmp_path, DRAWING)
    with Path(block["labels"]).open("ab") as stream:
        stream.truncate(2**30 + 1)
    assert "export it in parts" in problem_of(job(block))


@pytest.mark.parametrize("export", [as_coco, as_cvat, as_labelme])
def test_an_image_that_is_not_annotated_follows_missing_labels(job, tmp_path, export):
    block = export(tmp_path, {"a.png": DRAWING["a.png"]})
    assert "missing_labels: background" in problem_of(job(block))
    assert list(masks_of(job(block | {"skip_invalid": True}))) == ["a.png"]
    assert not masks_of(job(block | {"missing_labels": "background"}))["b.png"].any()


def test_a_yolo_image_without_a_file_is_background_but_is_not_audited(job, tmp_path):
    block = as_yolo(tmp_path, {"a.png": DRAWING["a.png"]})
    target = {"images": str(tmp_path / "images"), "audit_labels": block["labels"], "table": block["table"]}
    assert "1 images (such as b.png) have no labels" in notes_of(job(block))
    assert [file.name for file in check_job(job(block, target=target)).data().audit.images.files] == ["a.png"]


@pytest.mark.parametrize(
    ("images", "entries", "expected"),
    [
        (["a.png", "B.png"], ["C:\\data\\a.JPG", "./b", "other.png"], ["C:\\data\\a.JPG", "./b"]),
        (["x/a.png", "y/a.png"], ["set/y/a.png", "set/x/a.png"], ["set/x/a.png", "set/y/a.png"]),
        (["a.png", "b.png"], ["val/a.png", "train/a.png", "val/b.png"], ["train/a.png", ""]),
        (["a.jpg", "a.png"], ["a.png", "a.jpg"], ["a.jpg", "a.png"]),
        (["x/a.png", "x/b.png"], ["a.png", "y/b.png"], ["a.png", ""]),
        (["x/a.png", "y/a.png"], ["a.png"], [None, None]),
        (["a.png"], ["x/a.png", "y/a.png"], [None]),
    ],
)
def test_entries_find_their_images_wherever_they_were_exported(tmp_path, images, entries, expected):
    content, faults = annotations.Shared({name: [] for name in entries}, {}), Faults()
    write(tmp_path / "file", "")
    listings = Listing(tmp_path / "train", images), Listing(tmp_path, ["file"])
    origins, _ = annotations.pair_entries(*listings, faults, lambda _: content)
    assert [origins[name].entry if name in origins else None for name in images] == expected
    assert faults.counts[Fault.SEVERAL_ENTRIES] == expected.count(None)


def test_a_shared_file_is_parsed_once_and_may_cover_other_images(job, tmp_path, monkeypatch):
    exported, parsed = job(as_coco(tmp_path, DRAWING | {"c.png": []})), []
    real = annotations.content_of
    monkeypatch.setattr(annotations, "content_of", lambda path: parsed.append(path) or real(path))
    assert "1 annotated images (such as c.png) are not among" in notes_of(exported)
    assert (len(masks_of(exported)), len(parsed)) == (2, 1)


def test_a_link_to_annotations_outside_the_data_roots_is_refused(job, tmp_path):
    (tmp_path / "images/c.json").symlink_to(as_coco(tmp_path / "private", DRAWING)["labels"])
    check = check_job(job({"labels": str(tmp_path / "images")}), [tmp_path / "images", tmp_path / "target"])
    assert "outside the data roots" in check.problems[0]


@every_export
def test_shapes_on_a_turned_image_lie_as_masks_match_says(job, tmp_path, export):
    block = export(tmp_path, DRAWING)
    turned(tmp_path / "images/a.png", 3)
    if export in (as_coco, as_cvat):
        assert "Set 'masks_match: shown'" in problem_of(job(block))
    shown = block | {"masks_match": "shown"} if export in (as_coco, as_cvat) else block
    assert np.array_equal(masks_of(job(shown))["a.png"], A)
    turned(tmp_path / "images/a.png", 6)
    assert np.array_equal(masks_of(job(block | {"masks_match": "stored"}))["a.png"], np.rot90(A, -1))


@pytest.mark.parametrize("white", [1, 255])
def test_a_source_of_shapes_leaves_the_reading_of_a_test_sets_masks_to_them(job, tmp_path, white):
    save(tmp_path / "test/t.png", np.uint8(white) * (A > 0))
    test = {"images": str(tmp_path / "target"), "labels": str(tmp_path / "test")}
    source = as_coco(tmp_path, {"a.png": [("0", rectangle(1, 1, 9, 9))], "b.png": []})
    both = job(source | {"mapping": {"0": "crack"}}, ["background", "crack"], test=test)
    data = check_job(both).data()
    assert (np.array_equal(data.test.read(0), A > 0), data.binary_masks) == (True, None)
    assert f"0 is 'background' and {white} is 'crack'" in notes_of(both)


def class_masks(tmp_path, **masks):
    for name, pixels in masks.items():
        save(tmp_path / "labels" / f"{name}.png", pixels.astype(np.uint8))
    return {"labels": str(tmp_path / "labels")}


def test_masks_of_one_class_each_are_laid_in_the_order_of_the_classes(job, tmp_path):
    block = class_masks(tmp_path, a_Round_Thing=255 * (A == 2), a_box=3 * A, b_box=0 * A)
    block |= {"mapping": {"round thing": "disc"}}
    assert np.array_equal(masks_of(job(block))["a.png"], A)
    assert "1 images have masks that overlap" in notes_of(job(block))
    class_masks(tmp_path, a_shadow=A)
    assert '"shadow": ignore' in problem_of(job(block))


@pytest.mark.parametrize(
    ("masks", "classes", "expected"),
    [
        ({"a_box": A == 1, "b_disc": A == 2}, CLASSES, A == 1),
        ({"b_box": A == 1, "a_disc": A == 2}, CLASSES, 2 * (A == 2)),
        ({"a_disc": 255 * (A == 2), "b_disc": 0 * A}, CLASSES, 2 * (A == 2)),
        # These are ordinary masks, which need no background.
        ({"a_disc": A, "b_disc": A}, ["soil", "box", "disc"], A),
        ({"a_disc": 2 * (A == 2), "b_box": A == 1}, ["soil", "box", "disc"], 2 * (A == 2)),
        ({"a_disc": 255 * (A == 2), "b_disc": 0 * A}, ["soil", "disc"], A == 2),
    ],
)
def test_a_suffix_names_a_masks_class_unless_its_values_do(job, tmp_path, masks, classes, expected):
    assert np.array_equal(masks_of(job(class_masks(tmp_path, **masks), classes))["a.png"], expected)


def test_ordinary_masks_may_be_missing_or_mapped_by_the_names_in_their_table(job, tmp_path):
    block = class_masks(tmp_path, a=A) | {"missing_labels": "background", "mapping": {"Crate": "box"}}
    assert "give the 'table'" in problem_of(job(block))
    masks = masks_of(job(block | {"table": write(tmp_path / "t.txt", "_background_\ncrate\ndisc")}))
    assert (np.array_equal(masks["a.png"], A), masks["b.png"].any()) == (True, False)


def test_the_docs_describe_each_key_as_the_schema_does():
    table = (REPOSITORY / "docs/data.md").read_text().split("\n## ")[0]
    rows = dict(
        re.findall(r"^\| `(\w+)` \| (.*) \|$", re.sub(r"\[([^][]+)\]\(#[\w-]+\)", r"\1", table), re.M)
    )
    assert rows == {
        key: " ".join(field.description.split()) for key, field in TargetData.model_fields.items()
    }


@every_export
def test_images_without_shapes_are_counted_and_are_no_audit_labels(job, tmp_path, export):
    labels = export(tmp_path, DRAWING)
    target = {
        "images": str(tmp_path / "images"),
        "audit_labels": labels["labels"],
        "table": labels.get("table"),
    }
    checked = check_job(job(labels, target=target))
    assert (
        "source: 1 images (such as b.png) have no labels, and are all background"
        in checked.findings()["notes"]
    )
    assert [file.name for file in checked.data().audit.images.files] == ["a.png"]


def test_roboflows_unused_category_under_a_real_name_maps_nothing_else(job, tmp_path):
    document = coco_document(DRAWING)
    document["categories"].append({"id": 0, "name": "box"})
    labels = {"labels": write(tmp_path / "instances.json", json.dumps(document))}
    assert (masks_of(job(labels | {"mapping": {"0": "ignore"}}))["a.png"] == A).all()


@pytest.mark.parametrize(("classes", "value"), [(CLASSES, 1), (["disc", "background"], 255)])
def test_masks_whose_name_and_value_give_different_classes_raise_a_question(job, tmp_path, classes, value):
    for stem in "ab":
        save(tmp_path / f"labels/{stem}_disc.png", np.uint8(value) * (A == 2))
    labels = {"labels": str(tmp_path / "labels")}
    assert "named after 'disc'" in problem_of(job(labels, classes))
    by_name = masks_of(job(labels | {"background": "background" if value == 255 else CLASSES[0]}, classes))
    assert ((by_name["a.png"] == classes.index("disc")) == (A == 2)).all()


def test_yolo_can_be_told_that_an_image_without_a_file_is_an_error(job, tmp_path):
    labels = as_yolo(tmp_path, {"a.png": DRAWING["a.png"]})
    assert "with no mask" in problem_of(job(labels | {"missing_labels": "error"}))


def test_roboflows_layout_finds_its_coco_file(job, tmp_path):
    (tmp_path / "images").rename(tmp_path / "train")
    write(tmp_path / "train/_annotations.coco.json", json.dumps(coco_document(DRAWING)))
    assert (masks_of(job({"images": None, "layout": "roboflow", "root": str(tmp_path)}))["a.png"] == A).all()
