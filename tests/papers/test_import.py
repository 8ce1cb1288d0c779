import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from dpl_core import InputError, load_model
from dpl_core.networks.building import build_generator
from dpl_core.networks.weights import load_weights, new_segmenter
from dpl_core.spec.cityscapes import CLASSES
from tests.helpers import dpl, finish, load, noise, plan_of, scene_job
from tests.papers import released

IMAGES = torch.rand(1, 3, 60, 92, generator=torch.Generator().manual_seed(0))
DEEPLAB = {"backbone": "resnet101", "head": "deeplab_v2"}


@pytest.fixture(scope="module")
def tensors():
    return released.deeplab_tensors()


@pytest.fixture
def imported(tmp_path, capsys):
    """Saves a checkpoint, and imports it to tmp_path/model."""

    def run(saved, *flags, **options):
        torch.save(saved, tmp_path / "theirs.pth", **options)
        return dpl(capsys, "import", tmp_path / "theirs.pth", "--out", tmp_path / "model", "--json", *flags)

    yield run
    shutil.rmtree(tmp_path)  # Hundreds of megabytes.


def prefixed(prefix, tensors):
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def without_counters(tensors):
    return {name: tensor for name, tensor in tensors.items() if "num_batches" not in name}


def assert_close(ours, theirs):
    assert theirs.std() > 0.05
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3 * theirs.std().item())


def shrink(folder):
    """An imported model works at 1024x512, which takes a CPU seconds an image."""
    file = folder / "model.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"size": [128, 64]}))


def test_a_dpl_checkpoint_predicts_as_its_authors_network_does(imported, tensors, tmp_path):
    (file,) = imported(prefixed("module", tensors)).json["files"]
    assert (file["used"], file["left_out"]) == (632, {})
    segmenter, theirs = load_model(tmp_path / "model", "cpu").segmenter, released.deeplab(tensors, IMAGES)
    assert_close(segmenter.native_logits(IMAGES), theirs)
    probabilities = F.interpolate(theirs.softmax(1), (60, 92), mode="bilinear", align_corners=True)
    assert_close(segmenter(IMAGES).softmax(1), probabilities)


def test_a_bdl_checkpoint_must_say_how_many_branches_count(imported, tensors, tmp_path):
    old = without_counters(tensors)
    refused = imported(old, _use_new_zipfile_serialization=False)
    assert (refused.status, "--branches" in refused.err, (tmp_path / "model").exists()) == (2, True, False)
    (file,) = imported(old, "--branches", 2, _use_new_zipfile_serialization=False).json["files"]
    assert (file["used"], len(file["left_out"])) == (528 - 4, 4)
    ours = load_model(tmp_path / "model", "cpu").segmenter.native_logits(IMAGES)
    assert_close(ours, released.deeplab(tensors, IMAGES, branches=2))


def test_an_adpl_checkpoint_leaves_out_its_unused_tensor(imported, tensors):
    saved = {
        "model": tensors | {"c1.weight": torch.ones(256, 2048, 1, 1)},
        "iteration": 9,
        "config": {"a": [1]},
    }
    assert list(imported(saved).json["files"][0]["left_out"]) == ["c1.weight"]


def test_bdls_initial_file_starts_a_job_with_a_new_head_and_cannot_predict(
    imported, tensors, scenes, tmp_path
):
    (file,) = imported(prefixed("Scale", tensors)).json["files"]
    assert (file["used"], len(file["left_out"])) == (632 - 8, 8)
    with pytest.raises(InputError, match="no trained head"):
        load_model(tmp_path / "model")
    job = scene_job(scenes, classes="cityscapes", segmenter={**DEEPLAB, "weights": str(tmp_path / "model")})
    source = plan_of(job).stages[0]
    segmenter = new_segmenter(source.architecture, source.start)
    assert segmenter.backbone.layer3[5].conv2.weight.equal(tensors["layer3.5.conv2.weight"])
    assert segmenter.head.branches[0].weight.std().item() == pytest.approx(0.01, rel=0.05)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_checkpoint_never_runs_code(imported, tmp_path):
    refused = imported({"conv1.weight": Trap(tmp_path / "ran")})
    assert (refused.status, "run code" in refused.err, (tmp_path / "ran").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("change", "mention"),
    [
        (
            lambda _: {"model.0.weight": torch.ones(1), "model.11.weight": torch.ones(1)},
            "CycleGAN discriminator",
        ),
        (
            lambda _: {"conv1.weight": torch.ones(1), "classifier.weight": torch.ones(1)},
            "output discriminator",
        ),
        (lambda _: [1, 2], "no network's weights"),
        (
            lambda tensors: {
                "fc.weight" if "list.0.w" in name else name: each for name, each in tensors.items()
            },
            "unknown, such as fc.weight",
        ),
        (
            lambda tensors: {name: each for name, each in tensors.items() if "layer3.22" not in name},
            "missing, such as layer3.22",
        ),
        (lambda tensors: tensors | {"layer5.conv2d_list.1.bias": torch.ones(16)}, "[16], not [19]"),
        (lambda tensors: tensors | {"bn1.bias": torch.full([64], torch.nan)}, "not finite, such as bn1.bias"),
    ],
)
def test_a_wrong_file_is_refused_by_name(imported, tensors, tmp_path, change, mention):
    refused = imported(change(tensors), "--branches", 4)
    assert (refused.status, (tmp_path / "model").exists()) == (2, False)
    assert "theirs.pth" in refused.err
    assert mention in refused.err


