"""The demo's scenes and job. It starts from random weights, so that it downloads nothing."""

from collections.abc import Sequence
from pathlib import Path

import yaml

from dpl_core.data.scenes import CLASSES, write_scenes
from dpl_core.spec.documents import read_job
from dpl_core.spec.job import Job

JOB = {
    "name": "day-to-dusk-demo",
    "preset": "compact",
    "resources": {"device": "cpu"},  # Its networks are tiny, and a faulty GPU driver should not stop it.
    "classes": list(CLASSES),
    "source": {"images": "source/images", "labels": "source/labels"},
    "target": {"images": "target/images"},
    "test": {"images": "test/images", "labels": "test/labels"},
    "size": [96, 64],
    "rounds": 2,
    "warmup_rounds": 1,
    "segmenter": {"backbone": "test_resnet", "pretrained": False, "head_width": 32},
    "steps": {"source": 200, "translator": 250, "pretrain": 100, "warmup": 50, "dpit": 200, "round": 100},
    # The preset's gentler schedule is for pretrained weights, and these scenes have no rare class.
    "restart_multiplier": 1,
    "training": {
        "crop": [96, 64],
        "learning_rate": 0.001,
        "batch_norm": "trained",
        "warmup_steps": 0,
        "class_balance": 0,
        "rare_classes": 0,
    },
    "augmentation": {"zoom": 1.3, "colour": 0.2},
    "adversarial": {"width": 8},
    "translator": {"width": 8, "crop": [64, 64]},
}


def write_demo(folder: Path, overrides: Sequence[str]) -> Job:
    write_scenes(folder, train=100, test=40, size=(144, 96))
    (folder / "job.yaml").write_text(yaml.safe_dump(JOB, sort_keys=False, default_flow_style=None))
    return read_job(folder / "job.yaml", overrides)
