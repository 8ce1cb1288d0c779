import hashlib
import json
import shutil
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from dpl_core.data.check.job import check_job
from dpl_core.data.scenes import CLASSES
from dpl_core.plan.compile import Plan
from dpl_core.plan.hardware import Hardware
from dpl_core.plan.resolve import resolve_plan
from dpl_core.run import run_job, train_here
from dpl_core.spec.documents import merge, resolve_job
from dpl_core.store.folders import JobFolder
from dpl_core.store.stages import Store
from dpl_core.training.distributed import ProcessGroup
from service.cli.main import main

REPOSITORY = Path(__file__).parents[1]
DPL = str(Path(sys.executable).with_name("dpl"))
CPU = ProcessGroup(torch.device("cpu"))
TWO_CORES = Hardware("cpu", mixed_precision=True, cores=2, memory_gb=0, workers=1)


def labelled(folder):
    return {"images": str(folder / "images"), "labels": str(folder / "labels")}


def scene_job(scenes, **settings):
    document = {
        "preset": "smoke",
        "classes": list(CLASSES),
        "source": labelled(scenes / "source"),
        "target": {"images": str(scenes / "target" / "images")},
        "test": labelled(scenes / "test"),
        "resources": {"device": "cpu"},
    }
    return merge(document, settings)


def auto_job(scenes, **settings):
    """`auto` with a tiny random ViT and a few steps. Everything else is its own choice."""
    small = {
        "preset": "auto",
        "size": [128, 96],
        "segmenter": {"backbone": "test_vit", "pretrained": False, "head_width": 16},
        "training": {"tuned": 0},
        "steps": {"source": 4, "calibration": 3, "round": 4},
    }
    return scene_job(scenes, **merge(small, settings))


def long_job(scenes, **settings):
    """One training on one core, long enough to be interrupted several times."""
    alone = {"recipe": "self_training", "rounds": 0, "test": None, "resources": {"cpus": 1}}
    return scene_job(scenes, **merge({**alone, "steps": {"source": 1000}, "checkpoint_steps": 25}, settings))


@contextmanager
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def write_job(folder, document):
    (folder / "job.json").write_text(json.dumps(document))
    return folder / "job.json"


def plan_of(document, hardware=TWO_CORES):
    job = resolve_job(document)
    return resolve_plan(job, check_job(job).data(), lambda: hardware)[0]


@dataclass(frozen=True)
class Run:
    plan: Plan
    store: Store
    folder: JobFolder
    result: dict

    def stage(self, name):
        return next(stage for stage in self.plan.stages if stage.name == name)


def finish(document, folder, hardware=TWO_CORES):
    store, out = Store(folder / "store"), JobFolder(folder / "out")
    plans = []

    def train(run):
        plans.append(run.plan)
        train_here(CPU, run)

    result = run_job(resolve_job(document), store, out, lambda: hardware, train)
    shutil.rmtree(out.manifests)
    return Run(plans[-1], store, out, result)


def copy_of_store(run, folder):
    return Store(shutil.copytree(run.store.root, folder / "store"))


def weight_digests(folder):
    paths = sorted(folder.rglob("*.safetensors"))
    assert paths
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def load(path):
    with Image.open(path) as file:
        return np.array(file)


def noise(seed=0, size=(48, 32)):
    return np.random.default_rng(seed).integers(256, size=(size[1], size[0], 3), dtype=np.uint8)


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def dpl(capsys, *arguments):
    """The real entry point, in this process. A traceback fails the test."""
    capsys.readouterr()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stopped:
        patch.setattr(sys, "argv", ["dpl", *map(str, arguments)])
        main()
    return Outcome(stopped.value.code or 0, *capsys.readouterr())


def wait_for(condition, seconds=600, interval=0.2):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up after {seconds} s"
        time.sleep(interval)
    return value
