"""The student, from the plan to its model folder."""

import numpy as np
import pytest

from dpl_core import load_model
from dpl_core.data.scenes import write_scenes
from dpl_core.errors import InputError
from dpl_core.plan.hardware import SMALL
from dpl_core.report.selection import Selection
from dpl_core.spec.documents import resolve_job
from tests.helpers import auto_job, copy_of_store, dpl, finish, load, plan_of, scene_job, write_job


@pytest.mark.parametrize(
    ("given", "expected"),
    [("true", True), ("Yes", True), ({"steps": 5}, True), ("false", False), (None, False)],
)
def test_a_student_is_asked_for_by_a_switch_or_by_settings(scenes, given, expected):
    job = resolve_job(scene_job(scenes, student=given))
    assert bool(job.student) == expected
    assert resolve_job(job.document()).student == job.student


def test_the_default_student_is_a_smaller_network_on_fewer_pixels(scenes):
    student = plan_of(scene_job(scenes, preset="auto", size=[480, 360], student=True)).student
    assert (student.model.architecture.backbone, student.model.training.tuned, student.job.size) == (
        SMALL.name,
        0,
        (372, 279),
    )
    named = plan_of(
        scene_job(scenes, preset="auto", size=[480, 360], student={"backbone": "resnet18"})
    ).student
    assert (named.model.training.tuned, named.job.size) == (1, (480, 360))


def test_adding_a_student_retrains_nothing_else_and_its_folder_scores_as_reported(
    automatic, scenes, tmp_path, capsys
):
    copy_of_store(automatic, tmp_path)
    run = finish(auto_job(scenes, student={"size": [96, 72]}), tmp_path)
    computed = [
        event["stage"]
        for _, event in run.folder.events.read()
        if event["type"] == "stage_finished" and not event["cached"]
    ]
    assert computed == ["student/labels", "student", "student/timing", "student/test"]
    assert run.result["verdict"] == automatic.result["verdict"]
    assert load_model(run.folder.student).description.size == (96, 72)
    shipped = dpl(
        capsys, "evaluate", run.folder.student, write_job(tmp_path, auto_job(scenes)), "--json"
    ).json
    assert shipped["miou"] == pytest.approx(run.result["scores"]["student"]["miou"], abs=0.1)
    cost = run.result["costs"]["student"]
    assert (cost["bytes"], cost["frame"]) == (
        (run.folder.student / "segmenter.safetensors").stat().st_size,
        [121, 83],
    )
    assert f"{cost['milliseconds']:.0f} ms" in run.folder.report.read_text()


def test_without_test_labels_its_agreement_is_measured_on_images_that_it_has_not_seen(tmp_path):
    write_scenes(tmp_path, train=20, test=0, size=(96, 64))
    settings = {
        "recipe": "self_training",
        "rounds": 0,
        "steps": {"source": 40},
        "training": {"learning_rate": 0.003},
    }
    run = finish(scene_job(tmp_path, test=None, student={"steps": 50}, **settings), tmp_path)
    target, student = run.plan.data.target, run.plan.student
    unseen = [file for file in target.files if file.digest not in student.model.target.images.digests]
    teacher, pupil = load_model(run.folder.model), load_model(run.folder.student)
    alike = np.mean(
        [teacher.predict(image := load(target.folder / file.name)) == pupil.predict(image) for file in unseen]
    )
    assert (run.result["student"]["images"], len(unseen)) == (2, 2)
    assert run.result["student"]["agreement"] == pytest.approx(100 * alike, abs=1)
    assert alike > 0.6


def test_it_learns_from_the_round_that_is_delivered_and_from_no_other(
    automatic, scenes, tmp_path, monkeypatch
):
    for module in ("dpl_core.run", "dpl_core.report.scores"):
        monkeypatch.setattr(
            f"{module}.select", lambda *_: Selection(1, "fallback", "in round 2, a class vanished")
        )
    store = copy_of_store(automatic, tmp_path)
    run = finish(auto_job(scenes, student=True), tmp_path)
    assert run.plan.student.labels.predictors[0].model.name == "round-1/target-path"
    assert not store.has(plan_of(auto_job(scenes, student=True)).student.labels)


def test_it_learns_from_labelled_target_images_too(scenes, few_labels, tmp_path):
    run = finish(
        scene_job(
            scenes,
            recipe="self_training",
            rounds=0,
            test=None,
            labelled_target=few_labels,
            student={"size": [80, 56]},
        ),
        tmp_path,
    )
    _, losses = run.store.summary(run.plan.student.model)["curve"][-1]
    assert ("labelled" in losses) == run.result["labelled_target"]["with_source"]
    assert run.plan.student.model.supervision.labels.digest == run.plan.data.labelled_target.digest


def test_a_misspelt_backbone_is_refused_before_any_training(scenes, tmp_path, capsys):
    file = write_job(tmp_path, scene_job(scenes, student={"backbone": "resnet_18"}))
    for command in ("check", "plan"):
        assert dpl(capsys, command, file, "--json").json["problems"][0].startswith("student.backbone")
    with pytest.raises(InputError, match=r"student\.backbone: timm has no 'resnet_18'; try resnet18"):
        finish(scene_job(scenes, student={"backbone": "resnet_18"}), tmp_path)
    assert not (tmp_path / "store/stages").exists()
