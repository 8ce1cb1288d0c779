"""What the benchmarks of uploads and predictions share: their own service, images and memory readings."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from dpl_core.background import repeating
from dpl_core.data.scenes import write_scenes

DPL = [sys.executable, "-m", "service.cli.main"]
SIZE = (480, 360)


@contextmanager
def own_service(home: Path, root: Path) -> Iterator[psutil.Process]:
    """Runs a service. Until it ends, this process and its children talk to that one."""
    for name in [name for name in os.environ if name.startswith("DPL_")]:
        del os.environ[name]
    os.environ["DPL_HOME"] = str(home)
    root.mkdir(parents=True, exist_ok=True)
    log = home.with_suffix(".log")
    with (
        log.open("w") as stream,
        subprocess.Popen(
            [*DPL, "serve", "--port=0", f"--data-root={root}"], stdout=stream, stderr=stream
        ) as service,
    ):
        try:
            while "Ready." not in log.read_text():
                if service.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(1)
            yield psutil.Process(service.pid)
        finally:
            service.terminate()


def write_images(folder: Path, count: int) -> Path:
    """Writes a few labelled scenes, and that many different JPEGs into the folder that it returns."""
    write_scenes(folder, train=8, test=0, size=SIZE)
    scenes = [np.asarray(Image.open(path)) for path in sorted(folder.glob("target/images/*"))]
    (many := folder / "many").mkdir()
    for number in range(count):
        shift = divmod(number // len(scenes), SIZE[0])
        Image.fromarray(np.roll(scenes[number % len(scenes)], shift, (0, 1))).save(many / f"{number:06}.jpg")
    return many


@contextmanager
def memory_readings(processes: Callable[[], list[psutil.Process]]) -> Iterator[list[float]]:
    """Yields a list that gets the processes' resident megabytes, twice a second while there are any."""
    readings: list[float] = []

    def read() -> None:
        with suppress(psutil.NoSuchProcess):
            if found := processes():
                readings.append(sum(process.memory_info().rss for process in found) / 1e6)

    with repeating(read, 0.5):
        yield readings


def by_quarter(readings: list[float]) -> str:
    peaks = (f"{max(part):,.0f}" for part in np.array_split(readings, 4) if len(part))
    return f"{', '.join(peaks)} MB at most in each quarter"
