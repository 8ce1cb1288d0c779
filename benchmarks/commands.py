"""Times every command and route on a small and a large input: `python -m benchmarks.commands`.

The inputs are generated scenes under `smoke`, so the times are those of the product's own work around the
networks. It prints the table of docs/performance.md. Name `doctor`, `bench` or `demo` to time those too.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import httpx
import torch

from dpl_core.data.scenes import CLASSES, write_scenes
from dpl_core.spec.documents import with_absolute_paths
from service.client import Client
from tests.papers.released import deeplab_tensors

INPUTS = {"small": (8, (128, 96)), "large": (200, (480, 360))}  # The images of each set, and their size.
DPL = [sys.executable, "-m", "service.cli.main"]
ROUTES = (
    "",
    "/events",
    "/logs",
    "/artifacts",
    "/artifacts/report.html",
    "/checksums/report.html",
    "/pictures",
)
REQUESTS = 9

table: dict[str, dict[str, list[float]]] = {}  # The seconds of each row, by input.


@contextmanager
def timed(title: str, size: str) -> Iterator[None]:
    started = time.monotonic()
    yield
    table.setdefault(title, {}).setdefault(size, []).append(time.monotonic() - started)


def run_dpl(size: str, *words: object, title: str | None = None) -> dict:
    with timed(f"dpl {title or words[0]}", size):
        done = subprocess.run([*DPL, *map(str, words), "--json"], capture_output=True, check=True)
    return json.loads(done.stdout)


def until_paused(client: Client, job_id: str) -> None:
    while client.job(job_id).status()["state"] != "paused":
        time.sleep(0.2)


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


def measure_commands(job: Path) -> str:
    """Returns the id of a finished job."""
    folder, dpl = job.parent, partial(run_dpl, job.parent.name)
    model, images = folder / "run/model", folder / "test/images"
    dpl("check", job)
    dpl("plan", job, "--no-estimate", title="plan --no-estimate")
    dpl("plan", job)
    dpl("run", job, "--out", folder / "run", "--set", "seed=1")
    dpl("predict", model, images, "--out", folder / "masks")
    dpl("evaluate", model, job)
    dpl("export", model, "--out", folder / "model.onnx")
    dpl("export", model, "--out", folder / "model.onnx", "--int8", title="export --int8")
    job_id = dpl("submit", job, "--upload", "--follow", title="submit --upload --follow")["id"]
    dpl("submit", job, "--upload", "--follow", title="submit STORED_JOB --upload --follow")
    (folder / "prediction.json").write_text(json.dumps({"model": f"job:{job_id}", "images": str(images)}))
    dpl("submit", folder / "prediction.json", "--upload", "--follow", title="submit PREDICTION --follow")
    (folder / "sweep.json").write_text(json.dumps({"job": "job.json", "seeds": [2, 3]}))
    dpl("sweep", folder / "sweep.json", "--dry-run", title="sweep --dry-run")
    dpl("sweep", folder / "sweep.json", "--upload", "--follow", title="sweep --upload --follow")
    dpl("submit", job, "--dry-run", title="submit --dry-run")
    dpl("download", job_id, "--out", folder / "fetched")
    for words in (["jobs"], ["status", job_id], ["logs", job_id]):
        dpl(*words)
    steered = dpl("submit", job, "--set", "seed=4")["id"]
    for command in ("pause", "resume", "cancel", "delete"):
        dpl(command, steered)
        if command == "pause":
            until_paused(Client(), steered)
    for words in (["create", "someone"], ["list"], ["revoke", "someone"]):
        dpl("token", *words, title=f"token {words[0]}")
    dpl("gc", "--yes")
    return job_id


def measure_routes(job: Path, job_id: str, client: Client) -> None:
    def send(method: str, route: str, name: str = job_id, **options: object) -> httpx.Response:
        with timed(f"{method} {route}", job.parent.name):
            return client.request(method, route.replace("ID", name), **options)

    document = with_absolute_paths(json.loads(job.read_text()), job.parent)
    images = sorted((job.parent / "test/images").iterdir())
    digests = {file: hashlib.sha256(file.read_bytes()).hexdigest() for file in images}
    files = {file.name: {"sha256": digest, "size": file.stat().st_size} for file, digest in digests.items()}
    documents = {
        "/v1/jobs": document | {"seed": 5},
        "/v1/sweeps": {"job": document, "seeds": [6, 7]},
        "/v1/plans": document,
        "/v1/predictions": {"model": f"job:{job_id}", "images": str(images[0].parent)},
    }
    for _ in range(REQUESTS):
        for route in (*(f"/v1/jobs/ID{ending}" for ending in ROUTES), "/v1/jobs", "/", "/metrics", "/readyz"):
            send("GET", route)
        send("POST", "/v1/uploads", json={"files": files})
        send("PUT", "/v1/uploads/ID", digests[images[0]], content=images[0].read_bytes())
        send("POST", "/v1/tokens/ID", "someone")
        send("GET", "/v1/tokens")
        send("DELETE", "/v1/tokens/ID", "someone")
    for _ in range(REQUESTS):  # These come last, since each may start a driver.
        for route, body in documents.items():
            new = send("POST", route, json=body).json()["id"]
            if route != "/v1/jobs":
                client.job(new).delete()
                continue
            send("POST", "/v1/jobs/ID/pause", new)
            until_paused(client, new)
            send("POST", "/v1/jobs/ID/resume", new)
            send("POST", "/v1/jobs/ID/cancel", new)
            send("DELETE", "/v1/jobs/ID", new)


def measure_the_rest(scratch: Path) -> None:
    """Times the commands that take no data."""
    torch.save(deeplab_tensors(), scratch / "theirs.pth")
    run_dpl("small", "import", scratch / "theirs.pth", "--out", scratch / "imported", "--branches", 4)
    for command in sys.argv[1:]:
        run_dpl("small", command)


def main(scratch: Path) -> None:
    os.environ["DPL_HOME"] = str(scratch / "home")
    jobs = [write_job(scratch / name, *sizes) for name, sizes in INPUTS.items()]
    measure_the_rest(scratch)
    with subprocess.Popen(
        [*DPL, "serve", "--port=0"], cwd=scratch, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as service:
        try:
            with timed("dpl serve", "small"):
                while not (scratch / "home/url").exists():
                    assert service.poll() is None
                    time.sleep(0.2)
            for job, job_id in zip(jobs, list(map(measure_commands, jobs)), strict=True):
                measure_routes(job, job_id, Client())
        finally:
            service.terminate()
            for title, sizes in table.items():
                print(f"| `{title}` |", *(f"{shown(sizes.get(size))} |" for size in INPUTS))


def shown(seconds: list[float] | None) -> str:
    if not seconds:
        return ""
    return f"{median(seconds):.1f} s" if median(seconds) > 0.15 else f"{1000 * median(seconds):.0f} ms"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
