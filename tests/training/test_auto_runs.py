"""Runs `auto`'s CPU and GPU settings from end to end, on a tiny ViT."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from dpl_core.data.scenes import write_scenes
from dpl_core.errors import WorkError
from dpl_core.networks import features
from dpl_core.plan.hardware import Hardware
from dpl_core.spec.documents import merge
from dpl_core.store.files import read_json
from dpl_core.tasks.inputs import stored_segmenter
from tests.helpers import auto_job, dpl, finish, labelled, load, plan_of, save, weight_digests

GPU = Hardware("cuda", mixed_precision=True, cores=8, memory_gb=80, workers=1)


def backbone_changes(run):
    first, last = (
        load_file(run.store.folder(run.stage(name).key) / "segmenter.safetensors")
        for name in ("source", "round-1/target-path")
    )
    return {
        name for name in first if name.startswith("backbone.") and not torch.equal(first[name], last[name])
    }


def test_the_cpu_recipe_has_one_path_and_leaves_its_backbone_alone(automatic, scenes, tmp_path, capsys):
    assert list(automatic.result["scores"]) == ["source_only", "source_only_long", "adapted"]
    assert automatic.stage("control").steps == automatic.result["rounds"][-1]["steps"]
    assert automatic.stage("control").training == automatic.stage("source").training
    assert automatic.stage("control").augmentation == automatic.stage("round-1/target-path").augmentation
    assert not backbone_changes(automatic)
    refused = dpl(
        capsys, "predict", automatic.folder.model, scenes / "test/images", "--out", tmp_path, "--dual"
    )
    assert (refused.status, "one path only" in refused.err) == (2, True)


def test_stored_features_change_no_result(automatic, scenes, tmp_path, capsys):
    shutil.copytree(automatic.store.features, tmp_path / "store/features")
    for path in sorted((tmp_path / "store/features").rglob("*.npy"))[::2]:
        path.unlink()
    again = finish(auto_job(scenes), tmp_path)
    assert weight_digests(again.store.root) == weight_digests(automatic.store.root)
    test = ["--images", scenes / "test/images", "--labels", scenes / "test/labels"]
    shipped = dpl(capsys, "evaluate", again.folder.model, *test, "--json").json
    assert shipped["iou"] == pytest.approx(again.result["scores"]["adapted"]["iou"], abs=0.05)


def test_another_backbone_never_reads_this_ones_features(automatic, scenes, tmp_path):
    shutil.copytree(automatic.store.features, tmp_path / "shared/store/features")
    runs = [finish(auto_job(scenes, seed=1, test=None), tmp_path / name) for name in ("shared", "alone")]
    assert weight_digests(runs[0].store.root) == weight_digests(runs[1].store.root)


def test_the_gpu_recipe_runs_and_tunes_only_the_last_blocks(scenes, tmp_path):
    """This runs on the CPU, so it tests the recipe's logic and says nothing of CUDA."""
    audited = {"images": str(scenes / "test/images"), "audit_labels": str(scenes / "test/labels")}
    run = finish(auto_job(scenes, training={"tuned": 0.25}, target=audited, rounds=1), tmp_path, GPU)
    assert "accuracy" in run.result["rounds"][1]["pseudo_labels"]
    _, losses = run.store.summary(run.stage("round-1/target-path"))["curve"][-1]
    assert list(losses) == ["source", "target", "masked"]
    assert {name.split(".")[2] for name in backbone_changes(run) if ".blocks." in name} == {"4", "5"}
    source, first, last = (
        stored_segmenter(run.store, run.stage(name)).head
        for name in ("source", "calibration", "round-1/target-path")
    )
    assert not torch.equal(source.blend[1].running_mean, first.blend[1].running_mean)
    assert all(map(torch.equal, first.buffers(), last.buffers()))
    assert not any(map(torch.equal, first.parameters(), last.parameters()))


def test_both_paths_run_on_a_frozen_transformer(scenes, tmp_path):
    steps = dict.fromkeys(["translator", "pretrain", "warmup", "dpit"], 2)
    settings = {"translator": {"width": 4, "crop": [48, 48]}, "consistency": {"class_mix": True, "mask": 0.5}}
    run = finish(auto_job(scenes, recipe="dpl", rounds=1, warmup_rounds=1, steps=steps, **settings), tmp_path)
    assert "dual" in run.result["scores"]


