import json
import os
import re
import signal
import subprocess
import sys
import threading
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim import SGD, Adam, AdamW

from dpl_core.errors import StoppedError
from dpl_core.plan.stages import is_training
from dpl_core.store.events import EventLog
from dpl_core.tasks.progress import StageProgress
from dpl_core.training.checkpoints import CheckpointInterval, Checkpoints
from dpl_core.training.history import History
from dpl_core.training.loop import TrainSpec, train
from dpl_core.training.pool import ImagePool
from tests.helpers import (
    CPU,
    DPL,
    REPOSITORY,
    auto_job,
    finish,
    long_job,
    scene_job,
    weight_digests,
    write_job,
)

# One of each kind, in the plan's order. By step 3 the translator's pool is full and being drawn from.
KILLS = [
    ("source/test", 2),
    ("naive-translator/source-to-target", 3),
    ("warmup-1/corrected-labels", 10),
    ("dpit", 3),
    ("round-1/target-path", 2),
]


def run_with_kills(document, kills, folder):
    arguments = ["run", write_job(folder, {**document, "checkpoint_steps": 1}), "--out", folder / "out"]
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


def resumed_steps(folder):
    """A kill strikes while its step's checkpoint is being written, so the one before may be the last."""
    return list(map(int, re.findall(r"Resuming from step (\d+)", (folder / "out/job.log").read_text())))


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
def test_a_killed_auto_run_ends_with_the_same_weights(settings, scenes, few_labels, tmp_path):
    """Round 3 has every stream: the source, the labelled target images and the pseudo-labelled ones."""
    document = auto_job(
        scenes, test=None, rounds=1, steps={"labelled": 3}, labelled_target=few_labels, **settings
    )
    run_with_kills(document, [("calibration", 2), ("round-3/target-path", 2)], tmp_path)
    assert resumed_steps(tmp_path) in ([1], [2])
    assert weight_digests(tmp_path / "store") == weight_digests(
        finish(document, tmp_path / "whole").store.root
    )


def test_a_run_killed_in_every_kind_of_stage_ends_with_the_same_weights(finished, scenes, tmp_path):
    result = run_with_kills(scene_job(scenes), KILLS, tmp_path)
    assert len({finished.stage(stage).kind for stage, _ in KILLS}) == 5
    assert weight_digests(tmp_path / "store") == weight_digests(finished.store.root)
    assert result["scores"] == finished.result["scores"]
    in_training = [step for stage, step in KILLS if is_training(finished.stage(stage))]
    assert {
        killed - resumed for killed, resumed in zip(in_training, resumed_steps(tmp_path), strict=True)
    } <= {0, 1}
    assert not [*(tmp_path / "store/checkpoints").iterdir(), *(tmp_path / "store/drafts").iterdir()]

    def curve(events):
        return [
            (event["stage"], event["step"], event["losses"])
            for _, event in events.read()
            if "losses" in event
        ]

    assert curve(EventLog(tmp_path / "out/events.jsonl")) == curve(finished.folder.events)


def test_a_stop_between_two_points_of_the_curve_changes_neither_weights_nor_losses(
    scenes, tmp_path, monkeypatch
):
    document, report = long_job(scenes, steps={"source": 150}), StageProgress.step

    def stopping(self, done, *details):
        if done == 77:
            raise StoppedError
        report(self, done, *details)

    with monkeypatch.context() as patch, pytest.raises(StoppedError):
        patch.setattr(StageProgress, "step", stopping)
        finish(document, tmp_path)
    assert sorted(int(path.name[:9]) for path in tmp_path.glob("store/checkpoints/*/*")) == [75, 77]
    runs = [finish(document, folder) for folder in (tmp_path, tmp_path / "whole")]
    resumed, whole = (
        (weight_digests(run.folder.model), run.store.summary(run.stage("source"))) for run in runs
    )
    assert resumed == whole


def test_a_late_writer_displaces_no_newer_checkpoint_and_damage_is_passed_over(tmp_path):
    checkpoints, history = Checkpoints(tmp_path, CheckpointInterval(0, 1)), History(CPU.device)

    def restored():
        checkpoints.restore({"history": (fresh := History(CPU.device))}, CPU)
        return fresh.step

    for history.step in (10, 20, 30, 5):
        checkpoints.save(history.step, {"history": history})
    checkpoints.wait()
    for step in (30, 20):
        assert restored() == step
        newest = max(tmp_path.iterdir())
        newest.write_bytes(newest.read_bytes()[:-1])
    assert restored() == 0


def test_training_goes_on_while_a_checkpoint_is_written_and_a_failed_one_loses_nothing(tmp_path, monkeypatch):
    checkpoints, network = Checkpoints(tmp_path, CheckpointInterval(0, 1000)), nn.Linear(1, 1, bias=False)
    may_write, save = threading.Event(), torch.save

    def slowly(state, file):
        assert may_write.wait(30)
        if state["network"]["weight"].item() == 3:
            raise OSError("the disk has failed")
        save(state, file)

    monkeypatch.setattr(torch, "save", slowly)
    nn.init.constant_(network.weight, 1)
    checkpoints.save(1, {"network": network})
    nn.init.constant_(network.weight, 2)
    assert (list(tmp_path.iterdir()), checkpoints.is_due(2)) == ([], False)
    may_write.set()
    nn.init.constant_(network.weight, 3)
    checkpoints.save(3, {"network": network})
    with pytest.raises(OSError, match="has failed"):
        checkpoints.wait()
    checkpoints.restore({"network": network}, CPU)
    assert network.weight.item() == 1


LAYOUTS = (torch.contiguous_format, torch.channels_last)


class Convolution(nn.Conv2d):
    def forward(self, batch, step):
        return {"loss": super().forward(batch["images"]).square().mean()}


@pytest.mark.parametrize("layouts", [LAYOUTS, LAYOUTS[::-1]], ids=["to-channels-last", "to-planar"])
@pytest.mark.parametrize(
    "optimizer",
    [partial(Adam, fused=True), partial(AdamW, fused=True), partial(SGD, momentum=0.9)],
    ids=["adam", "adamw", "sgd"],
)
def test_training_goes_on_correctly_in_another_memory_layout(optimizer, layouts, tmp_path, monkeypatch):
    monkeypatch.setattr("dpl_core.training.loop.training_precision", lambda _: torch.float32)

    def trained(layout):
        """The first call leaves a checkpoint of step 3, from which the second goes on."""
        torch.manual_seed(0)
        batch, network = {"images": torch.randn(2, 3, 8, 8)}, Convolution(3, 4, 3).to(memory_format=layout)
        optimizers = [optimizer(network.parameters(), 0.01)]
        spec = TrainSpec(network, optimizers, lambda _: 1, lambda steps: (batch for _ in steps), 6, 0)
        train(spec, CPU, Checkpoints(tmp_path, CheckpointInterval(1000, 3)), lambda *_: None)
        return network.weight

    torch.testing.assert_close(*map(trained, layouts))


@pytest.mark.parametrize(
    ("before", "after"), [(torch.float32, torch.bfloat16), (torch.bfloat16, torch.float32)]
)
def test_a_pool_of_images_goes_on_in_another_precision(before, after):
    pool, random = ImagePool(1, CPU), np.random.default_rng(0)
    pool.set_extra_state([torch.zeros(3, 2, 2, dtype=before)])
    drawn = [pool(torch.ones(1, 3, 2, 2, dtype=after), random) for _ in range(8)]
    assert {image.dtype for image in drawn} == {after}
    assert not all(image.all() for image in drawn)
