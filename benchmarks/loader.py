"""One core's loading rate under `paper-resnet101`: `python benchmarks/loader.py SCRATCH_FOLDER`.

The source images are PNGs of GTA5's size. Noise makes them as hard to decode as photographs.
"""

import sys
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

from dpl_core.data.check.job import check_job
from dpl_core.data.scenes import CLASSES, write_scenes
from dpl_core.plan.compile import compile_plan
from dpl_core.spec.documents import resolve_job
from dpl_core.store.stages import Store
from dpl_core.tasks.streams import segmenter_batches
from dpl_core.training.distributed import ProcessGroup

IMAGES = 16


def main(folder: Path) -> None:
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    write_scenes(folder, train=IMAGES, test=0, size=(1914, 1052))
    files, random = sorted((folder / "source/images").iterdir()), np.random.default_rng(0)
    for path in files:
        pixels = np.asarray(Image.open(path))
        Image.fromarray((pixels + random.normal(0, 1, pixels.shape)).clip(0, 255).astype(np.uint8)).save(path)
    print(f"{np.mean([path.stat().st_size for path in files]) / 1e6:.1f} MB an image")

    source = {"images": folder / "source/images", "labels": folder / "source/labels"}
    target = {"images": folder / "target/images"}
    job = resolve_job({"preset": "paper-resnet101", "classes": CLASSES, "source": source, "target": target})
    stage = compile_plan(job, check_job(job).data()).adaptation.rounds[0].source_model
    batches = segmenter_batches(stage, Store(folder / "store"), ProcessGroup(torch.device("cpu")))
    for name in ("decoded and resized", "from memory"):
        started = time.perf_counter()
        for step in range(IMAGES // job.training.batch):
            batches[step]
        print(f"{IMAGES / (time.perf_counter() - started):.1f} images with masks a second, {name}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
