"""The API under 50 clients, with 100 and with 100,000 stored jobs: `python benchmarks/load.py SCRATCH [URL]`.

URL names an empty PostgreSQL database; the default is SQLite. Every job is a copy of one real, finished job.
"""

import asyncio
import random
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import httpx
import numpy as np
from sqlalchemy import insert, select

from dpl_core.data.scenes import CLASSES, write_scenes
from service.cli.client import Client
from service.jobs.database import Database, open_database
from service.jobs.tables import JobRow
from service.settings import Settings

COUNTS = (100, 100_000)
CLIENTS = 50
SECONDS = 15


def job_id(number: int) -> str:
    return f"{number:012x}"


def finish_one_job(client: Client, scenes: Path) -> None:
    write_scenes(scenes, train=7, test=5, size=(120, 80))
    blocks = {
        role: {"images": f"{scenes}/{role}/images", "labels": f"{scenes}/{role}/labels"}
        for role in ("source", "test")
    }
    job = {"preset": "smoke", "classes": CLASSES, "target": {"images": f"{scenes}/target/images"}, **blocks}
    first = client.request("POST", "/v1/jobs", json=job).json()["id"]
    assert client.follow(first)["state"] == "succeeded"
    while not client.on_job("GET", first).json()["mlflow"]["up_to_date"]:
        time.sleep(1)


def copy_it(database: Database, jobs: Path, numbers: range) -> None:
    with database.begin() as session:
        first = dict(session.execute(select(JobRow.__table__).where(JobRow.number == 1)).mappings().one())
        del first["number"]
        for start in range(0, len(numbers), 5000):
            session.execute(
                insert(JobRow), [first | {"id": job_id(each)} for each in numbers[start : start + 5000]]
            )
    for number in numbers:
        (jobs / job_id(number)).symlink_to(first["id"])


async def measure(client: Client, path: Callable[[], str]) -> tuple[list[float], int]:
    """Each request's seconds, and the number of errors. A client asks again as soon as it has its answer."""
    options = {"base_url": client.http.base_url, "headers": client.http.headers, "timeout": 60}
    clients = [httpx.AsyncClient(**options, trust_env=False) for _ in range(CLIENTS)]
    seconds, errors, end = [], 0, time.monotonic() + SECONDS

    async def ask(http: httpx.AsyncClient) -> None:
        nonlocal errors
        async with http:
            while (start := time.monotonic()) < end:
                try:
                    (await http.get(path())).raise_for_status()
                except httpx.HTTPError:
                    errors += 1
                seconds.append(time.monotonic() - start)

    await asyncio.gather(*map(ask, clients))
    return seconds, errors


def report(client: Client, count: int) -> None:
    chance = random.Random(0)
    paths = {
        "status": lambda: f"/v1/jobs/{job_id(chance.randrange(1, count))}",
        "list": lambda: "/v1/jobs?limit=20",
        "list from a cursor": lambda: f"/v1/jobs?limit=20&cursor={chance.randrange(30, count)}",
        "list by a rare state": lambda: "/v1/jobs?state=failed",
    }
    for name, path in paths.items():
        seconds, errors = asyncio.run(measure(client, path))
        rate, (median, p99) = CLIENTS / np.mean(seconds), np.percentile(seconds, [50, 99]) * 1000
        print(
            f"{count:,} jobs, {name}: {rate:.0f}/s, median {median:.0f} ms, p99 {p99:.0f} ms, {errors} errors"
        )


def main(scratch: Path, url: str | None) -> None:
    settings, scenes = Settings(home=scratch / "home", url=None, token=None), scratch / "scenes"
    scenes.mkdir(parents=True)
    url = url or f"sqlite:///{settings.home / 'jobs.db'}"
    flags = ["--port=0", f"--home={settings.home}", f"--data-root={scenes}", f"--database-url={url}"]
    with subprocess.Popen([sys.executable, "-m", "service.cli.main", "serve", *flags]) as service:
        try:
            while not settings.url_file.exists():
                assert service.poll() is None
                time.sleep(1)
            client, stored = Client.from_settings(settings), 1
            finish_one_job(client, scenes)
            for count in COUNTS:
                copy_it(open_database(url), settings.home / "jobs", range(stored, count))
                stored = count
                report(client, count)
        finally:
            service.terminate()


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2] if sys.argv[2:] else None)
