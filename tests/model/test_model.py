import json
import shutil

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from sklearn.metrics import jaccard_score

from dpl_core import InputError, load_model
from tests.helpers import auto_job, dpl, finish, load, plan_of, save, scene_job, write_job


@pytest.fixture(scope="module")
def model(trained, tmp_path_factory):
    """Away from its job and store."""
    return shutil.copytree(trained.folder.model, tmp_path_factory.mktemp("shipped") / "model")


def photo(scenes, size):
    return np.asarray(Image.fromarray(load(scenes / "test/images/0000.png")).resize(size))


@pytest.mark.parametrize(("flags", "name"), [([], "adapted"), (["--dual"], "dual")])
def test_predict_and_evaluate_give_the_jobs_own_score(trained, model, scenes, tmp_path, capsys, flags, name):
    assert (
        dpl(capsys, "predict", model, scenes / "test/images", "--out", tmp_path / "out", *flags).status == 0
    )
    truth, predicted = (
        np.concatenate([load(path).ravel() for path in sorted(folder.iterdir())])
        for folder in (scenes / "test/labels", tmp_path / "out")
    )
    expected = trained.result["scores"][name]
    assert 100 * jaccard_score(truth, predicted, average="macro") == pytest.approx(expected["miou"])

    by_folder = ["--images", scenes / "test/images", "--labels", scenes / "test/labels"]
    for data in (by_folder, [write_job(tmp_path, scene_job(scenes))]):
        assert dpl(capsys, "evaluate", model, *data, *flags, "--json").json["iou"] == expected["iou"]


@pytest.mark.parametrize("binary", [True, False])
def test_evaluate_reads_255_as_the_models_job_did(scenes, tmp_path, capsys, binary):
    def two_classes(role, name, values):
        for path in (scenes / role / "labels").iterdir():
            save(tmp_path / name / path.name, np.uint8(values)[load(path) % 3])
        return {"images": str(scenes / role / "images"), "labels": str(tmp_path / name)}

    white, mixed = [0, 255, 255], [0, 1, 255]
    source = two_classes("source", "source", white if binary else mixed)
    other = two_classes("test", "other", [0, 1, 1] if binary else white)
    settings = {"classes": ["no", "yes"], "recipe": "self_training", "rounds": 0, "control": False}
    run = finish(scene_job(scenes, source=source, test=other if binary else None, **settings), tmp_path)
    outcome = dpl(capsys, "evaluate", run.folder.model, *(f"--{key}={other[key]}" for key in other), "--json")
    if binary:
        assert outcome.json["iou"] == run.result["scores"]["adapted"]["iou"]
    else:
        assert "255 could be 'yes'" in outcome.err


def test_predict_keeps_sizes_and_paths_and_goes_on_past_a_bad_file(model, scenes, tmp_path, capsys):
    sizes = {"a b/ü.v1.JPG": (301, 77), "dot.png": (1, 1), "strip.tif": (3, 900)}
    for name, size in sizes.items():
        save(tmp_path / name, photo(scenes, size))
    (tmp_path / "broken.png").write_bytes(b"")
    for _ in range(2):  # The second run finds the first one's outputs below the images.
        outcome = dpl(
            capsys,
            "predict",
            model,
            tmp_path,
            "--out",
            tmp_path / "out",
            "--overlays",
            tmp_path / "seen",
            "--json",
        )
        assert (outcome.status, outcome.json["images"]) == (2, 3)
        assert "broken.png" in outcome.json["problems"][0]
    for name, size in sizes.items():
        with Image.open((tmp_path / "out" / name).with_suffix(".png")) as mask:
            assert (mask.mode, mask.size) == ("L", size)
        assert load((tmp_path / "seen" / name).with_suffix(".png")).shape == (*size[::-1], 3)


@pytest.mark.parametrize("out", ["images", "labels"])
def test_predict_never_overwrites_images_or_true_labels(model, scenes, tmp_path, capsys, out):
    shutil.copytree(scenes / "test", tmp_path, dirs_exist_ok=True)
    assert dpl(capsys, "predict", model, tmp_path / "images", "--out", tmp_path / out).status == 2
    assert (tmp_path / out / "0000.png").read_bytes() == (scenes / "test" / out / "0000.png").read_bytes()


def test_a_corrected_prediction_is_not_overwritten(model, scenes, tmp_path, capsys):
    predict = ("predict", model, scenes / "test/images/0000.png", "--out", tmp_path)
    assert [dpl(capsys, *predict).status for _ in range(2)] == [0, 0]
    with Image.open(tmp_path / "0000.png") as file:
        corrected, text = np.array(file)[::-1], PngInfo()
        for key, value in file.text.items():
            text.add_text(key, value)
    save(tmp_path / "0000.png", corrected.copy(), pnginfo=text)
    assert "was edited" in dpl(capsys, *predict).err
    assert (load(tmp_path / "0000.png") == corrected).all()


def test_a_mosaic_needs_its_scale_and_is_then_seen_as_its_parts_were(model, scenes, tmp_path, capsys):
    loaded, part = load_model(model, "cpu"), photo(scenes, (192, 128))
    mosaic, expected = np.tile(part, (8, 8, 1)), np.tile(loaded.predict(part), (8, 8))
    outcome = dpl(capsys, "predict", model, save(tmp_path / "a/mosaic.png", mosaic), "--out", tmp_path / "b")
    assert outcome.status == 2
    assert "mosaic.png" in outcome.err
    assert "--scale 0.0625 if it shows as much as one of them did, or --scale 0.782 if" in outcome.err
    as_parts, as_one_view = (
        (loaded.predict(mosaic, scale=each) == expected).mean() for each in (0.5, 0.0625)
    )
    assert as_parts > as_one_view + 0.1


