import json
import os
import signal
import subprocess
import sys

from dpl_core.store.events import EventLog
from tests.helpers import DPL, REPOSITORY, finish, scene_job, weight_digests, write_job

# One of each kind, in the plan's order. By step 3 the translator's pool is full and being drawn from.
KILLS = [
    ("source/test", 2),
    ("naive-translator/source-to-target", 3),
    ("warmup-1/corrected-labels", 10),
    ("dpit", 3),
    ("round-1/target-path", 2),
]


def test_a_run_killed_in_every_kind_of_stage_ends_with_the_same_weights(finished, scenes, tmp_path):
    arguments = [
        "run",
        write_job(tmp_path, scene_job(scenes, checkpoint_seconds=0)),
        "--out",
        tmp_path / "out",
    ]
    options = {
        "env": {**os.environ, "DPL_HOME": str(tmp_path), "OMP_NUM_THREADS": "2"},
        "cwd": REPOSITORY,
        "capture_output": True,
    }
    for stage, step in KILLS:
        killed = subprocess.run(
            [sys.executable, "-m", "tests.training.killed_run", stage, str(step), *arguments], **options
        )
        assert killed.returncode == -signal.SIGKILL, killed.stderr
    result = json.loads(subprocess.run([DPL, *arguments, "--json"], check=True, **options).stdout)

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
