import shutil

import pytest
import torch

from dpl_core import load_model
from dpl_core.data.scenes import write_scenes
from dpl_core.networks.building import build_generator, build_image_discriminator, build_segmenter
from dpl_core.networks.fcn import Upsampler
from dpl_core.networks.segmenter import set_training_mode
from dpl_core.plan.stages import is_training
from dpl_core.spec.architecture import Architecture
from dpl_core.spec.documents import read_job
from dpl_core.training.optimizers import segmenter_optimizer, segmenter_schedule
from tests.helpers import REPOSITORY, finish, load, plan_of, scene_job


def parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


def test_the_networks_have_their_published_sizes():
    with torch.device("meta"):
        deeplab = build_segmenter(Architecture("resnet101", 64, 19, "deeplab_v2"))
        assert parameters(deeplab) == 43_901_068
        assert deeplab.native_logits(torch.empty(1, 3, 512, 1024)).shape == (1, 19, 65, 129)
        assert deeplab.native_logits(torch.empty(1, 3, 720, 1280)).shape == (1, 19, 91, 161)
        fcn = build_segmenter(Architecture("vgg16", 64, 19, "fcn8s"))
        assert fcn(torch.empty(1, 3, 511, 1023)).shape == (1, 19, 511, 1023)
        generator, discriminator = build_generator("cyclegan", 64), build_image_discriminator("cyclegan", 64)
        assert (parameters(generator), parameters(discriminator)) == (11_378_179, 2_764_737)
        assert generator(torch.empty(1, 3, 562, 1024)).shape == (1, 3, 562, 1024)
        assert discriminator(torch.empty(1, 3, 256, 256)).shape == (1, 1, 30, 30)


def test_the_fcn_upsampler_is_bilinear():
    scores = torch.rand(1, 3, 5, 6)
    expected = torch.nn.functional.interpolate(scores, scale_factor=8, mode="bilinear")
    torch.testing.assert_close(Upsampler(3, 8)(scores)[..., 8:-8, 8:-8], expected[..., 4:-4, 4:-4])


@pytest.mark.parametrize(
    ("preset", "rates", "last_factor"),
    [
        ("paper-resnet101", [1.5e-3, 1.5e-3, 5e-3, 5e-3], 0.555),
        ("paper-vgg16", [2e-5, 4e-5, 2e-5, 4e-5], 0.01),
        ("bdl", [7.5e-4, 7.5e-4, 2.5e-3, 2.5e-3], 0.555),
    ],
)
def test_the_published_rates_and_schedules(scenes, preset, rates, last_factor):
    stage = plan_of(scene_job(scenes, preset=preset)).adaptation.rounds[-1].target_model
    with torch.device("meta"):
        segmenter = build_segmenter(stage.architecture)
    set_training_mode(segmenter, stage.training)
    groups = segmenter_optimizer([segmenter], stage.training).param_groups
    assert [group["lr"] for group in groups] == pytest.approx(rates)
    assert segmenter_schedule(stage.training, stage.steps)(stage.steps - 1) == pytest.approx(
        last_factor, abs=1e-3
    )


def test_bdls_shorter_stage_has_the_same_horizon(scenes):
    stage = plan_of(scene_job(scenes, preset="bdl")).adaptation.rounds[1].target_model
    assert segmenter_schedule(stage.training, stage.steps)(80_000) == pytest.approx(0.707, abs=1e-3)


def trainings(plan):
    return {stage.name: stage for stage in plan.stages if is_training(stage)}


def test_the_published_dpl_run(scenes):
    stages = trainings(plan_of(scene_job(scenes, preset="paper-resnet101", translator={"batch": 2})))
    assert [stages.pop(name).steps for name in ("naive-translator", "dpit")] == [40 * (7 // 2)] * 2
    assert [stage.steps for stage in stages.values()] == [120_000] * (1 + 3 + 8)
    assert stages["source"].images.size_at(0) == (1024, 512)


def test_the_published_bdl_run(scenes):
    plan = plan_of(scene_job(scenes, preset="bdl"))
    stages = trainings(plan)
    assert [stage.steps for stage in stages.values()] == [120_000, *[20, 80_000, 120_000, 120_000] * 2]
    guides = [stages[f"iteration-{k}/translator"].perception for k in (1, 2)]
    assert [(each.source_model.name, each.target_model.name) for each in guides] == [
        ("source",) * 2,
        ("iteration-1/self-training-2",) * 2,
    ]
    last = stages["iteration-2/self-training-2"]
    assert (last.start, last.images.translator) == (stages["source"].start, stages["iteration-2/translator"])
    assert (last.target.labels.predictors[0].model.name, last.target.labels.threshold.quantile) == (
        "iteration-2/self-training-1",
        0.5,
    )
    assert (plan.data.source.images.size_at(0), plan.data.target.size_at(0)) == ((1280, 720), (1024, 512))


@pytest.mark.parametrize(
    ("name", "overrides", "scored"),
    [("gta5", [], 19), ("synthia", [], 16), ("synthia", ["score_classes=synthia13"], 13)],
)
def test_the_example_jobs(name, overrides, scored):
    job = read_job(REPOSITORY / f"examples/{name}-to-cityscapes.yaml", overrides)
    assert (len(job.classes), len(job.score_classes or job.classes), job.resources.device) == (
        19,
        scored,
        "cuda",
    )


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["paper-resnet101", "paper-vgg16", "bdl"])
def test_every_stage_runs_with_the_real_networks(preset, tmp_path):
    write_scenes(tmp_path, train=2, test=1, size=(121, 83))
    small = {
        "rounds": 1,
        "warmup_rounds": 1,
        "size": [64, 32],
        "source_size": [80, 48],
        "segmenter": {"pretrained": False},
        "steps": dict.fromkeys(["source", "translator", "pretrain", "warmup", "dpit", "round"], 2),
        "training": {"batch": 1, "crop": [64, 32]},
        "translator": {"batch": 1, "crop": [32, 32]},
    }
    run = finish(scene_job(tmp_path, preset=preset, **small), tmp_path)
    for stage in trainings(run.plan).values():
        assert [step for step, _ in run.store.summary(stage)["curve"]] == [1, 2]
    model = load_model(run.folder.model, "cpu")
    assert model.predict(load(tmp_path / "test/images/0000.png"), dual=preset != "bdl").shape == (83, 121)
    shutil.rmtree(tmp_path)  # Gigabytes.
