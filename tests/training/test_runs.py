import shutil

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from dpl_core import load_model
from dpl_core.errors import InputError, WorkError
from dpl_core.networks.weights import new_segmenter
from dpl_core.tasks.inputs import read_labels
from dpl_core.training.devices import training_precision
from tests.helpers import (
    auto_job,
    dpl,
    finish,
    labelled,
    load,
    plan_of,
    save,
    scene_job,
    weight_digests,
    write_job,
)


def events(run, kind):
    return [event for _, event in run.folder.events.read() if event["type"] == kind]


def test_the_result_has_every_score_and_round(finished):
    result = finished.result
    assert result["selected_by"] == "last"
    assert result["verdict"].startswith("This was a smoke run")
    assert list(result["scores"]) == ["source_only", "source_only_long", "adapted", "dual"]
    assert [entry["round"] for entry in result["rounds"]] == [0, 1]
    assert result["rounds"][-1]["target_path"]["miou"] == result["scores"]["adapted"]["miou"]
    assert result["rounds"][0]["source_path_raw"]["miou"] == result["scores"]["source_only"]["miou"]
    fractions = [event["fraction"] for event in events(finished, "progress")]
    assert fractions == sorted(fractions)


@pytest.mark.parametrize(("job", "run"), [(scene_job, "finished"), (auto_job, "automatic")])
def test_changing_the_test_labels_changes_no_weight(job, run, scenes, tmp_path, request):
    finished = request.getfixturevalue(run)
    shutil.copytree(scenes / "test", tmp_path / "test")
    for path in (tmp_path / "test/labels").iterdir():
        save(path, (load(path) + 1) % 6)
    other = finish(job(scenes, test=labelled(tmp_path / "test")), tmp_path)
    assert other.result["scores"] != finished.result["scores"]
    assert weight_digests(other.store.root) == weight_digests(finished.store.root)
    assert weight_digests(other.folder.model) == weight_digests(finished.folder.model)


def test_finished_stages_are_never_redone(finished, scenes, tmp_path):
    shutil.copytree(finished.store.root, tmp_path / "store")
    longer = finish(scene_job(scenes, rounds=2, control=False), tmp_path)
    computed = [event["stage"] for event in events(longer, "stage_finished") if not event["cached"]]
    assert {name.partition("/")[0] for name in computed} == {"round-2", "embedding"}
    assert "source_only_long" not in longer.result["scores"]


def test_validation_chooses_the_round_and_audit_labels_only_measure(trained, scenes, tmp_path):
    """Validation labels that are round 0's own predictions must choose round 0."""
    shutil.copytree(trained.store.root, tmp_path / "store")
    steps = trained.plan.job.steps.model_dump()
    warm_up = finish(scene_job(scenes, steps=steps, rounds=0, test=None), tmp_path)
    round_0 = weight_digests(warm_up.folder.model)
    model = load_model(warm_up.folder.model, "cpu")
    for path in sorted((scenes / "target/images").iterdir())[:3]:
        save(tmp_path / "val/images" / path.name, load(path))
        save(tmp_path / "val/labels" / path.name, model.predict(path))
    audit = {"audit_labels": str(tmp_path / "val/labels")}
    run = finish(
        scene_job(scenes, steps=steps, validation=labelled(tmp_path / "val"), target=audit), tmp_path
    )

    assert (run.result["selected_by"], run.result["selected_round"]) == ("validation", 0)
    assert run.result["rounds"][0]["validation"]["miou"] == 100
    assert run.result["scores"]["adapted"]["miou"] == run.result["rounds"][0]["target_path"]["miou"]
    assert weight_digests(run.folder.model) == round_0
    assert 60 < run.result["rounds"][1]["pseudo_labels"]["accuracy"] <= 100
    assert weight_digests(run.store.root) == weight_digests(trained.store.root)


def test_stored_pseudo_labels_match_their_summary_and_quantile(trained):
    stage = trained.stage("round-1/pseudo-labels")
    summary = trained.store.summary(stage)
    labels = np.stack([read_labels(trained.store, stage, index) for index in range(7)])
    assert np.bincount(labels.ravel(), minlength=256)[:6].tolist() == summary["labelled_pixels"]
    assert summary["coverage"] == pytest.approx(100 * (labels != 255).mean())
    for won, kept, threshold in zip(
        summary["predicted_pixels"], summary["labelled_pixels"], summary["thresholds"][0], strict=True
    ):
        assert kept >= 0.7 * won - 1
        assert threshold > 0.89 or kept <= 0.71 * won + 1


def test_a_nan_loss_fails_its_stage_and_keeps_the_earlier_ones(scenes, tmp_path):
    document = scene_job(scenes, translator={"learning_rate": 1e30})
    with pytest.raises(WorkError, match=r"naive-translator: the \w+ loss became (NaN|inf).*learning rate"):
        finish(document, tmp_path)
    assert len(list((tmp_path / "store/stages").iterdir())) == 2
    assert not list((tmp_path / "store/drafts").iterdir())


