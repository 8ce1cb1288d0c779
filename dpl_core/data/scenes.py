"""Generates scenes for the demo and the tests, in two domains: clean daylight and a noisy camera at dusk."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from dpl_core.data.formats.images import write_png

CLASSES = ("sky", "grass", "road", "building", "tree", "car")
SKY, GRASS, ROAD, BUILDING, TREE, CAR = range(len(CLASSES))

DAYLIGHT = np.array(
    [(135, 190, 245), (120, 185, 80), (125, 125, 130), (205, 165, 120), (35, 115, 55), (215, 50, 50)]
)
DUSK_GAIN = np.array([0.42, 0.33, 0.50])
DUSK_HAZE = np.array([38, 14, 44])


def write_scenes(folder: Path, *, train: int, test: int, size: tuple[int, int], seed: int = 0) -> None:
    """`source/` and `test/` get `images/` and `labels/`; `target/` gets images alone."""
    for stream, (role, count) in enumerate({"source": train, "target": train, "test": test}.items()):
        for index in range(count):
            random = np.random.default_rng([seed, stream, index])
            labels = _layout(random, size)
            files = {"images": _paint(random, labels, dusk=role != "source")}
            if role != "target":
                files["labels"] = labels
            for kind, pixels in files.items():
                (folder / role / kind).mkdir(parents=True, exist_ok=True)
                write_png(folder / role / kind / f"{index:04}.png", pixels)


def _layout(random: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    canvas = Image.new("L", size, SKY)
    draw = ImageDraw.Draw(canvas)
    uniform = random.uniform

    def box(x: float, bottom: float, width: float, height: float) -> list[float]:
        return [
            (x - width / 2) * size[0],
            (bottom - height) * size[1],
            (x + width / 2) * size[0],
            bottom * size[1],
        ]

    horizon, far, near = uniform(0.35, 0.55), uniform(0.3, 0.7), uniform(0.2, 0.8)
    draw.rectangle(box(0.5, 1, 1, 1 - horizon), GRASS)
    corners = [(far - 0.06, horizon), (far + 0.06, horizon), (near + 0.35, 1), (near - 0.35, 1)]
    draw.polygon([(x * size[0], y * size[1]) for x, y in corners], ROAD)
    for label, shape, width, height, count in (
        (BUILDING, draw.rectangle, (0.12, 0.25), (0.15, 0.35), 3),
        (TREE, draw.ellipse, (0.1, 0.2), (0.15, 0.3), 3),
    ):
        for _ in range(count):
            shape(box(uniform(), horizon + uniform(0, 0.2), uniform(*width), uniform(*height)), label)
    for _ in range(2):
        draw.rectangle(box(uniform(), uniform(0.65, 1), uniform(0.12, 0.22), uniform(0.1, 0.16)), CAR)
    return np.asarray(canvas)


def _paint(random: np.random.Generator, labels: np.ndarray, *, dusk: bool) -> np.ndarray:
    colours = (DAYLIGHT + random.normal(0, 8, DAYLIGHT.shape)).clip(0, 255).astype(np.uint8)
    pixels = np.asarray(Image.fromarray(colours[labels]).filter(ImageFilter.GaussianBlur(0.6)), float)
    if dusk:
        pixels = pixels * DUSK_GAIN * random.uniform(0.9, 1.1) + DUSK_HAZE
    return (pixels + random.normal(0, 4 if dusk else 2, pixels.shape)).clip(0, 255).astype(np.uint8)