@pytest.mark.parametrize("content", [b"", b"<html>Quota exceeded</html>", b"PK\x03\x04cut short"])
def test_a_failed_download_is_refused_by_name(content, tmp_path, capsys):
    (tmp_path / "theirs.pth").write_bytes(content)
    refused = dpl(capsys, "import", tmp_path / "theirs.pth", "--out", tmp_path / "model")
    assert (refused.status, "theirs.pth" in refused.err) == (2, True)


def test_a_trained_model_starts_a_job_only_with_its_own_network_and_classes(trained, scenes, tmp_path):
    start = {"weights": str(trained.folder.model)}
    job = scene_job(
        scenes, segmenter=start, steps={"source": 0}, recipe="self_training", rounds=0, control=False
    )
    result = finish(job, tmp_path).result
    assert result["scores"]["source_only"] == trained.result["scores"]["adapted"]
    assert "the source-only models start from this trained model too" in result["notes"][-1]
    with pytest.raises(InputError, match="backbone: test_resnet, head: light, head_width: 16"):
        plan_of(scene_job(scenes, segmenter={**start, **DEEPLAB}))
    with pytest.raises(InputError, match="such as run/model"):
        plan_of(scene_job(scenes, segmenter={"weights": str(trained.folder.path)}))
    with pytest.raises(InputError, match="classes differ"):
        plan_of(scene_job(scenes, segmenter=start, classes=list("abcdef")))


def assert_exports(capsys, folder, image):
    assert dpl(capsys, "export", folder, "--out", folder / "model.onnx").status == 0
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    expected = load_model(folder, "cpu").predict(image)
    assert len(np.unique(expected)) > 1
    assert (session.run(None, {"images": image[None]})[0][0] == expected).mean() > 0.995


@pytest.mark.slow
def test_both_paths_import_and_every_command_takes_the_model(imported, tensors, scenes, tmp_path, capsys):
    torch.save(prefixed("module", released.deeplab_tensors(seed=1)), tmp_path / "S.pth")
    torch.save(generator := released.generator_tensors(), tmp_path / "latest_net_G_B.pth")
    flags = ["--source-path", tmp_path / "S.pth", "--generator", tmp_path / "latest_net_G_B.pth"]
    files = imported(prefixed("module", tensors), *flags).json["files"]
    assert [(file["used"], len(file["left_out"])) for file in files] == [(632, 0), (632, 0), (48, 46)]
    model = tmp_path / "model"
    ours = load_weights(build_generator("cyclegan", 64), model / "target_to_source.safetensors")
    assert_close(ours(IMAGES), released.generator(generator, IMAGES))

    shrink(model)
    images, labels = scenes / "test/images", scenes / "test/labels"
    assert dpl(capsys, "predict", model, images, "--out", tmp_path / "masks", "--dual").status == 0
    scores = dpl(capsys, "evaluate", model, "--images", images, "--labels", labels, "--json").json
    assert scores["scored_classes"] == list(CLASSES[:6])
    assert_exports(capsys, model, load(images / "0000.png"))

    settings = {
        "size": [128, 64],
        "stretch": True,
        "steps": {"source": 0, "round": 1},
        "recipe": "self_training",
    }
    job = scene_job(
        scenes, classes="cityscapes", segmenter={**DEEPLAB, "weights": str(model)}, control=False, **settings
    )
    run = finish(job, tmp_path / "job")
    assert run.result["scores"]["source_only"]["iou"] == scores["iou"]
    assert load_model(run.folder.model, "cpu").description.early_stride
    assert load_file(run.folder.model / "segmenter.safetensors")["std"].max() < 0.01


@pytest.mark.slow
def test_an_fcn_checkpoint_predicts_as_its_authors_network_does(imported, tmp_path, capsys):
    (file,) = imported(tensors := released.fcn_tensors()).json["files"]
    assert (file["used"], file["left_out"]) == (39, {})
    assert_close(load_model(tmp_path / "model", "cpu").segmenter(IMAGES), released.fcn(tensors, IMAGES))
    shrink(tmp_path / "model")
    # At the working size: random upsamplers make noise of the logits, which a resize's rounding would tip.
    assert_exports(capsys, tmp_path / "model", noise(size=(128, 64)))