def test_batches_of_only_ignored_pixels_train_on(scenes, tmp_path):
    run = finish(scene_job(scenes, pseudo_labels={"rule": "fixed", "cap": 1}, test=None), tmp_path)
    assert run.result["rounds"][1]["pseudo_labels"]["coverage"] == 0
    assert {event["losses"]["target"] for event in events(run, "losses") if "target" in event["losses"]} == {
        0
    }
    assert run.result["scores"] == {}


@pytest.mark.parametrize(("mode", "statistics_move"), [("fixed_affine", True), ("frozen", False)])
def test_weights_from_a_file_under_each_batch_norm_mode(scenes, tmp_path, mode, statistics_move):
    given = timm.create_model("test_resnet").state_dict()
    save_file(given, tmp_path / "backbone.safetensors")
    segmenter = {"weights": str(tmp_path / "backbone.safetensors")}
    run = finish(
        scene_job(scenes, segmenter=segmenter, training={"batch_norm": mode}, test=None, rounds=0), tmp_path
    )
    learnt = load_file(run.folder.model / "segmenter.safetensors")
    assert torch.equal(learnt["backbone.bn1.weight"], given["bn1.weight"])
    assert torch.equal(learnt["backbone.bn1.running_mean"], given["bn1.running_mean"]) != statistics_move
    assert (learnt["backbone.conv1.0.weight"] - given["conv1.0.weight"]).abs().max() < 0.03


@pytest.mark.parametrize(
    ("segmenter", "message"),
    [
        ({"backbone": "resnet81"}, "timm has no 'resnet81'; try resnet"),
        ({"backbone": "resnet18.nonsense"}, "segmenter.backbone"),
        ({"backbone": "swin_tiny_patch4_window7_224"}, "choose a convolutional network"),
        ({"weights": __file__}, "holds no weights of test_resnet"),
    ],
)
def test_a_bad_backbone_is_bad_input(scenes, segmenter, message):
    stage = plan_of(scene_job(scenes, segmenter=segmenter)).stages[0]
    with pytest.raises(InputError, match=message):
        new_segmenter(stage.architecture, stage.start)


@pytest.mark.parametrize(("major", "expected"), [(6, torch.float32), (7, torch.float16), (9, torch.bfloat16)])
def test_precision_follows_the_gpu(monkeypatch, major, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (major, 0))
    assert training_precision(torch.device("cuda")) == expected


def test_a_cpu_that_is_held_to_avx2_trains_in_float32(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    assert training_precision(torch.device("cpu")) == torch.float32


def test_a_cpu_without_native_bfloat16_trains_in_float32(monkeypatch, scenes, tmp_path):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": False})
    assert events(finish(scene_job(scenes, test=None), tmp_path), "device")[0]["precision"] == "float32"


@pytest.mark.optional
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_cuda_job_never_falls_back_to_the_cpu(scenes, tmp_path, capsys):
    outcome = dpl(
        capsys, "run", write_job(tmp_path, scene_job(scenes, resources={"device": "cuda"})), "--out", tmp_path
    )
    assert outcome.status == 2
    assert "no 'cuda' device" in outcome.err


def test_run_leaves_other_peoples_files_alone(scenes, tmp_path, capsys):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/mine.py").touch()
    assert dpl(capsys, "run", write_job(tmp_path, scene_job(scenes)), "--out", tmp_path).status == 2
    assert (tmp_path / "model/mine.py").exists()


def test_another_job_in_the_same_folder_keeps_the_first_ones_outputs(finished, scenes, tmp_path):
    shutil.copytree(finished.store.root.parent, tmp_path, dirs_exist_ok=True)
    finish(scene_job(scenes), tmp_path)
    assert not list(tmp_path.glob("out/earlier-*"))
    finish(scene_job(scenes, rounds=0), tmp_path)
    assert weight_digests(tmp_path / "out/earlier-1/model") == weight_digests(finished.folder.model)


@pytest.mark.parametrize("name", ["model/mine.pt", "report.html", "scores.csv"])
@pytest.mark.parametrize("first_failure", ["test.table=job.json", "training.learning_rate=1e30"])
def test_a_file_that_appears_after_a_failed_run_is_not_lost(scenes, tmp_path, capsys, name, first_failure):
    job = write_job(tmp_path, scene_job(scenes, recipe="self_training", rounds=0, control=False))
    first_failure = first_failure.replace("job.json", str(job))
    assert dpl(capsys, "run", job, "--out", tmp_path / "out", "--set", first_failure).status
    (mine := tmp_path / "out" / name).parent.mkdir(exist_ok=True)
    mine.write_text("mine")
    dpl(capsys, "run", job, "--out", tmp_path / "out")
    assert b"mine" in [path.read_bytes() for path in tmp_path.glob(f"out/**/{name}")]
