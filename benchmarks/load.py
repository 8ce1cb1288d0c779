"""The API under 50 clients, with 100 and with 100,000 stored jobs. It starts neither Ray nor MLflow.

Every job is a copy of one real, finished job, under another name and owner. They share its folder, so lists
are timed as they are once each job has been listed before.
"""

import argparse
import asyncio
import os
import random
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import numpy as np
from sqlalchemy import insert

from dpl_core.background import repeating
from dpl_core.data.scenes import CLASSES, write_scenes
from dpl_core.spec.documents import resolve_job
from dpl_core.store.files import write_json
from service.jobs.database import Database, open_database
from service.jobs.tables import JobRow
from service.people import People
from service.settings import Settings

DPL = (sys.executable, "-m", "service.cli.main")
COUNTS = (100, 100_000)
CLIENTS = 50
STREAMS = 100
FOLLOWED = [f"f{number:011x}" for number in range(10)]  # Unfinished jobs, each with an event a second.
WORDS = ("dusk", "fog", "rain", "night", "snow")
OWNERS = ("lab-a", "lab-b", "lab-c")


def job_id(number: int) -> str:
    return f"{number:012x}"


def finish_one_job(scratch: Path, settings: Settings) -> dict[str, Any]:
    write_scenes(scenes := scratch / "scenes", train=7, test=5, size=(120, 80))
    blocks = {
        role: {"images": f"{scenes}/{role}/images", "labels": f"{scenes}/{role}/labels"}
        for role in ("source", "test")
    }
    job = {"preset": "smoke", "classes": CLASSES, "target": {"images": f"{scenes}/target/images"}, **blocks}
    write_json(file := scratch / "job.json", job)
    command = [*DPL, "run", str(file), f"--out={settings.job_folder('real').path}"]
    subprocess.run(
        command, env=os.environ | {"DPL_HOME": str(settings.home)}, check=True, capture_output=True
    )
    return resolve_job(job).document()


def store_jobs(database: Database, document: dict[str, Any], ids: list[str], state: str) -> None:
    def row(each: str) -> dict[str, Any]:
        number = int(each, 16)
        name = f"{WORDS[number % len(WORDS)]}-{number}"
        named = {"document": document | {"name": name}, "search_name": name}
        at_rest = {"state": state, "version": 3, "mirrored_version": 3, "created_at": 0, "updated_at": 0}
        return {"id": each, "kind": "job", "owner": OWNERS[number % len(OWNERS)], **named, **at_rest}

    with database.begin() as session:
        for start in range(0, len(ids), 5000):
            session.execute(insert(JobRow), [row(each) for each in ids[start : start + 5000]])
        if session.get_bind().dialect.name == "postgresql":  # Its own daemon would do this within a minute.
            session.connection().exec_driver_sql("ANALYZE")


@dataclass(frozen=True)
class Load:
    url: str
    token: str
    seconds: float

    def client(self) -> httpx.AsyncClient:
        login = {"Authorization": f"Bearer {self.token}"}
        return httpx.AsyncClient(base_url=self.url, headers=login, timeout=60, trust_env=False)

    async def measure(self, path: Callable[[], str], streams: int) -> tuple[list[float], int]:
        """Returns each request's seconds, and the number of errors. A client asks again at once."""
        opened = asyncio.Barrier(streams + 1)
        following = [asyncio.create_task(self._follow(number, opened)) for number in range(streams)]
        await asyncio.wait_for(opened.wait(), 60)
        clients = [self.client() for _ in range(CLIENTS)]
        seconds, errors, end = [], 0, time.monotonic() + self.seconds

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
        return seconds, errors + sum(not task.cancel() for task in following)

    async def _follow(self, number: int, opened: asyncio.Barrier) -> None:
        path, accept = f"/v1/jobs/{FOLLOWED[number % len(FOLLOWED)]}/events", {"Accept": "text/event-stream"}
        async with self.client() as http, http.stream("GET", path, headers=accept) as response:
            await opened.wait()
            async for _ in response.raise_for_status().aiter_raw():
                pass


def report(load: Load, count: int) -> None:
    chance = random.Random(0)

    def status() -> str:
        return f"/v1/jobs/{job_id(chance.randrange(count))}"

    def listing(query: Callable[[], str]) -> Callable[[], str]:
        return lambda: f"/v1/jobs?limit=20&{query()}"

    paths = {
        "status": status,
        "the page": lambda: "/",
        "list": lambda: "/v1/jobs?limit=20",
        "list from a cursor": listing(lambda: f"cursor={chance.randrange(30, count)}"),
        "list by a rare state": listing(lambda: "state=failed"),
        "list by owner": listing(lambda: f"owner={chance.choice(OWNERS)}"),
        "list by a common name": listing(lambda: f"name={chance.choice(WORDS)}"),
        "list by a rare name": listing(lambda: f"name=fog-{chance.randrange(count)}"),
        "list by name and owner": listing(lambda: f"name={chance.choice(WORDS)}&owner={OWNERS[0]}"),
        f"status beside {STREAMS} streams": status,
    }
    means = {}
    for name, path in paths.items():
        seconds, errors = asyncio.run(load.measure(path, STREAMS if "streams" in name else 0))
        means[name], (median, p99) = np.mean(seconds), np.percentile(seconds, [50, 99]) * 1000
        print(
            f"{count:,} jobs, {name}: {CLIENTS / means[name]:.0f}/s, median {median:.0f} ms, "
            f"p99 {p99:.0f} ms, {means[name] / means['status']:.2f} x status, {errors} errors",
            flush=True,
        )


def main(scratch: Path, url: str | None, seconds: float) -> None:
    settings = Settings(home=scratch / "home")
    scratch.mkdir(parents=True)
    document = finish_one_job(scratch, settings)
    url = url or f"sqlite:///{settings.home / 'jobs.db'}"
    database, stored = open_database(url), 0
    store_jobs(database, document, FOLLOWED, "paused")

    def log_progress() -> None:
        for each in FOLLOWED:
            settings.job_folder(each).events.report_progress("source", 0.5)

    with socket.socket() as nobody:  # It stands for Ray and MLflow, and refuses every connection.
        nobody.bind(("127.0.0.1", 0))
        unused = [f"--{name}-url=http://127.0.0.1:{nobody.getsockname()[1]}" for name in ("ray", "mlflow")]
        flags = ["--port=0", f"--home={settings.home}", f"--database-url={url}", *unused]
        with subprocess.Popen([*DPL, "serve", *flags]) as service, repeating(log_progress, 1):
            try:
                while not settings.url_file.exists():
                    assert service.poll() is None
                    time.sleep(1)
                load = Load(settings.url_file.read_text(), People(settings.home).create("lab-a"), seconds)
                for count in COUNTS:
                    ids, stored = [job_id(number) for number in range(stored, count)], count
                    store_jobs(database, document, ids, "succeeded")
                    for each in ids:
                        settings.job_folder(each).path.symlink_to("real")
                    report(load, count)
            finally:
                service.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path, help="a folder that does not exist yet")
    parser.add_argument("url", nargs="?", help="an empty PostgreSQL database; the default is SQLite")
    parser.add_argument("--seconds", type=float, default=15, help="for each of the 20 measurements")
    arguments = parser.parse_args()
    main(arguments.scratch.absolute(), arguments.url, arguments.seconds)
