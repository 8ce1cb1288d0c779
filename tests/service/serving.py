"""A real `dpl serve`, in its own process."""

import os
import re
import signal
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from tests.helpers import DPL, wait_for

ENDED = ("succeeded", "failed", "cancelled")


@dataclass(frozen=True)
class Served:
    process: subprocess.Popen
    home: Path
    addresses: dict
    http: httpx.Client

    def submit(self, document):
        response = self.http.post("/v1/sweeps" if "job" in document else "/v1/jobs", json=document)
        assert response.status_code == 201, response.text
        return response.json()["id"]

    def job(self, job_id):
        return self.http.get(route(job_id)).json()

    def until(self, job_id, condition, seconds=300):
        def look():
            job = self.job(job_id)
            assert condition(job) or job["state"] not in ENDED or not job["mlflow"]["up_to_date"], job[
                "error"
            ]
            return condition(job) and job

        return wait_for(look, seconds, interval=0.5)

    def ended(self, job_id, seconds=300):
        return self.until(job_id, lambda job: job["state"] in ENDED and job["mlflow"]["up_to_date"], seconds)

    def events(self, job_id, kind=None):
        events, cursor = [], "0-0"
        while (page := self.http.get(f"{route(job_id)}/events", params={"cursor": cursor}).json())["items"]:
            events, cursor = events + page["items"], page["next_cursor"]
        return [event for event in events if kind in (None, event["type"])]

    def holdings(self):
        """Ray's living actors and placement groups."""
        headers = {"Authorization": f"Bearer {(self.home / 'ray/token').read_text()}"}
        found = []
        for kind in ("actors", "placement_groups"):
            url = f"{self.addresses['Ray']}/api/v0/{kind}?limit=10000"
            found += httpx.get(url, headers=headers, trust_env=False, timeout=60).json()["data"]["result"][
                "result"
            ]
        return [each for each in found if each["state"] not in ("DEAD", "REMOVED")]

    def family(self):
        return [parent := psutil.Process(self.process.pid), *parent.children(recursive=True)]

    def workers(self):
        found = []
        for process in self.family():
            with suppress(psutil.Error):
                found += [process] * ("RayTrainWorker" in " ".join(process.cmdline()))
        return found


def route(job_id):
    return f"/v1/{'sweeps' if job_id.startswith('s') else 'jobs'}/{job_id}"


def living(processes):
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            alive += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return alive


@contextmanager
def serve(home, root, *flags):
    output = home.with_suffix(".log")
    with output.open("w") as stream:
        command = [DPL, "serve", "--port=0", f"--home={home}", f"--data-root={root}", "--cpus=2", *flags]
        process = subprocess.Popen(command, stdout=stream, stderr=stream, start_new_session=True)
    try:
        wait_for(lambda: "Ready." in output.read_text() or process.poll() is not None)
        assert process.poll() is None, output.read_text()
        addresses = dict(re.findall(r"^(\w+) +(http\S+)", output.read_text(), re.MULTILINE))
        headers = {"Authorization": f"Bearer {(home / 'token').read_text()}"}
        with httpx.Client(base_url=addresses["API"], headers=headers, timeout=60, trust_env=False) as http:
            yield Served(process, home, addresses, http)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGINT)  # As a terminal's Ctrl-C does.
            process.wait(60)
