import pytest

from dpl_core.store.files import size_of
from tests.helpers import auto_job, dpl, labelled, scene_job, write_job


@pytest.fixture
def plan(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DPL_HOME", str(tmp_path / "home"))
    return lambda document, *flags: dpl(capsys, "plan", write_job(tmp_path, document), "--json", *flags)


def test_the_estimate_follows_the_steps_and_the_store(plan, scenes, tmp_path, capsys):
    document = scene_job(scenes, steps={"round": 2, "source": 2})
    long = plan(document, "--set", "steps.round=100000").json
    seconds = {stage["name"]: stage["seconds"] for stage in long["stages"]}
    assert seconds["round-1/target-path"] > 100 * seconds["pretrain"] > 0
    assert long["estimate"]["seconds"] == pytest.approx(sum(seconds.values()), rel=0.05)

    before = plan(document).json["estimate"]
    assert not any((tmp_path / "home").iterdir())
    dpl(capsys, "run", tmp_path / "job.json", "--out", tmp_path / "home/out")
    assert size_of(tmp_path / "home") < before["disk_bytes"] < 2 * size_of(tmp_path / "home")
    after = plan(document).json
    assert {stage["seconds"] for stage in after["stages"]} == {None}
    assert after["estimate"]["disk_bytes"] < before["disk_bytes"] / 3


@pytest.mark.parametrize(
    "settings",
    [
        {"recipe": "bdl", "bdl": {"probe": True}},
        {"sharing": "all", "guard": True, "resources": {"workers": 2}},
        {"preset": "auto"},
    ],
    ids=str,
)
def test_every_stage_of_every_recipe_gets_an_estimate(plan, scenes, settings):
    audited = {"images": str(scenes / "test/images"), "audit_labels": str(scenes / "test/labels")}
    make = auto_job if "preset" in settings else scene_job
    document = make(scenes, target=audited, validation=labelled(scenes / "source"), **settings)
    assert all(stage["seconds"] is not None for stage in plan(document).json["stages"])


def test_a_plan_names_a_misspelt_backbone_and_says_why_it_has_no_estimate(plan, scenes):
    assert "try resnet18" in plan(scene_job(scenes, segmenter={"backbone": "resnt18"})).err
    heavy = plan(scene_job(scenes, preset="paper-resnet101"))
    assert (heavy.status, heavy.json["estimate"], "--estimate" in heavy.err) == (0, None, True)
