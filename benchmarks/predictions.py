"""`python benchmarks/predictions.py MODEL [COUNT]`: a prediction job over 5,000 images, killed half way.

It reports the memory of the driver and the worker, and compares the masks with those of `dpl predict`.
"""

import filecmp
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from service_memory import DPL, by_quarter, memory_readings, own_service, write_images

from service.client import Client


def main(scratch: Path, model: Path, count: int) -> None:
    many, model = write_images(scratch / "root", count), shutil.copytree(model, scratch / "root/model")
    with own_service(scratch / "home", scratch / "root") as service:
        began = time.monotonic()
        handle = Client().submit({"model": model, "images": many})
        by_attempt: dict[int, list[float]] = {}
        processes: list[psutil.Process] = []
        with memory_readings(lambda: processes) as readings:
            for job in handle.follow():
                step, attempt = (job["progress"] or {}).get("step", 0), job["attempts"]
                is_predicting = (
                    job["state"] == "running" and (job["progress"] or {}).get("stage") == "predicting"
                )
                if is_predicting and attempt not in by_attempt:
                    by_attempt[attempt], processes[:] = [], working(service)
                by_attempt.get(attempt, []).extend(readings)
                readings.clear()
                if is_predicting and attempt == 1 and step >= count / 2 and processes:
                    print(f"Killing the worker and the driver after {step:,} images")
                    for process in processes:
                        process.kill()
                    processes.clear()
        print(f"The job {job['state']} in {time.monotonic() - began:.0f} s, after {job['attempts']} attempts")
        for attempt, memory in by_attempt.items():
            print(f"The driver and the worker in attempt {attempt}: {by_quarter(memory)}")
        began = time.monotonic()
        handle.download(scratch / "job")
        print(f"The download took {time.monotonic() - began:.0f} s")

    began = time.monotonic()
    subprocess.run([*DPL, "predict", model, many, "--out", scratch / "here"], check=True, capture_output=True)
    print(f"dpl predict took {time.monotonic() - began:.0f} s")
    names = [path.name for path in (scratch / "here").iterdir()]
    same, *_ = filecmp.cmpfiles(scratch / "here", scratch / "job/masks", names, shallow=False)
    print(f"{len(same):,} of its {len(names):,} masks equal the job's")


def working(service: psutil.Process) -> list[psutil.Process]:
    """Returns the service's Ray actors that predict, and their driver."""
    found = []
    for process in service.children(recursive=True):
        with suppress(psutil.Error):
            words = process.cmdline()
            found += [process] * ("workers.driver" in words or "ray::Predictor" in " ".join(words))
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 5000)
