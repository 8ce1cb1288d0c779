"""`python benchmarks/uploads.py [COUNT]`: uploads 10,000 images, with a kill half way, and then again."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml
from service_memory import DPL, by_quarter, memory_readings, own_service, write_images

from dpl_core.data.scenes import CLASSES
from service.client import Client


def timed_upload(job: Path) -> str:
    client, methods = Client(), []
    client.http.event_hooks["request"].append(lambda request: methods.append(request.method))
    began = time.monotonic()
    handle = client.submit(job, upload=True)
    seconds = time.monotonic() - began
    handle.cancel()
    return f"sent {methods.count('PUT'):,} files in {seconds:.1f} s"


def main(scratch: Path, count: int) -> None:
    many, job = write_images(scratch / "laptop", count), scratch / "laptop/job.yaml"
    source = {"images": "source/images", "labels": "source/labels"}
    document = {
        "preset": "smoke",
        "classes": list(CLASSES),
        "source": source,
        "target": {"images": many.name},
    }
    job.write_text(yaml.safe_dump(document))
    files = [*many.iterdir(), *job.parent.glob("source/*/*")]
    print(f"{len(files):,} files, {sum(file.stat().st_size for file in files) / 1e6:,.0f} MB")

    def stored() -> int:
        return sum(1 for _ in scratch.glob("home/uploads/blobs/*/[!.]*"))

    with own_service(scratch / "home", scratch / "root") as service:
        print(f"The API's process before: {service.memory_info().rss / 1e6:,.0f} MB")
        with memory_readings(lambda: [service]) as readings:
            with subprocess.Popen([*DPL, "submit", job, "--upload"], stderr=subprocess.DEVNULL) as first:
                while first.poll() is None and stored() < count / 2:
                    time.sleep(0.5)
                first.kill()
            time.sleep(1)
            print(f"Killed with {stored():,} files on the service")
            print(f"The next upload {timed_upload(job)}")
            print(f"The one after it {timed_upload(job)}")
        print(f"The API's process meanwhile: {by_quarter(readings)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), int(sys.argv[1]) if sys.argv[1:] else 10_000)
