"""What the check says about near copies, and about files that it does not read."""

import cv2
import numpy as np

from dpl_core.data.check.job import check_job
from dpl_core.spec.documents import resolve_job
from tests.data.files import CLASSES, shapes, write_set
from tests.helpers import noise, save


def landscape(seed):
    """Every image has the same horizon, and details of its own."""
    detail = cv2.resize(noise(seed)[:18, :24], (400, 300), interpolation=cv2.INTER_CUBIC)
    return detail // 2 + np.uint8(120) * (np.arange(300) < 120)[:, None, None]


def findings(tmp_path, **blocks):
    source, target = write_set(tmp_path / "source", [shapes()]), {"images": str(tmp_path / "target")}
    return check_job(
        resolve_job({"classes": CLASSES, "source": source, "target": target, **blocks})
    ).findings()


def test_near_copies_of_training_images_are_noted_and_other_scenes_are_not(tmp_path):
    for seed in range(4):
        save(tmp_path / f"target/{seed}.png", landscape(10 + seed))
    tests = [landscape(10), cv2.resize(landscape(11), (200, 150)), landscape(12)[3:, 4:] // 2, landscape(20)]
    for number, pixels in enumerate(tests):
        save(tmp_path / f"test/{number}.jpg", pixels, quality=60)
        save(tmp_path / f"masks/{number}.png", np.ones(pixels.shape[:2], np.uint8))
    test = {"images": str(tmp_path / "test"), "labels": str(tmp_path / "masks")}
    [note] = findings(tmp_path, test=test)["notes"]
    assert note.startswith("test: 3 of its images are near copies of target images (such as 0.jpg of 0.png)")


def test_files_that_are_passed_over_are_noted_unless_they_usually_lie_beside_images(tmp_path):
    (tmp_path / "target").mkdir()
    for name in ("drive.MP4", "more.zip", "t.pgw", "t.png.aux.xml", "README", "notes.txt", ".hidden.mov"):
        (tmp_path / "target" / name).touch()
    assert "save its frames as images" in findings(tmp_path)["problems"][0]
    save(tmp_path / "target/t.png", noise(3))
    [note] = findings(tmp_path)["notes"]
    assert note.startswith("target: 2 files that are not pictures are passed over (such as drive.MP4)")
