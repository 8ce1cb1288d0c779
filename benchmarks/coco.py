"""Shows how the check's time and memory grow with a COCO file.

python benchmarks/coco.py --images 12500 25000 50000 100000
"""

import argparse
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from dpl_core.data.check.job import check_job
from dpl_core.data.formats.images import write_png
from dpl_core.spec.documents import resolve_job

SIDE = 64  # Small images, so that decoding them does not hide the cost of the annotations.
SHAPES, CORNERS = 7, 24  # For each image, and for each shape.


def write_data(folder: Path, count: int) -> None:
    """Writes images in folders of 100 that repeat each other's names, as the frames of videos do."""
    random, images, annotations = np.random.default_rng(0), [], []
    angles = np.linspace(0, 2 * np.pi, CORNERS, endpoint=False)
    for number in range(count):
        name = f"{number // 100}/{number % 100}.png"
        (folder / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        write_png(folder / "images" / name, random.integers(256, size=(SIDE, SIDE), dtype=np.uint8))
        images.append({"id": number, "file_name": name, "width": SIDE, "height": SIDE})
        for centre in random.uniform(0, SIDE, (SHAPES, 2)):
            outline = (centre + 8 * np.c_[np.cos(angles), np.sin(angles)]).round(2).ravel().tolist()
            annotations.append({"image_id": number, "category_id": 1, "segmentation": [outline]})
    document = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "cell"}]}
    (folder / "instances.json").write_text(json.dumps(document))


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure(folder: Path) -> tuple[float, int]:
    """Returns the check's processor seconds, and by how many bytes it raised this process's peak memory."""
    source = {"images": str(folder / "images"), "labels": str(folder / "instances.json")}
    target = {"images": str(folder / "images" / "0")}
    job = resolve_job({"classes": ["background", "cell"], "source": source, "target": target})
    before, start = peak_bytes(), time.process_time()
    check_job(job).data()
    return time.process_time() - start, peak_bytes() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[12_500, 25_000, 50_000, 100_000])
    counts = parser.parse_args().images
    print("| Images | File, MB | CPU, s | ms per image | Memory, MB | kB per image |\n" + "|---" * 6 + "|")
    for count in counts:
        # Each task gets a new process, so that it has a peak of its own.
        pool = multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)
        with tempfile.TemporaryDirectory() as folder, pool:
            pool.apply(write_data, (Path(folder), count))
            seconds, memory = pool.apply(measure, (Path(folder),))
            size = Path(folder, "instances.json").stat().st_size
        print(
            f"| {count:,} | {size / 1e6:.1f} | {seconds:.1f} | {1e3 * seconds / count:.2f} "
            f"| {memory / 1e6:.0f} | {memory / 1e3 / count:.1f} |"
        )


if __name__ == "__main__":
    main()
