"""The check of masks whose reading depends on other files: soft edges, orientations and palettes."""

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from dpl_core.data.check.job import check_job
from dpl_core.spec.documents import resolve_job
from tests.data.files import CLASSES, COLOURS, counts, rgb, shapes, with_palette, write_set
from tests.helpers import noise, save

LABELS = shapes()
OBJECTS = LABELS > 0
HARD = np.uint8(255) * OBJECTS
SOFT = cv2.GaussianBlur(HARD, (0, 0), 1)
TWO = ["ground", "thing"]


@pytest.fixture
def check(tmp_path):
    target = {"images": str(save(tmp_path / "target/0.png", noise(99)).parent)}
    return lambda source, classes=CLASSES, **keys: check_job(
        resolve_job({"classes": classes, "source": source, "target": target, **keys})
    )


@pytest.mark.parametrize("soft", [SOFT, rgb(SOFT), cv2.GaussianBlur(HARD, (0, 0), 2)], ids=range(3))
@pytest.mark.parametrize("keys", [{}, {"unmapped": "ignore"}, {"mapping": {0: "ground", 255: "thing"}}])
def test_soft_edges_are_cut_at_half_in_every_role(check, tmp_path, soft, keys):
    source, test = write_set(tmp_path / "a", [soft]) | keys, write_set(tmp_path / "b", [soft], seed=9) | keys
    found, expected = check(source, TWO, test=test), np.atleast_3d(soft)[..., 0] >= 128
    assert (found.data().source.read(0) == expected).all()
    assert (found.data().test.read(0) == expected).all()
    assert sum("cut at half" in note for note in found.findings()["notes"]) == 2


def test_jpeg_masks_are_cut_at_half_once_black_and_white_are_named(check, tmp_path):
    source = write_set(tmp_path, [HARD, HARD * 0], mask="labels/{}.jpg")
    assert "mapping: {0: background, 255: object}" in check(source, TWO).problems[0]
    findings = check(source | {"mapping": {0: "ground", 255: "thing"}}, TWO).findings()
    assert findings["source"]["pixels"] == counts(OBJECTS, HARD * 0, classes=TWO)
    assert "cut at half" in findings["notes"][0]


THREE_GREYS = np.uint8([0, 128, 255])[LABELS]


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("png", THREE_GREYS),
        ("jpg", THREE_GREYS),
        ("png", cv2.GaussianBlur(THREE_GREYS, (0, 0), 0.7)),
        ("png", np.where(np.eye(32, 48), 128, HARD).astype(np.uint8)),
        ("png", np.hstack([np.uint8([1, 2, 3])[LABELS][:, :40], np.full((32, 8), 255, np.uint8)])),
        ("jpg", OBJECTS.astype(np.uint8)),
        ("png", noise()[..., 0]),
    ],
    ids=["regions", "jpeg", "blurred", "line", "indexes", "jpeg-indexes", "photo"],
)
def test_masks_with_a_third_grey_are_not_cut(check, tmp_path, name, pixels):
    source = write_set(tmp_path, [pixels], mask=f"labels/{{}}.{name}")
    [problem] = check(source | {"mapping": {0: "ground", 255: "thing"}}, TWO).problems
    assert f"labels/0.{name}" in problem


def save_turned(path, pixels, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    save(path, pixels, exif=exif)


@pytest.mark.parametrize(
    ("orientation", "width", "turned"),
    [(2, 48, np.fliplr), (3, 48, np.flip), (6, 32, lambda labels: np.rot90(labels, -1))],
)
def test_a_mask_that_could_lie_either_way_needs_masks_match(check, tmp_path, orientation, width, turned):
    labels = LABELS[:, :width]
    source = write_set(tmp_path, [labels])
    save_turned(tmp_path / "images/0.png", noise(size=(width, 32)), orientation)
    [problem] = check(source | {"skip_invalid": True}).problems
    assert "images/0.png" in problem
    assert "masks_match" in problem
    assert (check(source | {"masks_match": "shown"}).data().source.read(0) == labels).all()
    assert (check(source | {"masks_match": "stored"}).data().source.read(0) == turned(labels)).all()
    save_turned(tmp_path / "labels/0.png", labels, orientation)
    for keys in ({}, {"masks_match": "stored"}):
        assert (check(source | keys).data().source.read(0) == turned(labels)).all()


def test_sizes_tell_how_a_mask_lies_on_an_oblong_image(check, tmp_path):
    source = write_set(tmp_path, [LABELS])
    save_turned(tmp_path / "images/0.png", noise(), 6)
    assert "masks_match: stored" in check(source).problems[0]
    save(tmp_path / "labels/0.png", np.rot90(LABELS, -1))
    assert check(source).problems == []


@pytest.mark.parametrize("role", ["test", "validation"])
@pytest.mark.parametrize("used", [LABELS, np.uint8(2) * OBJECTS], ids=["all", "some"])
def test_palettes_agree_across_roles(check, tmp_path, role, used):
    source = write_set(tmp_path / "a", [with_palette(OBJECTS, COLOURS)])
    other = write_set(tmp_path / "b", [with_palette(used, COLOURS[[0, 2, 1]])], seed=9)
    [problem] = check(source, **{role: other}).problems
    assert problem.startswith(f"{role}: the masks' palette disagrees with that of 'source'")
    assert check(source, **{role: other | {"mapping": {0: "ground", 1: "disc", 2: "box"}}}).problems == []


def test_palettes_made_for_each_file_do_not_merge_classes(check, tmp_path):
    masks = [with_palette(OBJECTS, COLOURS[[0, index]]) for index in (1, 2)]
    [problem] = check(write_set(tmp_path, masks)).problems
    assert "1 is 60,60,220 here and 200,60,60 there" in problem


def test_a_grey_gif_may_lie_beside_palette_masks(check, tmp_path):
    source = write_set(tmp_path, [with_palette(LABELS, COLOURS)])
    write_set(tmp_path, [LABELS], "images/b{}.png", "labels/b{}.gif", seed=5)
    assert check(source).findings()["source"]["pixels"] == counts(LABELS, LABELS)


def test_labelmes_list_of_names(check, tmp_path):
    (tmp_path / "labels.txt").write_text("__ignore__\n_background_\ndisc\nbox\n")
    source = write_set(tmp_path, [np.uint8([0, 2, 255])[LABELS]]) | {"table": str(tmp_path / "labels.txt")}
    labels = check(source, ["background", "box", "disc"]).data().source.read(0)
    assert (labels == np.uint8([0, 1, 255])[LABELS]).all()


@pytest.mark.parametrize(
    ("fourth", "kind", "noted"),
    [(SOFT, "unassalpha", False), (HARD, "unspecified", True), (noise()[..., 0], "unassalpha", True)],
)
def test_a_fourth_band_with_data_is_noted(check, tmp_path, fourth, kind, noted):
    source = write_set(tmp_path, [LABELS], image="images/{}.tif")
    tifffile.imwrite(tmp_path / "images/0.tif", np.dstack([noise(), fourth]), extrasamples=[kind])
    found = check(source)
    assert (found.data().source.images.read(0) == noise()).all()
    assert any("further bands" in note for note in found.findings()["notes"]) == noted
