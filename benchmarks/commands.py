"""Times every command and route on a small and a large input: `python benchmarks/commands.py`.

The inputs are generated scenes under `smoke`, so the times are those of the product's own work around the
networks. It prints the table of docs/performance.md.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

from dpl_core.data.scenes import CLASSES, write_scenes
from service.client import Client

INPUTS = {"small": (8, (128, 96)), "large": (200, (480, 360))}  # The images of each set, and their size.
DPL = [sys.executable, "-m", "service.cli.main"]
ROUTES = ("", "/events", "/logs", "/artifacts", "/artifacts/report.html", "/pictures")

table: dict[str, list[str]] = {}


def dpl(*words: object, title: str | None = None) -> dict:
    started = time.monotonic()
    done = subprocess.run([*DPL, *map(str, words), "--json"], capture_output=True, check=True)
    table.setdefault(f"`dpl {title or words[0]}`", []).append(f"{time.monotonic() - started:.1f} s")
    return json.loads(done.stdout)


def route(client: Client, title: str, path: str, method: str = "GET") -> None:
    seconds = []
    for _ in range(9):
        started = time.monotonic()
        client.request(method, path)
        seconds.append(time.monotonic() - started)
    table.setdefault(f"`{method} {title}`", []).append(f"{1000 * median(seconds):.0f} ms")


def write_job(folder: Path, count: int, size: tuple[int, int]) -> Path:
    write_scenes(folder, train=count, test=count, size=size)
    blocks = {role: {"images": f"{role}/images", "labels": f"{role}/labels"} for role in ("source", "test")}
    job = {
        "preset": "smoke",
        "classes": CLASSES,
        "target": {"images": "target/images"},
        "seed": count,
        **blocks,
    }
    (folder / "job.json").write_text(json.dumps(job))
    return folder / "job.json"


def measure(folder: Path, job: Path, client: Client) -> None:
    model, images = folder / "run/model", folder / "test/images"
    dpl("check", job)
    dpl("plan", job, "--no-estimate", title="plan --no-estimate")
    dpl("run", job, "--out", folder / "run", "--set", "seed=1")
    dpl("predict", model, images, "--out", folder / "masks")
    dpl("evaluate", model, job)
    dpl("export", model, "--out", folder / "model.onnx", "--int8", title="export --int8")
    job_id = dpl("submit", job, "--upload", "--follow", title="submit --upload --follow")["id"]
    dpl("submit", job, "--upload", "--follow", title="submit STORED_JOB --upload --follow")
    (folder / "prediction.json").write_text(json.dumps({"model": f"job:{job_id}", "images": str(images)}))
    dpl("submit", folder / "prediction.json", "--upload", "--follow", title="submit PREDICTION --follow")
    (folder / "sweep.json").write_text(json.dumps({"job": "job.json", "seeds": [0, 1]}))
    dpl("sweep", folder / "sweep.json", "--dry-run", title="sweep --dry-run")
    dpl("download", job_id, "--out", folder / "fetched")
    for words in (["jobs"], ["status", job_id], ["logs", job_id]):
        dpl(*words)
    timed = partial(route, client)
    for ending in ROUTES:
        timed(f"/v1/jobs/ID{ending}", f"/v1/jobs/{job_id}{ending}")
    for path in ("/v1/jobs", "/", "/metrics", "/readyz"):
        timed(path, path)
    dpl("delete", job_id)
    dpl("gc", "--yes")


def main(scratch: Path) -> None:
    os.environ["DPL_HOME"] = str(scratch / "home")
    jobs = [write_job(scratch / name, *sizes) for name, sizes in INPUTS.items()]
    with subprocess.Popen(
        [*DPL, "serve", "--port=0"], cwd=scratch, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as service:
        try:
            while not (scratch / "home/url").exists():
                assert service.poll() is None
                time.sleep(0.2)
            for job in jobs:
                measure(job.parent, job, Client())
        finally:
            service.terminate()
    for title, times in table.items():
        print(f"| {title} | {' | '.join(times)} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
