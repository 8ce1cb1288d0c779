from dataclasses import replace
from itertools import pairwise
from operator import attrgetter
from typing import get_args

import pytest

from dpl_core.data.check.job import check_job
from dpl_core.plan.compile import compile_plan
from dpl_core.plan.costs import share_of_cost, stage_costs
from dpl_core.plan.hardware import BASE, LARGE, SMALL, Hardware
from dpl_core.plan.recipes import RECIPES, SETTINGS_READ
from dpl_core.plan.resolve import resolve_auto
from dpl_core.spec.documents import resolve_job
from dpl_core.spec.settings import Method
from dpl_core.training.optimizers import segmenter_schedule
from tests.helpers import TWO_CORES, auto_job, dpl, plan_of, scene_job, write_job

H100 = Hardware("cuda", mixed_precision=True, cores=8, memory_gb=80, workers=1)


@pytest.fixture
def resolved(scenes):
    """The job that `auto` makes for that many images of that size. Choosing reads no pixels."""
    checked = check_job(resolve_job(scene_job(scenes))).data()

    def resolve_for(hardware, source=600, target=300, pixels=(480, 360), record=None, **settings):
        images = checked.target.subset([0] * target)
        images = replace(images, files=tuple(file._replace(size=pixels) for file in images.files))
        data = replace(checked, source=checked.source.subset([0] * source), target=images)
        return resolve_auto(
            resolve_job(scene_job(scenes, preset="auto", **settings)), data, lambda: hardware, record
        )[0]

    return resolve_for


def test_a_cpu_gets_a_frozen_backbone_at_the_images_own_size(resolved):
    for hardware in (TWO_CORES, replace(TWO_CORES, mixed_precision=False)):
        job = resolved(hardware)
        assert (job.segmenter.backbone, job.training.tuned, job.size) == (BASE.name, 0, (480, 360))
        assert job.max_images is None


CITYSCAPES = {"source": 24_966, "target": 2975, "pixels": (2048, 1024)}


def test_enough_gpus_get_the_published_recipe_in_full(resolved, scenes):
    job = resolved(replace(H100, workers=8), **CITYSCAPES, resources={"workers": 8}, budget_minutes=1200)
    published = resolve_job(scene_job(scenes, preset="vfm-uda"))
    assert (published.segmenter.backbone, published.training.learning_rate) == (LARGE.name, 2.8e-6)
    settings = set(Method.model_fields) - {"budget_minutes"}
    assert job.model_dump(include=settings) == published.model_dump(include=settings)


def test_one_gpu_gets_the_recipe_scaled_to_eight_hours(resolved):
    job = resolved(H100, **CITYSCAPES)
    assert (job.budget_minutes, job.segmenter.backbone, job.training.learning_rate) == (
        480,
        BASE.name,
        1.4e-5,
    )
    assert (job.size, job.rounds * job.steps.round >= 10_000) == ((2048, 1024), True)
    assert resolved(replace(H100, memory_gb=8), **CITYSCAPES).segmenter.backbone == SMALL.name
    assert resolved(H100, **CITYSCAPES, training={"batch": 2}).training.learning_rate == 1.4e-6
    assert resolved(H100, source=30).training.tuned == 0.25
    assert resolved(H100, steps={"round": 625}).training.head_multiplier == 40
    assert resolved(H100, pixels=(5000, 5000)).size == (2500, 2500)


def test_the_rounds_on_a_gpu_are_parts_of_one_schedule(scenes):
    rounds = plan_of(scene_job(scenes, preset="vfm-uda")).adaptation.rounds[1:]
    models = [each.target_model for each in rounds]
    factors = [segmenter_schedule(model.training, model.steps, model.steps_before)(5000) for model in models]
    assert factors == [0.875, 0.625, 0.375, 0.125]


def test_the_short_rounds_on_a_few_labels_get_past_their_warm_up(scenes, few_labels):
    plan = plan_of(scene_job(scenes, preset="vfm-uda", labelled_target=few_labels))
    short = [stage for stage in plan.stages if getattr(stage, "supervision", None)]
    assert len(short) >= 2
    for stage in short:
        assert max(map(segmenter_schedule(stage.training, stage.steps), range(stage.steps))) > 0.8


def test_auto_keeps_the_network_of_the_model_that_it_starts_from(scenes, finished):
    plan = plan_of(scene_job(scenes, preset="auto", segmenter={"weights": str(finished.folder.model)}))
    assert plan.timing.model.architecture == finished.plan.timing.model.architecture
    assert plan.job.training.tuned == 1


def test_an_empty_budget_is_the_usual_one(resolved):
    assert resolved(TWO_CORES, budget_minutes=None).steps == resolved(TWO_CORES).steps


def test_less_time_or_more_data_buys_less(resolved):
    usual, hurried = resolved(TWO_CORES), resolved(TWO_CORES, budget_minutes=3)
    assert hurried.segmenter.backbone == SMALL.name
    assert hurried.size < usual.size
    assert hurried.steps.source < usual.steps.source
    assert 1000 < resolved(TWO_CORES, source=25_000, target=3000).max_images < 25_000
    assert resolved(H100, budget_minutes=1).steps.round < resolved(H100).steps.round


