import json
import os
import signal
import subprocess
import sys

import pytest

from dpl_core.store.events import EventLog
from tests.helpers import DPL, REPOSITORY, auto_job, finish, scene_job, weight_digests, write_job

# One of each kind, in the plan's order. By step 3 the translator's pool is full and being drawn from.
KILLS = [
    ("source/test", 2),
    ("naive-translator/source-to-target", 3),
    ("warmup-1/corrected-labels", 10),
    ("dpit", 3),
    ("round-1/target-path", 2),
]


def run_with_kills(document, kills, folder):
    arguments = ["run", write_job(folder, {**document, "checkpoint_seconds": 0}), "--out", folder / "out"]
    options = {
        "env": {**os.environ, "DPL_HOME": str(folder), "OMP_NUM_THREADS": "2"},
        "cwd": REPOSITORY,
        "capture_output": True,
    }
    for stage, step in kills:
        killed = subprocess.run(
            [sys.executable, "-m", "tests.training.killed_run", stage, str(step), *arguments], **options
        )
        assert killed.returncode == -signal.SIGKILL, killed.stderr
    return json.loads(subprocess.run([DPL, *arguments, "--json"], check=True, **options).stdout)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {
            "training": {"tuned": 1},
            "consistency": {"teacher": 0.9, "confidence": 0, "class_mix": True, "mask": 0.5},
        },
    ],
    ids=["frozen", "teacher"],
)
def test_a_killed_auto_run_ends_with_the_same_weights(settings, scenes, tmp_path):
    document = auto_job(scenes, test=None, **settings)
    run_with_kills(document, [("calibration", 2), ("round-1/target-path", 2)], tmp_path)
    assert "Resuming from step 2" in (tmp_path / "out/job.log").read_text()
    assert weight_digests(tmp_path / "store") == weight_digests(
        finish(document, tmp_path / "whole").store.root
    )


def test_a_run_killed_in_every_kind_of_stage_ends_with_the_same_weights(finished, scenes, tmp_path):
    result = run_with_kills(scene_job(scenes), KILLS, tmp_path)
    assert len({finished.stage(stage).kind for stage, _ in KILLS}) == 5
    assert weight_digests(tmp_path / "store") == weight_digests(finished.store.root)
    assert result["scores"] == finished.result["scores"]
    log = (tmp_path / "out/job.log").read_text()
    assert "Resuming from step 3" in log
    assert "Resuming from step 2" in log
    assert not [*(tmp_path / "store/checkpoints").iterdir(), *(tmp_path / "store/drafts").iterdir()]

    def curve(events):
        return [
            (event["stage"], event["step"], event["losses"])
            for _, event in events.read()
            if "losses" in event
        ]

    assert curve(EventLog(tmp_path / "out/events.jsonl")) == curve(finished.folder.events)


def test_a_damaged_checkpoint_only_restarts_its_stage(finished, scenes, tmp_path):
    (tmp_path / "store/checkpoints").mkdir(parents=True)
    (tmp_path / "store/checkpoints" / f"{finished.stage('source').key}.pt").write_bytes(
        b"PK\x03\x04 cut short"
    )
    run = finish(scene_job(scenes, test=None), tmp_path)
    assert weight_digests(run.folder.model) == weight_digests(finished.folder.model)
