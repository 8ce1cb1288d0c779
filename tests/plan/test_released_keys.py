"""Stage keys that users' stores hold. If one moves, every paused job that has it trains again from zero."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from dpl_core.spec.settings import Training
from tests.helpers import labelled, plan_of, save, scene_job

RELEASED = Path(__file__).with_name("released_keys.json")
JOBS = {
    "smoke": {},
    # These two presets have changed since. The changelog gives the settings that bring their keys back.
    "compact": {
        "preset": "compact",
        "restart_multiplier": 1,
        "steps": {"pretrain": 300, "round": 200},
        "training": {"warmup_steps": 0, "class_balance": 0, "rare_classes": 0},
        "augmentation": {"zoom": 1.3, "colour": 0.2},
    },
    "auto": {
        "preset": "auto",
        "pseudo_labels": {"quantiles": [0.3, 0.25], "neighbours": 0, "fill_gaps": 0},
        "restart_multiplier": 1,
        "steps": {"source": 800, "calibration": 40, "round": 300},
        "augmentation": {"views": 0},
    },
    "paper-resnet101": {"preset": "paper-resnet101", "rounds": 1},
    "paper-vgg16": {"preset": "paper-vgg16", "rounds": 1, "warmup_rounds": 0},
    "bdl": {"preset": "bdl"},
    "shared": {"sharing": "backbone", "guard": True, "pseudo_labels": {"fusion": "joint"}},
}


@pytest.fixture(scope="module")
def ramps(tmp_path_factory):
    """Made by arithmetic alone, so that no library's version changes a pixel. The target has 12 bits."""
    folder, ramp = tmp_path_factory.mktemp("ramps"), np.arange(48 * 64).reshape(48, 64)
    for offset, role in enumerate(("source", "target", "test")):
        for index in range(3):
            greys = (ramp * (index + 1) + offset) % 251
            image = greys.astype(np.uint8) if role == "source" else (greys * 16 + 3).astype(np.uint16)
            save(folder / role / "images" / f"{index}.png", image)
            save(folder / role / "labels" / f"{index}.png", (greys // 42).astype(np.uint8))
    return folder


def keys_of(ramps, settings):
    audited = {"audit_labels": labelled(ramps / "target")["labels"]}
    plan = plan_of(scene_job(ramps, target=audited, **settings))
    return {stage.name: stage.key for stage in plan.stages if stage not in (plan.embedding, plan.timing)}


@pytest.mark.parametrize("name", JOBS)
def test_the_keys_of_the_first_release_stand(ramps, name):
    assert keys_of(ramps, JOBS[name]) == json.loads(RELEASED.read_text())[name]


def test_a_new_setting_enters_a_key_only_when_it_leaves_its_default(ramps):
    later = type("Training", (Training,), {"__annotations__": {"smoothing": float}, "smoothing": 0.0})
    stage = plan_of(scene_job(ramps)).stages[0]

    def key(**settings):
        return replace(stage, training=later(**stage.training.model_dump(), **settings)).key

    assert key() == key(smoothing=0) == stage.key != key(smoothing=0.1)