@pytest.mark.parametrize(("pixels", "expected"), [((64, 64), (291, 291)), ((999, 960), (999, 960))])
def test_a_few_images_keep_their_detail(resolved, pixels, expected):
    assert resolved(TWO_CORES, source=20, target=20, pixels=pixels).size == expected


@pytest.mark.parametrize("hardware", [TWO_CORES, H100])
@pytest.mark.parametrize("pixels", [(1, 1), (16_000, 9), (9, 16_000), (16_000, 16_000)])
def test_any_shape_and_number_of_workers_gives_a_valid_job(resolved, hardware, pixels):
    job = resolved(replace(hardware, workers=3), 1, 1, pixels, resources={"workers": 3})
    assert job.training.batch % 3 == 0


def test_the_jobs_own_settings_win_even_where_they_equal_a_default(resolved):
    job = resolved(TWO_CORES, size=None, recipe="dpl", training={"tuned": 1}, steps={"source": 500})
    assert (job.size, job.recipe, job.training.tuned, job.steps.source) == (None, "dpl", 1, 500)
    assert job.training.class_balance > 0


def test_the_first_attempt_fixes_the_choices(resolved, tmp_path):
    record = tmp_path / "choices.json"
    first = resolved(TWO_CORES, record=record)
    assert resolved(H100, record=record).model_dump() == first.model_dump()
    assert resolved(H100, record=record, control=False).training == first.training
    assert resolved(H100, record=record, seed=1).training.tuned == 1  # Another job, in the same folder.


def test_every_recipe_is_registered_and_declares_real_settings():
    method = Method()
    assert set(RECIPES) == set(get_args(Method.model_fields["recipe"].annotation))
    for reads in SETTINGS_READ.values():
        attrgetter(*reads(method))(method)


@pytest.mark.parametrize(
    ("settings", "notes"),
    [
        ({"pseudo_labels": {"cap": 0.8}}, []),
        (
            {"pseudo_labels": {"cap": 0.8}, "consistency": {"teacher": 0.9}},
            ["pseudo_labels: no effect without 'recipe: dpl'"],
        ),
        ({"bdl": {"iterations": 1}}, ["bdl: no effect without 'recipe: bdl'"]),
    ],
)
def test_a_note_names_the_recipe_that_would_read_a_setting(scenes, settings, notes):
    assert plan_of(auto_job(scenes, **settings)).data.findings["notes"] == notes


def test_test_data_changes_no_training_stage(scenes):
    def keys(**settings):
        job = resolve_job(scene_job(scenes, preset="auto", control=False, **settings))
        data = check_job(job).data()
        plan = compile_plan(resolve_auto(job, data, lambda: TWO_CORES)[0], data)
        return [stage.key for stage in plan.stages if stage.kind != "Evaluate"]

    assert keys() == keys(test=None)


def test_plan_gives_each_choice_with_its_reason_and_needs_no_gpu(scenes, tmp_path, capsys):
    document = scene_job(scenes, preset=None, resources={"device": "cuda"}, rounds=3)
    plan = dpl(capsys, "plan", write_job(tmp_path, document), "--json", "--no-estimate").json
    choices = {choice["setting"]: choice for choice in plan["choices"]}
    assert choices["segmenter.backbone"]["value"] == plan["job"]["segmenter"]["backbone"]
    assert "rounds" not in choices
    assert (
        choices["segmenter.backbone"]["reason"]
        in dpl(capsys, "plan", tmp_path / "job.json", "--no-estimate").out
    )


def test_every_stage_works_at_the_chosen_size(scenes):
    plan = plan_of(scene_job(scenes, preset="auto"))
    last = plan.adaptation.rounds[-1].target_model
    sets = [last.images, last.target.images, plan.rounds[-1]["target_path"].truth.images]
    assert {images.size_at(0) for images in sets} == {plan.job.size} == {(351, 241)}


def test_later_choices_build_on_the_jobs_own_settings(resolved):
    few = resolved(TWO_CORES, source=25_000, max_images=100)
    assert (few.segmenter.backbone, few.size) == (BASE.name, (480, 360))
    assert resolved(TWO_CORES, training={"tuned": 1}).steps.source < resolved(TWO_CORES).steps.source / 2
    assert resolved(H100, rounds=2).steps.round == 2 * resolved(H100).steps.round
    for segmenter in ({"backbone": "resnet18"}, {"pretrained": False}):
        assert resolved(TWO_CORES, segmenter=segmenter).training.tuned == 1
    assert resolved(TWO_CORES, recipe="dpl").adversarial.weight == 0.001


def test_progress_counts_the_reading_of_features_in_the_first_pass(scenes):
    stages = plan_of(auto_job(scenes, steps={"source": 14}, training={"batch": 2})).stages
    shares = [share_of_cost(stages[0], stage_costs(stages)[stages[0].key], step / 4) for step in range(5)]
    first_pass, *later = (after - before for before, after in pairwise(shares))
    assert (shares[0], shares[-1]) == (0, pytest.approx(1))
    assert later == pytest.approx([later[0]] * 3)
    assert first_pass > 5 * later[0]