def test_predictions_among_the_target_images_are_not_trained_on(trained, model, scenes, tmp_path, capsys):
    target = shutil.copytree(scenes / "target/images", tmp_path / "target")
    assert (
        dpl(capsys, "predict", model, target, "--out", target / "m", "--overlays", target / "o").status == 0
    )
    assert plan_of(scene_job(scenes, target={"images": str(target)})).data.target == trained.plan.data.target


def test_bad_models_and_arrays_are_bad_input(model, tmp_path):
    with pytest.raises(InputError, match="uint8, uint16 or float"):
        load_model(model).predict(np.zeros((8, 8, 3), int))
    with pytest.raises(InputError, match="white is unknown"):
        load_model(model).predict(np.full((8, 8), 4000, np.uint16))
    with pytest.raises(InputError, match=r"has no model\.json"):
        load_model(tmp_path)
    shutil.copytree(model, tmp_path, dirs_exist_ok=True)
    (tmp_path / "segmenter.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match="cannot be loaded"):
        load_model(tmp_path)


def assert_onnx_agrees(model, images, tmp_path, capsys):
    assert dpl(capsys, "export", model, "--out", tmp_path / "model.onnx").status == 0
    session, loaded = onnxruntime.InferenceSession(tmp_path / "model.onnx"), load_model(model, "cpu")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list(loaded.classes)
    for image in images:
        batch = np.stack([image, image[:, ::-1]])
        expected = np.stack([loaded.predict(each) for each in batch])
        assert len(np.unique(expected)) > 2
        assert (session.run(None, {"images": batch})[0] == expected).mean() >= 0.995


def test_onnx_runtime_agrees_at_any_size(model, scenes, tmp_path, capsys):
    assert_onnx_agrees(
        model,
        [photo(scenes, size) for size in [(96, 64), (640, 480), (333, 201), (61, 45)]],
        tmp_path,
        capsys,
    )


def test_a_16_bit_job_at_the_images_own_size_gives_a_16_bit_model(scenes, tmp_path, capsys):
    shutil.copytree(scenes, tmp_path / "deep")
    for path in tmp_path.glob("deep/*/images/*.png"):
        save(path, load(path)[..., 1].astype(np.uint16) * 40)
    run = finish(
        scene_job(tmp_path / "deep", size=None, steps={"pretrain": 50}, test=None, rounds=0), tmp_path
    )
    assert load_model(run.folder.model).description.white_level == 4095
    for path in (scenes / "test/images").iterdir():
        save(tmp_path / "8-bits" / path.name, load(path)[..., 1].astype(np.uint16))
    shallow = ("--images", tmp_path / "8-bits", "--labels", scenes / "test/labels")
    assert "use the same units and depth" in dpl(capsys, "evaluate", run.folder.model, *shallow).err
    description = json.loads((file := run.folder.model / "model.json").read_text())
    file.write_text(json.dumps(description | {"size": [96, 64], "largest_image": [32, 32]}))  # Small tiles.
    assert dpl(capsys, "export", run.folder.model, "--out", tmp_path / "tiles.onnx").status == 0
    file.write_text(json.dumps(description))
    images = [photo(scenes, size)[..., [1, 1, 1]].astype(np.uint16) * 40 for size in [(121, 83), (200, 150)]]
    assert_onnx_agrees(run.folder.model, images, tmp_path, capsys)


def test_a_float_model_stretches_images_alike_in_the_job_in_python_and_in_onnx(scenes, tmp_path, capsys):
    def kelvin(pixels):
        return 290 + pixels[..., 1].astype(np.float32) / 10

    shutil.copytree(scenes, tmp_path / "deep")
    for path in list(tmp_path.glob("deep/*/images/*.png")):
        save(path.with_suffix(".tif"), kelvin(load(path)))
        path.unlink()
    settings = {"recipe": "self_training", "rounds": 0, "control": False, "steps": {"source": 60}}
    run = finish(scene_job(tmp_path / "deep", **settings), tmp_path)
    scores = dpl(capsys, "evaluate", run.folder.model, write_job(tmp_path, run.plan.job.document()), "--json")
    assert scores.json["iou"] == run.result["scores"]["adapted"]["iou"]
    assert json.loads((run.folder.model / "model.json").read_text())["format"] == 2
    image = np.dstack([kelvin(photo(scenes, (121, 83)))] * 3)
    image[3, 4], image[5, 6] = np.nan, 1e9
    assert_onnx_agrees(run.folder.model, [image], tmp_path, capsys)
    with pytest.raises(InputError, match="use the same units"):
        load_model(run.folder.model).predict(image - 273)
    with pytest.raises(InputError, match="8-bit samples cannot hold"):
        load_model(run.folder.model).predict(photo(scenes, (121, 83)))


def test_onnx_runtime_agrees_with_a_transformer(scenes, tmp_path, capsys):
    document = auto_job(scenes, steps={"source": 60}, training={"learning_rate": 0.001}, test=None, rounds=1)
    images = [photo(scenes, size) for size in [(128, 96), (640, 300), (201, 333)]]
    assert_onnx_agrees(finish(document, tmp_path).folder.model, images, tmp_path, capsys)
