import numpy as np
import pytest

from dpl_core.data.check.job import check_job
from dpl_core.data.formats.images import to_unit_range
from dpl_core.data.formats.intensity import Scaling, joint_range, robust_scaling, sample_range
from dpl_core.spec.documents import resolve_job
from tests.helpers import load, noise, save, scene_job

GREYS = [noise(seed) / 255 for seed in range(12)]


def hot(pixels, value, where=np.s_[0, 0]):
    pixels[where] = value
    return pixels


FORMS = {
    "12 bits": lambda unit: np.uint16(unit * 4095),
    "a pixel at 65535": lambda unit: hot(np.uint16(unit * 4095), 65535),
    "a pixel at 9000": lambda unit: hot(np.uint16(unit * 4095), 9000),
    "a saturated column": lambda unit: hot(np.uint16(unit * 4095), 65535, np.s_[:, 0]),
    "thermal counts": lambda unit: np.uint16(29000 + unit * 1000),
    "thermal counts in a black border": lambda unit: hot(np.uint16(29000 + unit * 1000), 0, np.s_[:, :4]),
    "thermal counts, a hot column": lambda unit: hot(np.uint16(7000 + unit * 999), 16383, np.s_[:, 0]),
    "an undeclared border": lambda unit: hot(np.float32(unit), -9999, np.s_[:, :4]),
    "floats to 1": np.float32,
    "floats to 255": lambda unit: np.float32(unit * 255),
    "decibels with gaps": lambda unit: hot(np.float32(unit * 30 - 25), np.nan, np.s_[:, :4]),
    "floats with an infinity": lambda unit: hot(np.float32(unit * 1e-3), np.inf),
}


@pytest.mark.parametrize("form", FORMS)
def test_deep_images_reach_the_network_as_their_8_bit_twins_do(form):
    images = list(map(FORMS[form], GREYS))
    scaling = robust_scaling(joint_range(list(map(sample_range, images))))
    seen = to_unit_range(scaling.apply(images[0]), scaling.white_level)
    assert np.abs(seen - GREYS[0])[:, 4:].max() < 0.05
    assert 0 <= seen.min() <= seen.max() <= 1


@pytest.mark.parametrize("stray", [np.zeros_like(GREYS[0]), GREYS[0] * 60000])
def test_one_blank_or_broken_frame_does_not_set_the_scale(stray):
    frames = [np.uint16(29000 + unit * 1000) for unit in GREYS]
    with_stray = joint_range(list(map(sample_range, [*frames, np.uint16(stray)])))
    assert robust_scaling(with_stray) == robust_scaling(joint_range(list(map(sample_range, frames))))


def test_a_model_without_a_window_keeps_samples_above_its_white():
    assert Scaling(1023).apply(np.uint16([[0, 1023, 4092]])).tolist() == [[0, 1023, 4092]]


def test_test_images_are_scaled_as_the_target_and_refused_in_other_units(scenes, tmp_path):
    def job(test_offset, test_gain):
        for role, (offset, gain) in {"target": (29000, 10), "test": (test_offset, test_gain)}.items():
            for path in (scenes / role / "images").iterdir():
                save(tmp_path / role / path.name, offset + load(path)[..., 1].astype(np.uint16) * gain)
        blocks = {role: {"images": str(tmp_path / role)} for role in ("target", "test")}
        return check_job(resolve_job(scene_job(scenes, **blocks)))

    data = job(29100, 10).data()
    assert 29000 < data.target.window[0] < data.target.window[1] < 30500
    assert (data.test.images.window, data.source.images.window) == (data.target.window, None)
    assert "use the same units" in job(0, 16).problems[0]


def test_small_bright_objects_are_not_clipped():
    image = np.uint16(470 + noise(size=(320, 256)) / 4)
    image[10:14, 10:14] += 5000
    image[50:54, 50:54] += 30000
    scaled = robust_scaling(sample_range(image)).apply(image)
    assert scaled[0, 0, 0] < scaled[11, 11, 0] < scaled[51, 51, 0] / 2
