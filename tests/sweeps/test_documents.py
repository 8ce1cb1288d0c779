import time
from itertools import pairwise

import pytest
import yaml

from dpl_core.data.check.job import check_job
from dpl_core.errors import InputError
from dpl_core.plan.hardware import Hardware
from dpl_core.plan.stages import is_training
from dpl_core.spec.documents import resolve_job
from dpl_core.sweeps.files import read_sweep
from dpl_core.sweeps.trials import known_variants, resolve_sweep
from dpl_core.sweeps.workload import plan_sweep
from tests.helpers import REPOSITORY, auto_job, dpl, labelled, scene_job, write_job

RATE = {"training.learning_rate": {"low": 1e-4, "high": 1e-2, "log": True}}


@pytest.mark.parametrize(
    ("keys", "mention"),
    [
        ({"grid": {"training.lerning_rate": [1]}}, "did you mean 'learning_rate'"),
        ({"grid": {"rounds": [1, 2, -1]}}, "with rounds=-1: rounds"),
        ({"grid": {"rounds": 2}}, "grid.rounds"),
        ({"grid": {"rounds": []}}, "grid.rounds"),
        ({"grid": {"rounds": [1, "1"]}}, "the same job"),
        ({"grid": {"seed": [1, 2]}}, "under 'seeds'"),
        ({"grid": {"resources.workers": [1, 2]}}, "set it in the job"),
        ({"grid": {"test": [None]}}, "needs a 'test' or 'validation'"),
        ({"seeds": [1, 1]}, "listed twice"),
        ({"tabel": "dpl-1"}, "did you mean 'table'"),
        ({"table": "dpl-5"}, "use one of dpl-1"),
        ({"table": "dpl-1", "grid": {"rounds": [1]}}, "give one of"),
        ({}, "give one of"),
        ({"table": "dpl-1", "job": {"classes": ["a", "b"]}}, "job: source: this is required"),
        ({"search": {"ranges": RATE, "samples": 2}}, "never by 'test'"),
        ({"search": {"ranges": {"rounds": [1, 2]}, "samples": 2}}, "chooses the round"),
        ({"search": {"ranges": {"source.channel": [1, 2]}, "samples": 2}}, "no setting of the method"),
        ({"search": {"ranges": {"dual_weight": {"low": 1, "high": 0}}, "samples": 2}}, "must be below"),
        ({"search": {"ranges": {"dual_weight": {"low": 0, "high": 2}}, "samples": 2}}, "with dual_weight=2"),
        ({"search": {"ranges": RATE, "samples": 129}, "seeds": [0, 1]}, "more than 256 trials"),
    ],
)
def test_a_bad_sweep_is_refused_with_its_cause(scenes, keys, mention):
    with pytest.raises(InputError) as refusal:
        resolve_sweep({"job": scene_job(scenes), **keys})
    assert mention in str(refusal.value)


def test_a_vast_grid_is_refused_at_once(scenes):
    grid, started = (
        {f"steps.{name}": list(range(1, 100)) for name in ("source", "round", "dpit", "warmup")},
        time.monotonic(),
    )
    with pytest.raises(InputError, match="more than 256 trials"):
        resolve_sweep({"job": scene_job(scenes), "grid": grid})
    assert time.monotonic() - started < 1


def test_a_grid_times_its_seeds_with_paths_from_their_own_files(scenes, tmp_path):
    (tmp_path / "jobs").mkdir()
    write_job(tmp_path / "jobs", scene_job(scenes, source={"images": "beside-the-job"}, preset=None))
    (tmp_path / "many.yaml").write_text(
        "job: jobs/job.json\nseeds: [3, 4]\n"
        "grid: {preset: [smoke, compact], target.images: [beside-the-sweep]}"
    )
    sweep = read_sweep(tmp_path / "many.yaml", ["job.rounds=7"])
    jobs = [trial.job for trials in known_variants(sweep) for trial in trials]
    assert [(job.steps.source, job.seed, job.rounds) for job in jobs] == [
        (4, 3, 7),
        (4, 4, 7),
        (500, 3, 7),
        (500, 4, 7),
    ]
    assert (jobs[0].source.images, jobs[0].target.images) == (
        tmp_path / "jobs/beside-the-job",
        tmp_path / "beside-the-sweep",
    )


def test_a_table_drops_validation_and_the_later_methods(scenes):
    job = auto_job(scenes, validation=labelled(scenes / "target"), consistency={"teacher": 0.9})
    trial = known_variants(resolve_sweep({"job": job, "table": "dpl-1"}))[0][0]
    assert (trial.job.recipe, trial.job.validation, trial.job.consistency.teacher) == ("dpl", None, 0)


@pytest.fixture
def workload(tmp_path, capsys):
    def dry_run(**document):
        (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(document))
        return dpl(capsys, "sweep", tmp_path / "sweep.yaml", "--dry-run", "--json").json

    return dry_run


def test_a_dry_run_counts_what_is_shared_and_stored(workload, finished, scenes, monkeypatch):
    monkeypatch.setenv("DPL_HOME", str(finished.store.root.parent))
    counts = workload(job=scene_job(scenes), table="dpl-13", seeds=[0, 1])["trainings"]
    assert counts == {"separately": 2 * 7 * 7, "shared": 2 * 6 * 5, "stored": 7, "needed": 2 * (5 + 14) - 7}


def test_a_search_is_counted_as_if_no_sample_stopped(workload, scenes):
    job = scene_job(scenes, seed=99, test=None, validation=labelled(scenes / "test"))
    counts = workload(job=job, search={"ranges": {"steps.round": {"low": 2, "high": 9}}, "samples": 4})
    assert counts["trainings"]["needed"] == 5 + 4 * 2


def test_a_setting_without_effect_is_pointed_out(workload, scenes):
    notes = workload(job=auto_job(scenes), grid={"dpit.warm_start": [False, True]})["notes"]
    assert "has no effect" in notes[-1]


@pytest.mark.parametrize(
    "file", sorted((REPOSITORY / "examples/sweeps").iterdir()), ids=lambda file: file.name
)
def test_the_examples_are_valid(file):
    assert read_sweep(file).trial_count() > 1


def gpu():
    return Hardware("cuda", mixed_precision=True, cores=8, memory_gb=80, workers=1)


def test_under_auto_fewer_rounds_are_a_start_of_more(scenes):
    sweep = resolve_sweep({"job": scene_job(scenes, preset="auto"), "table": "dpl-3"})
    variants = plan_sweep(sweep, lambda job: check_job(job).data(), gpu)
    keys = [{stage.key for stage in plan.stages if is_training(stage)} for ((_, plan),) in variants]
    assert all(fewer < more for fewer, more in pairwise(keys))


def test_a_variant_on_checked_data_still_has_its_weights_checked(scenes, tmp_path):
    (tmp_path / "weights").write_bytes(b"")
    grid = {"segmenter.weights": [None, str(tmp_path / "weights")]}
    sweep = resolve_sweep({"job": scene_job(scenes), "grid": grid})
    with pytest.raises(InputError, match="outside the data roots"):
        plan_sweep(sweep, lambda job: check_job(job, [scenes]).data(), gpu)


def test_a_job_and_a_sweep_are_told_apart(scenes):
    job = scene_job(scenes)
    with pytest.raises(InputError, match="dpl submit"):
        resolve_sweep(job)
    with pytest.raises(InputError, match="dpl sweep"):
        resolve_job({"job": job, "table": "dpl-1"})
    with pytest.raises(InputError, match="dotted key"):
        resolve_sweep({"job": job, "grid": {"steps": {"round": [1, 2]}}})
