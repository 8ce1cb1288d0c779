"""Each row of the papers' tables changes what it claims to, and nothing else."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from dpl_core.data.check.job import check_job
from dpl_core.limits import IGNORE
from dpl_core.method.labels import most_confident
from dpl_core.plan.compile import compile_plan
from dpl_core.plan.stages import Label, is_training
from dpl_core.sweeps.trials import known_variants, resolve_sweep
from dpl_core.tasks.inputs import read_labels
from dpl_core.tasks.runner import run_stage
from tests.helpers import CPU, copy_of_store, plan_of, scene_job

ROUND = {"round-1/source-path", "round-1/target-path"}


def plans_of(scenes, table, **settings):
    trials = [
        trial
        for trial, *_ in known_variants(resolve_sweep({"job": scene_job(scenes, **settings), "table": table}))
    ]
    data = check_job(trials[0].job).data()
    return {trial.variant: compile_plan(trial.job, data) for trial in trials}


def stages_of(plan):
    return {stage.name: stage for stage in plan.stages}


def own_settings(stage):
    """A stage's recipe with its inputs by name, so that it differs only where the stage itself does."""
    names = {each.key: each.name for each in stage.inputs()}

    def flat(value, path):
        if isinstance(value, dict | list):
            parts = value.items() if isinstance(value, dict) else enumerate(value)
            return {key: leaf for name, part in parts for key, leaf in flat(part, [*path, str(name)]).items()}
        return {".".join(path): names.get(value, value)}

    return flat(stage.recipe, [])


def changes(plan, reference, depth=2):
    """By stage, scoring aside: "added", "removed", or the settings that differ."""
    ours, theirs = (
        {name: own_settings(stage) for name, stage in stages_of(each).items() if stage.kind != "Evaluate"}
        for each in (plan, reference)
    )
    found = dict.fromkeys(ours.keys() - theirs, "added") | dict.fromkeys(theirs.keys() - ours, "removed")
    for name in ours.keys() & theirs:
        if keys := {key for key, _ in ours[name].items() ^ theirs[name].items()}:
            found[name] = {".".join(key.split(".")[:depth]) for key in keys}
    return found


def test_dpl_1_changes_only_the_translator(scenes):
    plans = plans_of(scenes, "dpl-1", steps={"dpit": 5})
    assert changes(plans["SPIT"], plans["DPIT"]) == {"dpit": {"perception.source_model"}}
    guides = stages_of(plans["SPIT"])["dpit"].perception
    assert guides.source_model.name == guides.target_model.name == "warmup-1/target-path"
    assert changes(plans["CycleGAN"], plans["DPIT"], depth=1) == {"dpit": {"perception"}}
    assert stages_of(plans["CycleGAN"])["dpit"].perception is None
    equally_long = plans_of(scenes, "dpl-1")["CycleGAN"]
    assert equally_long.adaptation.translated_target.translator.name == "naive-translator"


def test_dpl_2_changes_only_the_pseudo_labels(scenes):
    plans = plans_of(scenes, "dpl-2")
    for name in ("DPPLG-Max", "DPPLG-Joint"):
        assert changes(plans[name], plans["DPPLG-Weighted"]) == {"round-1/pseudo-labels": {"fusion"}}
    assert changes(plans["SPPLG"], plans["DPPLG-Weighted"]) == {
        "round-1/pseudo-labels": {"voters.0", "voters.1"},
        "round-1/pseudo-labels-of-source-path": "added",
        "round-1/source-path": {"target.labels"},
    }
    for name in ROUND:
        stage = stages_of(plans["SPPLG"])[name]
        assert [(predictor.model, predictor.images) for predictor in stage.target.labels.predictors] == [
            (stage.start, stage.target.images)
        ]


def test_dpl_3_adds_two_trainings_a_round(scenes):
    keys = [
        {stage.key for stage in plan.stages if is_training(stage)}
        for plan in plans_of(scenes, "dpl-3").values()
    ]
    assert [len(later - keys[0]) for later in keys] == [0, 2, 4, 6, 8]
    assert keys[1] < keys[4]


def test_raising_rounds_from_one_to_four_adds_six_trainings_and_the_control(scenes):
    before = {stage.key for stage in plan_of(scene_job(scenes)).stages}
    added = [
        stage.name
        for stage in plan_of(scene_job(scenes, rounds=4)).stages
        if is_training(stage) and stage.key not in before
    ]
    assert added == [
        f"round-{number}/{path}-path" for number in (2, 3, 4) for path in ("source", "target")
    ] + ["control"]


def test_dpl_4_changes_only_the_correction_and_ends_after_the_warm_up(scenes):
    plans = plans_of(scenes, "dpl-4")
    usual, corrected = plans["Delta 0.3"], "warmup-1/corrected-labels"
    assert [stage.name for stage in usual.stages if is_training(stage)][-1] == "warmup-1/target-path"
    for name in ("Delta 0.2", "Delta 0.5"):
        assert changes(plans[name], usual) == {corrected: {"correction.margin"}}
    assert changes(plans["Ground truth alone"], usual, depth=1) == {
        corrected: "removed",
        "warmup-1/target-path": {"labels"},
    }
    assert changes(plans["Predictions alone"], usual, depth=1) == {corrected: {"correction", "threshold"}}
    alone = stages_of(plans["Predictions alone"])[corrected]
    assert (alone.correction.margin, alone.threshold.cap) == (0, 0)


