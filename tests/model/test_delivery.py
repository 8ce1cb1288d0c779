"""Models as they leave the project: in 8 bits, in windows, and behind MLflow."""

import base64
import io
import json
import pickle
import shutil
from dataclasses import replace

import mlflow
import numpy as np
import onnx
import onnxruntime
import pytest
import tifffile
import torch
from mlflow.pyfunc import scoring_server
from PIL import Image

from dpl_core import InputError, load_model
from dpl_core.model.quantise import quantise
from dpl_core.networks.inference import Prediction, Segment, predicted_in_batches
from dpl_core.networks.windows import encode_in_windows
from tests.helpers import auto_job, dpl, finish, load, noise, scene_job
from workers.tracking.model import save_pyfunc


@pytest.fixture(scope="module")
def windowed(scenes, tmp_path_factory):
    settings = {
        "segmenter": {"windows": True},
        "training": {"crop": [64, 64], "tuned": 1},
        "steps": {"source": 30},
    }
    return finish(auto_job(scenes, test=None, rounds=0, **settings), tmp_path_factory.mktemp("windowed"))


@pytest.mark.parametrize("size", [(4, 4), (3, 9), (7, 5), (10, 13)])
def test_windows_are_no_larger_than_a_crop_and_put_each_token_back_in_its_place(size):
    images, seen = torch.rand(2, 3, 2 * size[0], 2 * size[1]), []

    def encode(windows):
        seen.append(windows.shape[2:])
        return torch.nn.functional.avg_pool2d(windows, 2)

    torch.testing.assert_close(encode_in_windows(encode, images, 2, (12, 8)), encode(images))
    assert seen[0] == (min(8, 2 * size[0]), min(12, 2 * size[1]))


def test_an_int8_export_is_checked_on_the_jobs_images_and_serves_any_size(windowed, tmp_path, capsys):
    file, model = tmp_path / "model.onnx", load_model(windowed.folder.model)
    assert model.description.format == 2
    agreement = dpl(capsys, "export", model.folder, "--out", file, "--int8", "--json").json["agreement"]
    session = onnxruntime.InferenceSession(file)

    def alike(image):
        return 100 * np.mean(session.run(None, {"images": image[None]})[0][0] == model.predict(image))

    samples = [load(path) for path in windowed.folder.samples.iterdir()]
    assert agreement["images"] == len(samples) == 6
    assert agreement["pixels"] == pytest.approx(np.mean(list(map(alike, samples))), abs=0.5)
    assert min(alike(np.tile(samples[0], shape)) for shape in [(1, 1, 1), (1, 7, 1), (7, 1, 1)]) > 95
    graph = onnx.load(file).graph
    assert onnx.TensorProto.INT8 in {each.data_type for each in graph.initializer}
    assert "MultiHeadAttention" in {node.op_type for node in graph.node}


def test_a_model_that_has_predicted_can_be_sent_to_another_process(windowed):
    model = load_model(windowed.folder.model)
    mask = model.predict(noise())
    assert (pickle.loads(pickle.dumps(model)).predict(noise()) == mask).all()


def test_a_huge_token_does_not_round_the_others_to_zero():
    random = np.random.default_rng(0)
    weight, tokens = (
        random.normal(size=(64, 64)).astype(np.float32),
        random.normal(size=(1, 9, 64)).astype(np.float32),
    )
    tokens[0, 0] *= 1000
    tokens[0, 1] = 0
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18]> g (float[1,9,64] x) => (float[1,9,64] y) {y = MatMul(x, w)}'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    quantise(model)
    [product] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": tokens})
    expected = tokens @ weight
    assert (np.linalg.norm(product - expected, axis=2) <= 0.03 * np.linalg.norm(expected, axis=2)).all()


def test_batches_give_each_image_its_own_logits_in_order():
    sizes = []

    def network(images):
        sizes.append(len(images))
        return images

    segment = Segment(network, torch.device("cpu"), None)
    images = [noise(seed, size) for seed, size in enumerate([(48, 32), (48, 32), (32, 32), (48, 32)])]
    items = [(number, [Prediction(image, segment)]) for number, image in enumerate(images)]
    items.insert(3, ("unreadable", []))
    batched = list(predicted_in_batches(items, torch.device("cuda")))
    assert ([name for name, _ in batched], sizes) == ([0, 1, 2, "unreadable", 3], [2])
    for number, paths in batched[:3]:
        assert torch.equal(paths[0].logits(paths[0].pixels), segment(images[number]))


def test_the_mlflow_model_takes_arrays_and_encoded_images_also_as_its_server_gets_them(
    trained, scenes, tmp_path
):
    save_pyfunc(trained.folder.model, tmp_path / "model")
    shutil.rmtree(tmp_path / "model/code")  # MLflow would import this copy of the package in place of ours.
    (tmp_path / "model/code").mkdir()
    served, file = mlflow.pyfunc.load_model(str(tmp_path / "model")), scenes / "test/images/0000.png"
    expected, text = (
        load_model(trained.folder.model).predict(file),
        base64.b64encode(file.read_bytes()).decode(),
    )

    def answer(**body):
        response = scoring_server.invocations(
            json.dumps(body), "application/json", served, served.metadata.get_input_schema()
        )
        return json.loads(response.response)["predictions"]

    assert (served.predict([file.read_bytes()]) == expected).all()
    for body in (
        {"inputs": [text]},
        {"inputs": [load(file).tolist()]},
        {"dataframe_records": [{"image": text}]},
    ):
        assert answer(**body) == [expected.tolist()]
    [mask] = answer(inputs=[text], params={"png": True})
    assert (np.asarray(Image.open(io.BytesIO(base64.b64decode(mask)))) == expected).all()
    with pytest.raises(InputError):
        served.predict([str(file)])


def test_a_model_reads_the_bands_that_it_learnt_from_and_keeps_an_images_place(scenes, tmp_path, capsys):
    place = [(33550, "d", 3, (0.5, 0.5, 0), True), (33922, "d", 6, (0, 0, 0, 400_000, 5_000_000, 0), True)]
    for file in (scenes / "target/images").iterdir():
        bands = np.dstack([noise(size=(121, 83))[..., :2], load(file)[..., ::-1]])
        (tmp_path / "target").mkdir(exist_ok=True)
        tifffile.imwrite(
            tmp_path / f"target/{file.stem}.tif",
            bands,
            photometric="minisblack",
            planarconfig="contig",
            extratags=place,
        )
    alone = {"recipe": "self_training", "rounds": 0, "test": None, "steps": {"source": 20}}
    run = finish(
        scene_job(scenes, target={"images": str(tmp_path / "target"), "bands": [4, 3, 2]}, **alone), tmp_path
    )
    assert (
        dpl(capsys, "predict", run.folder.model, tmp_path / "target", "--out", tmp_path / "masks").status == 0
    )
    model = load_model(run.folder.model)
    plain = replace(model, description=model.description.model_copy(update={"bands": None}))
    with tifffile.TiffFile(tmp_path / f"masks/{file.stem}.tif") as mask:
        assert mask.pages.first.tags[33922].value == place[1][3]
        assert (mask.asarray() == plain.predict(file)).all()
        assert (mask.asarray() == model.predict(bands)).all()
    with pytest.raises(InputError, match="lacks a band"):
        model.predict(load(file))
