"""Two jobs on which adaptation could do harm: `python benchmarks/harmless.py FOLDER` writes them.

Thin vessels cover a few percent of each image. In `thin.yaml` the target comes from a dimmer, noisier
camera with other colours; in `same.yaml` it comes from the source's own.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
import yaml

from dpl_core.data.formats.images import write_png

SIDE = 288
# Tissue colour, the vessels' contrast, and the sensor's noise.
CAMERAS = {"first": ((200, 110, 70), 0.35, 4), "second": ((95, 90, 110), 0.22, 7)}


def vessels(random: np.random.Generator) -> np.ndarray:
    labels = np.zeros((SIDE, SIDE), np.uint8)
    for _ in range(5):
        headings = random.uniform(0, 2 * np.pi) + random.normal(0, 0.2, 50).cumsum()
        points = random.uniform(0, SIDE, 2) + 5 * np.stack([np.cos(headings), np.sin(headings)], 1).cumsum(0)
        cv2.polylines(labels, [points.astype(np.int32)], False, 1, int(random.integers(1, 4)))
    return labels


def photograph(random: np.random.Generator, labels: np.ndarray, camera: str) -> np.ndarray:
    colour, contrast, noise = CAMERAS[camera]
    blotches = sum(
        cv2.resize(random.normal(0, 0.08, (cells, cells)), labels.shape, interpolation=cv2.INTER_CUBIC)
        for cells in (4, 24)
    )
    light = (1 + blotches) * (1 - contrast * cv2.GaussianBlur(labels.astype(float), (0, 0), 0.8))
    return (
        (light[..., None] * colour + random.normal(0, noise, (SIDE, SIDE, 3))).clip(0, 255).astype(np.uint8)
    )


def write_set(folder: Path, name: str, camera: str, count: int) -> dict[str, str]:
    paths = {kind: f"{name}/{kind}" for kind in ("images", "labels")}
    for index in range(count):
        random = np.random.default_rng([*name.encode(), index])
        labels = vessels(random)
        for kind, pixels in {"images": photograph(random, labels, camera), "labels": labels}.items():
            (folder / paths[kind]).mkdir(parents=True, exist_ok=True)
            write_png(folder / paths[kind] / f"{index:02}.png", pixels)
    return paths


if __name__ == "__main__":
    out = Path(sys.argv[1])
    source = write_set(out, "source", "first", 30)
    for job, target_camera in {"thin": "second", "same": "first"}.items():
        document = {
            "classes": ["tissue", "vessel"],
            "source": source,
            "target": {"images": write_set(out, f"{job}-target", target_camera, 30)["images"]},
            "test": write_set(out, f"{job}-scored", target_camera, 20),
        }
        (out / f"{job}.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