def test_dpl_11_starts_the_target_path_as_the_source_path(scenes):
    plans = plans_of(scenes, "dpl-11")
    kept = {
        name: change
        for name, change in changes(plans["No warm-up"], plans["Warm-up"]).items()
        if change != "removed"
    }
    assert kept == {
        "dpit": {"perception.target_model"},
        "round-1/pseudo-labels": {"voters.0"},
        "round-1/target-path": {"start"},
    }
    assert stages_of(plans["No warm-up"])["round-1/target-path"].start.name == "source"


@pytest.mark.parametrize("name", ["Share-Part", "Share-All"])
def test_dpl_12_trains_the_same_two_paths_in_one_stage(scenes, name):
    plans = plans_of(scenes, "dpl-12")
    assert changes(plans[name], plans["Separate"]).keys() == ROUND
    own, partner = stages_of(plans[name])["round-1/target-path"].paths()
    separate = stages_of(plans["Separate"])
    assert (own.key, partner.key) == (
        separate["round-1/target-path"].key,
        separate["round-1/source-path"].key,
    )


def test_dpl_13_changes_only_the_fusion_and_trains_its_warm_up_once(scenes):
    plans = plans_of(scenes, "dpl-13")
    for name, plan in plans.items():
        alpha = float(name.split()[1])
        predictors = stages_of(plan)["round-1/pseudo-labels"].predictors
        assert [(predictor.model.name, predictor.weight) for predictor in predictors] == [
            ("warmup-1/target-path", alpha),
            ("source", 1 - alpha),
        ]
        assert changes(plan, plans["Alpha 0.5"]).keys() <= {"round-1/pseudo-labels"}
    assert (
        len({stage.key for plan in plans.values() for stage in plan.stages if is_training(stage)})
        == 5 + 7 * 2
    )


def ingredients(model):
    """Whose translations it learns from, who labels the target for it, and whether it has a discriminator."""
    target = model.target
    return (
        model.images.translator.name if hasattr(model.images, "translator") else None,
        target.labels.predictors[0].model.name if target else None,
        bool(target and target.adversarial.weight),
    )


def test_bdl_1_adds_one_ingredient_a_row(scenes):
    models = {
        name: plan.adaptation.rounds[-1].target_model for name, plan in plans_of(scenes, "bdl-1").items()
    }
    assert {name: ingredients(model) for name, model in models.items()} == {
        "M(0)": (None, None, False),
        "SSL only": (None, "source", False),
        "SSL+F": ("iteration-1/translator", "iteration-1/pretrain", False),
        "SSL+F+AL": ("iteration-1/translator", "iteration-1/pretrain", True),
    }
    teachers = [models[name].target.labels.predictors[0].model for name in ("SSL+F", "SSL+F+AL")]
    assert [bool(teacher.target) for teacher in teachers] == [False, True]
    assert models["SSL+F"].images.key == models["SSL+F+AL"].images.key


def test_bdl_2_trains_on_translations_alone_and_varies_their_guide(scenes):
    models = [plan.adaptation.rounds[-1].target_model for plan in plans_of(scenes, "bdl-2").values()]
    assert [(model.target, model.start, model.steps) for model in models] == [(None, None, 4)] * 3
    guides = [model.images.translator.perception.target_model for model in models]
    assert [guide.name for guide in guides] == [
        "source",
        "iteration-1/pretrain",
        "iteration-1/self-training-2",
    ]
    assert guides[1].target.adversarial.weight > 0


def run(plans, trained, tmp_path, wanted):
    store = copy_of_store(trained, tmp_path)
    for plan in plans.values():
        for stage in plan.stages:
            if wanted(stage) and not store.has(stage):
                run_stage(stage, store, CPU)
    return store


def test_joint_labels_are_where_the_single_paths_agree(trained, scenes, tmp_path):
    plans = plans_of(scenes, "dpl-2", steps=trained.plan.job.steps.model_dump())
    store = run(plans, trained, tmp_path, lambda stage: isinstance(stage, Label))

    def labels(variant, name="round-1/pseudo-labels"):
        return np.array([read_labels(store, stages_of(plans[variant])[name], index) for index in range(7)])

    own, other = labels("SPPLG"), labels("SPPLG", "round-1/pseudo-labels-of-source-path")
    assert 0 < (own == other).mean() < 1
    assert (labels("DPPLG-Joint") == np.where(own == other, own, IGNORE)).all()
    assert (labels("DPPLG-Max") != labels("DPPLG-Weighted")).any()


def test_max_takes_the_surer_path_whole():
    one, other = (
        torch.tensor([[0.6, 0.4, 0.0], [0.1, 0.1, 0.8]]),
        torch.tensor([[0.0, 0.3, 0.7], [0.7, 0.2, 0.1]]),
    )
    assert most_confident([one, other]).equal(torch.stack([other[0], one[1]]))


def test_shared_weights_are_equal_and_both_paths_train_them(trained, scenes, tmp_path):
    plans = plans_of(scenes, "dpl-12", steps=trained.plan.job.steps.model_dump())
    store = run(plans, trained, tmp_path, lambda stage: stage.name in ROUND)

    def weights(variant, path, number=1):
        model = getattr(plans[variant].adaptation.rounds[number], f"{path}_model")
        return load_file(store.folder(model.key) / "segmenter.safetensors")

    def differing(one, other):
        return {
            name.partition(".")[0] for name in one if "weight" in name and not one[name].equal(other[name])
        }

    between_paths = {
        variant: differing(weights(variant, "source"), weights(variant, "target")) for variant in plans
    }
    assert between_paths == {"Separate": {"backbone", "head"}, "Share-Part": {"head"}, "Share-All": set()}
    assert "head" in differing(weights("Share-Part", "source"), weights("Share-Part", "source", 0))
    for variant in ("Share-Part", "Share-All"):
        assert "backbone" in differing(weights(variant, "target"), weights("Separate", "target"))
