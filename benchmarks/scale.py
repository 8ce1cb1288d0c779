"""How time and memory grow with the data: `python benchmarks/scale.py SCRATCH_FOLDER`.

Each measurement is a process of its own, so that its peak memory is its own. Linux only.
"""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from dpl_core.data.check.job import check_job
from dpl_core.data.formats.images import read_image, write_png
from dpl_core.data.scenes import CLASSES, write_scenes
from dpl_core.plan.compile import compile_plan
from dpl_core.spec.documents import resolve_job
from dpl_core.spec.job import Job
from dpl_core.store.stages import Store

COUNTS = (1_000, 10_000)


def job_over(folder: Path, count: int) -> Job:
    scenes = folder / str(count)
    return resolve_job(
        {
            "preset": "smoke",
            "classes": CLASSES,
            "source": {"images": scenes / "images", "labels": scenes / "labels"},
            "target": {"images": scenes / "images"},
        }
    )


def prepare(folder: Path) -> None:
    """A hundred scenes under many names: each name is read, hashed and labelled like any other file."""
    write_scenes(folder, train=100, test=0, size=(480, 360))
    for count in COUNTS:
        for kind in ("images", "labels"):
            (folder / str(count) / kind).mkdir(parents=True)
            for index in range(count):
                link = folder / str(count) / kind / f"{index:05}.png"
                link.hardlink_to(folder / "source" / kind / f"{index % 100:04}.png")
    write_png(
        folder / "huge.png",
        np.tile(read_image(folder / "source/images/0000.png"), (28, 21, 1))[:10_000, :10_000],
    )


def check(folder: Path, count: int) -> float:
    started = time.monotonic()
    check_job(job_over(folder, count)).data()
    return time.monotonic() - started


def pseudo_label(folder: Path, count: int) -> float:
    import torch

    from dpl_core.tasks.runner import run_stage
    from dpl_core.training.distributed import ProcessGroup

    job = job_over(folder, count)
    stages = {stage.name: stage for stage in compile_plan(job, check_job(job).data()).stages}
    labels, source = stages["warmup-1/pseudo-labels"], stages["source"]
    labels = replace(labels, predictors=(replace(labels.predictors[0], model=source),))
    store, group = Store(folder / "store"), ProcessGroup(torch.device("cpu"))
    for stage in (source, labels):
        started = time.monotonic()
        run_stage(stage, store, group)
    return time.monotonic() - started


def measure(work: Callable[[Path, int], float], folder: Path, count: int) -> None:
    seconds = work(folder, count)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{work.__name__:13} {count:6} images {seconds:7.1f} s {peak:6.0f} MB", flush=True)


def in_own_process(target: Callable[..., None], *arguments: object) -> None:
    process = multiprocessing.get_context("spawn").Process(target=target, args=arguments)
    process.start()
    process.join()


if __name__ == "__main__":
    scratch = Path(sys.argv[1]).absolute()
    in_own_process(prepare, scratch)
    for work in (check, pseudo_label):
        for count in COUNTS:
            in_own_process(measure, work, scratch, count)
