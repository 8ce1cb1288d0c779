"""Jobs that train on a few labelled target images."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from dpl_core.data.check.job import check_job
from dpl_core.plan.stages import CrossValidate, Evaluate
from dpl_core.report import selection
from dpl_core.spec.documents import resolve_job
from dpl_core.tasks import runner
from tests.helpers import (
    auto_job,
    copy_of_store,
    finish,
    labelled,
    load,
    plan_of,
    save,
    scene_job,
    weight_digests,
)

GRASS, CAR = 1, 5


def relabelled(block, folder, change):
    """A copy of a data block, with `change` applied to each mask."""
    shutil.copytree(Path(block["images"]).parent, folder)
    for path in (folder / "labels").iterdir():
        save(path, change(load(path)).astype(np.uint8))
    return labelled(folder)


def swapped(mask):
    return np.where(mask <= GRASS, GRASS - mask, mask)


@pytest.mark.parametrize(("job", "run"), [(scene_job, "finished"), (auto_job, "automatic")])
def test_adding_labels_to_a_finished_job_reuses_all_of_it(job, run, scenes, few_labels, tmp_path, request):
    before = request.getfixturevalue(run)
    copy_of_store(before, tmp_path)
    after = finish(job(scenes, steps={"labelled": 3}, labelled_target=few_labels), tmp_path)
    work = {stage.key for stage in before.plan.stages if stage.kind not in ("Evaluate", "Embed")}
    assert work < {stage.key for stage in after.plan.stages}

    result, first = after.result, len(before.result["rounds"])
    assert result["rounds"][:first] == before.result["rounds"]
    assert (result["labelled_target"]["first_round"], result["selected_round"]) == (first, first + 1)
    earlier = before.result["scores"]["adapted"]["miou"]
    assert f"3 labelled target images, before which it had {earlier:.1f} mIoU" in result["verdict"]
    assert list(result["gains"]) == ["source_only", "source_only_long", "labelled_only"]
    assert "Labels alone" in after.folder.report.read_text()
    baseline = after.stage("labelled-only")
    assert (baseline.start, baseline.target) == (after.stage("source").start, None)
    assert baseline.labels == after.plan.data.labelled_target
    assert weight_digests(after.folder.labelled_only) == weight_digests(after.store.folder(baseline.key))


def test_labels_that_contradict_the_source_overrule_it(scenes, few_labels, tmp_path):
    """Here the target calls the sky grass, and the grass sky."""
    document = scene_job(
        scenes,
        recipe="self_training",
        rounds=0,
        control=False,
        steps={"source": 30, "labelled": 40},
        labelled_target=relabelled(few_labels, tmp_path / "few", swapped),
        test=relabelled(labelled(scenes / "test"), tmp_path / "test", swapped),
    )
    run = finish(document, tmp_path)
    scores = run.result["scores"]
    assert scores["source_only"]["iou"]["grass"] < 20 < 60 < scores["adapted"]["iou"]["grass"]


@pytest.mark.parametrize("with_source", [True, False])
def test_a_round_follows_the_cross_validation(scenes, few_labels, tmp_path, monkeypatch, with_source):
    scores = {"with_source": 50, "without_source": 40 if with_source else 60}
    monkeypatch.setitem(runner.TASKS, CrossValidate, lambda *_: scores)
    document = scene_job(scenes, recipe="self_training", rounds=0, test=None, labelled_target=few_labels)
    run = finish(document, tmp_path)
    _, losses = run.store.summary(run.stage("round-1/target-path"))["curve"][-1]
    assert list(losses) == (["source", "labelled"] if with_source else ["source"])
    assert run.result["labelled_target"]["with_source"] == with_source


def test_the_labels_go_on_from_the_round_that_validation_chooses(scenes, few_labels, tmp_path, monkeypatch):
    by_round = {"round-0": 60, "round-1": 50, "round-2": 70, "round-3": 65}
    monkeypatch.setattr(selection, "score_of", lambda _, __, stage: {"miou": by_round[stage.name[:7]]})
    blocks = {"test": None, "validation": labelled(scenes / "test"), "labelled_target": few_labels}
    run = finish(scene_job(scenes, recipe="self_training", **blocks), tmp_path)
    assert (run.result["labelled_target"]["start_round"], run.result["selected_round"]) == (0, 2)
    assert run.stage("round-2/target-path").start.key == run.stage("source").key
    assert run.plan.embedding.model.key == run.stage("round-2/target-path").key


@pytest.mark.parametrize(("multiplier", "continued", "alone"), [(None, 0.5, 1), (3, 3, 3)])
def test_only_trainings_on_the_labels_take_their_multiplier(scenes, few_labels, multiplier, continued, alone):
    settings = {"restart_multiplier": 0.5, "labelled_multiplier": multiplier, "rounds": 1}
    plan = plan_of(scene_job(scenes, labelled_target=few_labels, **settings))
    stages, rate = {stage.name: stage for stage in plan.stages}, plan.job.training.learning_rate
    expected = {"source": 1, "round-1/target-path": 0.5, "labelled-only": alone} | dict.fromkeys(
        ["fold-1/with-source", "fold-2/without-source", "round-2/source-path", "round-3/target-path"],
        continued,
    )
    assert {name: stages[name].training.learning_rate / rate for name in expected} == pytest.approx(expected)


def test_each_fold_is_scored_on_images_that_it_has_not_seen(scenes, few_labels):
    plan = plan_of(scene_job(scenes, labelled_target=few_labels))
    folds, every = plan.adaptation.cross_validation.folds, plan.data.labelled_target.images.digests
    for fold in folds:
        assert fold.with_source.supervision.labels == fold.without_source.labels
        assert fold.without_source.images.digests == every - fold.unseen.images.digests
    assert set.union(*(fold.unseen.images.digests for fold in folds)) == every


def test_the_source_stays_for_a_class_that_partial_masks_lack(scenes, few_labels, tmp_path):
    partial = relabelled(few_labels, tmp_path / "few", lambda mask: np.where(mask == CAR, 255, mask))
    run = finish(scene_job(scenes, recipe="self_training", test=None, labelled_target=partial), tmp_path)
    assert run.result["labelled_target"] == {
        "first_round": 2,
        "start_round": 1,
        "with_source": True,
        "cross_validation": None,
    }


@pytest.mark.parametrize("role", ["test", "validation"])
def test_an_image_that_is_also_held_out_is_refused(scenes, few_labels, tmp_path, role):
    block = relabelled(few_labels, tmp_path / "few", lambda mask: mask)
    for kind, suffix in {"images": "tif", "labels": "png"}.items():
        save(tmp_path / "few" / kind / f"renamed.{suffix}", load(scenes / "test" / kind / "0002.png"))
    held_out = {"test": None} | {role: labelled(scenes / "test")}
    [problem] = check_job(resolve_job(scene_job(scenes, labelled_target=block, **held_out))).problems
    assert problem.startswith(
        f"labelled_target: 1 of its images are also {role} images (such as renamed.tif)"
    )


def test_a_mask_that_ignores_every_pixel_is_no_label(scenes, few_labels, tmp_path):
    block = relabelled(few_labels, tmp_path / "few", lambda mask: mask)
    blank = min(Path(block["labels"]).iterdir())
    save(blank, np.full_like(load(blank), 255))
    check = check_job(
        resolve_job(scene_job(scenes, labelled_target=block, target={"images": block["images"]}))
    )
    data = check.data()
    assert f"left out (such as {blank.name})" in "".join(data.findings["notes"])
    assert len(data.labelled_target.files) == 2
    assert set(data.in_target["labelled_target"]) == data.labelled_target.images.digests


def test_masks_of_one_class_are_refused(scenes, few_labels, tmp_path):
    block = relabelled(few_labels, tmp_path / "few", lambda mask: np.where(mask == CAR, mask, 255))
    [problem] = check_job(resolve_job(scene_job(scenes, labelled_target=block))).problems
    assert "only one class" in problem


def test_held_out_labels_reach_no_training_and_no_choice_of_mixture(scenes, few_labels, tmp_path):
    other = relabelled(labelled(scenes / "test"), tmp_path / "test", swapped)
    plan, changed = (
        plan_of(scene_job(scenes, labelled_target=few_labels, **test)) for test in ({}, {"test": other})
    )
    known = {stage.key for stage in plan.stages}
    assert {type(stage) for stage in changed.stages if stage.key not in known} == {Evaluate}

    stage, choice = plan.adaptation.rounds[-1].target_model, plan.adaptation.cross_validation
    with pytest.raises(TypeError, match="may reach training"):
        replace(stage, supervision=replace(stage.supervision, labels=plan.data.test))
    with pytest.raises(TypeError, match="may steer a training"):
        replace(choice, folds=(replace(choice.folds[0], unseen=plan.data.test),))


@pytest.mark.parametrize("sharing", ["none", "all"])
def test_each_path_reads_the_other_domains_labelled_images_translated(scenes, few_labels, sharing):
    plan = plan_of(scene_job(scenes, labelled_target=few_labels, sharing=sharing))
    last = plan.adaptation.rounds[-1]
    assert (last.source_model.images, last.target_model.images.direction) == (
        plan.data.source.images,
        "source_to_target",
    )
    translated, raw = (model.supervision.images for model in (last.source_model, last.target_model))
    assert (translated.direction, translated.images) == ("target_to_source", raw)
    assert last.source_model.target.labels is last.target_model.target.labels is last.pseudo_labels
