"""An image that an annotation tool has resized or compressed is still the same image."""

import cv2
import numpy as np
import pytest

from dpl_core.data.check.job import check_job
from dpl_core.spec.documents import resolve_job
from tests.data.files import CLASSES, shapes, write_set
from tests.data.test_notes import landscape
from tests.helpers import finish, labelled, load, save, scene_job


def block(folder, images, suffix="png", **options):
    for number, pixels in enumerate(images):
        save(folder / f"images/{number}.{suffix}", pixels, **options)
        save(folder / f"labels/{number}.png", np.indices(pixels.shape[:2], np.uint8)[0] % 2)
    return labelled(folder)


def problems(tmp_path, **blocks):
    source, target = write_set(tmp_path / "source", [shapes()]), block(tmp_path / "target", [landscape(0)])
    document = {"classes": CLASSES, "source": source, "target": {"images": target["images"]}, **blocks}
    return check_job(resolve_job(document)).problems


@pytest.mark.parametrize(
    ("role", "held_out"),
    [("labelled_target", "test"), ("labelled_target", "validation"), ("validation", "test")],
)
def test_a_copy_of_a_held_out_image_is_refused(tmp_path, role, held_out):
    originals = [landscape(seed) for seed in (1, 2, 2, 3)]
    others = [landscape(4), landscape(1), cv2.resize(landscape(2), (320, 320))]
    blocks = {
        held_out: block(tmp_path / "held", originals),
        role: block(tmp_path / "few", others, "jpg", quality=60),
    }
    [problem] = problems(tmp_path, **blocks)
    assert problem.startswith(
        f"{role}: 2 of its images are also {held_out} images (such as 1.jpg, which looks the same as 0.png)"
    )


@pytest.mark.parametrize("tested", [1, 4])
def test_a_fixed_cameras_frames_are_no_copies_of_each_other(tmp_path, tested):
    frames = [landscape(1) for _ in range(8)]
    for number, frame in enumerate(frames):
        frame[200:208, 40 * number + 20 : 40 * number + 28] = 255
    few, test = block(tmp_path / "few", frames[:4]), block(tmp_path / "test", frames[-tested:])
    assert problems(tmp_path, labelled_target=few, test=test) == []


def test_no_copy_of_a_test_image_is_offered_for_labelling(tmp_path):
    target = block(
        tmp_path / "target", [landscape(1), cv2.resize(landscape(1), (320, 240)), landscape(5)], "jpg"
    )
    blocks = {"target": {"images": target["images"]}, "test": block(tmp_path / "test", [landscape(1)])}
    source = write_set(tmp_path / "source", [shapes()])
    data = check_job(resolve_job({"classes": CLASSES, "source": source, **blocks})).data()
    assert {file.name for file in data.target.files if file.digest in data.in_target["test"]} == {
        "0.jpg",
        "1.jpg",
    }


def test_an_image_that_was_labelled_as_a_copy_is_not_asked_for_again(scenes, tmp_path):
    names = sorted(path.name for path in (scenes / "test/images").iterdir())
    for name in names[:2]:
        save(tmp_path / f"few/images/copy-{name[:-4]}.jpg", load(scenes / "test/images" / name), quality=85)
        save(tmp_path / f"few/labels/copy-{name}", load(scenes / "test/labels" / name))
    blocks = {
        "target": {"images": str(scenes / "test/images")},
        "labelled_target": labelled(tmp_path / "few"),
    }
    run = finish(scene_job(scenes, recipe="self_training", rounds=0, test=None, **blocks), tmp_path)
    assert sorted(run.result["to_label"]) == names[2:]