def test_a_collapse_is_caught_without_target_labels(tmp_path):
    """The second round is made to train on pseudo labels that call everything sky."""
    write_scenes(tmp_path, train=20, test=0, size=(96, 64))
    document = auto_job(
        tmp_path,
        test=None,
        size=[96, 64],
        rounds=2,
        segmenter={"backbone": "test_resnet"},
        steps={"source": 80, "calibration": 10, "round": 60},
        training={"tuned": 1, "batch_norm": "trained", "learning_rate": 0.003},
        target={"images": str(tmp_path / "source/images")},
    )
    sound = finish(document, tmp_path)
    assert (sound.result["selected_by"], sound.result["selected_round"]) == ("last", 2)
    assert sound.result["rounds"][2]["held_out_source"]["miou"] > 30

    for path in sound.store.folder(sound.stage("round-2/pseudo-labels").key).glob("*.png"):
        save(path, np.zeros_like(load(path)))
    for name in ("target-path", "predictions", "held-out-source"):
        shutil.rmtree(sound.store.folder(sound.stage(f"round-2/{name}").key))
    run = finish(document, tmp_path)
    assert (run.result["selected_by"], run.result["selected_round"]) == ("fallback", 1)
    assert "Adaptation collapsed (in round 2, " in run.folder.report.read_text()
    assert weight_digests(run.folder.model) == weight_digests(
        run.store.folder(run.stage("round-1/target-path").key)
    )
    assert run.plan.embedding.model.key == run.stage("round-1/target-path").key

    write_scenes(tmp_path / "few", train=2, test=0, size=(96, 64))
    added = {"labelled_target": labelled(tmp_path / "few/source"), "student": {"steps": 2}}
    run = finish(merge(document, added | {"steps": {"labelled": 2}}), tmp_path)
    assert run.result["collapse"].startswith("in round 2, ")
    assert f"({run.result['collapse']}), so the job went on from round 1." in run.result["verdict"]
    started = [event["stage"] for _, event in run.folder.events.read() if event["type"] == "stage_started"]
    assert started.count("round-3/target-path") == 1
    assert run.stage("round-3/target-path").start.key == run.stage("round-1/target-path").key
    assert run.plan.student.labels.predictors[0].model.key == run.stage("round-4/target-path").key


def test_held_out_and_surplus_images_are_not_trained_on(tmp_path):
    write_scenes(tmp_path, train=40, test=1, size=(40, 32))
    plan = plan_of(auto_job(tmp_path, max_images=39))
    held_out = plan.rounds[0]["held_out_source"].truth.images.files
    trained_on = plan.adaptation.rounds[-1].target_model
    assert (len(held_out), len(trained_on.images), len(trained_on.target.images)) == (2, 38, 39)
    assert not set(held_out) & set(trained_on.images.files)


def test_a_disk_with_no_room_for_features_stops_the_job(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(features, "RESERVED_DISK_BYTES", 2**60)
    with pytest.raises(WorkError, match="source: the disk has no room"):
        finish(auto_job(scenes), tmp_path)


def test_settings_that_the_recipe_does_not_read_are_named(automatic, scenes, tmp_path):
    shutil.copytree(automatic.store.root, tmp_path / "store")
    [note] = finish(auto_job(scenes, steps={"dpit": 9}, dual_weight=0.1), tmp_path).result["notes"]
    assert note.startswith("steps.dpit, dual_weight: no effect")


def test_results_that_are_set_aside_keep_their_choices(automatic, scenes, tmp_path):
    shutil.copytree(automatic.store.root.parent, tmp_path, dirs_exist_ok=True)
    later = finish(auto_job(scenes, rounds=0), tmp_path)
    kept = read_json(tmp_path / "out/earlier-1/result.json")["choices"]
    assert kept == read_json(automatic.folder.choices)["choices"] != later.result["choices"]


@pytest.mark.slow
def test_auto_beats_its_control_from_day_to_dusk(tmp_path):
    """The recipe is `auto`'s own, on a tiny random ViT and with a fifth of the steps."""
    write_scenes(tmp_path, train=20, test=10, size=(128, 96))
    steps = {"source": 240, "calibration": 0, "round": 40}
    result = finish(auto_job(tmp_path, steps=steps), tmp_path).result
    assert result["selected_by"] == "last"
    assert result["gains"]["source_only_long"]["low"] > 3
    assert result["gains"]["source_only"]["low"] > 3
