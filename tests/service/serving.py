"""A real `dpl serve`, in its own process."""

import os
import re
import signal
import subprocess
import time
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
import pytest

from dpl_core.store.folders import JobFolder
from service.embedded.processes import free_port
from service.kinds import kind_of
from tests.helpers import DPL, wait_for, weight_digests

ENDED = ("succeeded", "failed", "cancelled")


# Parts of the command lines of the processes that tests kill.
WORKER, DRIVER, TRAIN_CONTROLLER = "ray::RayTrainWorker", "-m workers.driver", "ray::TrainController"
RAY_HEAD, RAYLET, GCS = "ray.scripts.scripts start", "raylet/raylet", "gcs/gcs_server"
MLFLOW = "mlflow_app:create_app"


@dataclass(frozen=True)
class Api:
    http: httpx.Client
    home: Path

    def submit(self, document):
        response = self.http.post("/v1/sweeps" if "job" in document else "/v1/jobs", json=document)
        assert response.status_code == 201, response.text
        return response.json()["id"]

    def job(self, job_id):
        return self.http.get(route(job_id)).json()

    def until(self, job_id, condition, seconds=600):
        def look():
            job = self.job(job_id)
            assert condition(job) or job["state"] not in ENDED or not job["mlflow"]["up_to_date"], job[
                "error"
            ]
            return condition(job) and job

        return wait_for(look, seconds, interval=0.5)

    def ended(self, job_id, seconds=600):
        return self.until(job_id, lambda job: job["state"] in ENDED and job["mlflow"]["up_to_date"], seconds)

    def events(self, job_id, kind=None):
        events, cursor = [], "0-0"
        while (page := self.http.get(f"{route(job_id)}/events", params={"cursor": cursor}).json())["items"]:
            events, cursor = events + page["items"], page["next_cursor"]
        return [event for event in events if kind in (None, event["type"])]

    def act(self, job_id, action):
        response = self.http.post(f"{route(job_id)}/{action}")
        assert response.status_code == 200, response.text
        return response.json()

    def folder(self, job_id):
        return JobFolder(self.home / "jobs" / job_id)

    def weights(self, job_id, seconds=600):
        job = self.ended(job_id, seconds)
        assert job["state"] == "succeeded", job["error"]
        return weight_digests(self.folder(job_id).model)

    def next_event(self, job_id, kind, count=1, seconds=240):
        """Waits for new events. It reads the file, which is quick and needs no API."""
        log = self.folder(job_id).events
        offset = log.size()

        def look():
            return [event for _, event in log.read(offset) if event["type"] == kind][count - 1 :]

        return wait_for(look, seconds, interval=0.05)[0]

    def training(self, job_id, seconds=240):
        """Waits until a new worker has trained past a checkpoint of `long_job`."""
        began = time.monotonic()
        self.next_event(job_id, "worker_started", seconds=seconds)
        self.next_event(job_id, "losses", count=2, seconds=seconds - (time.monotonic() - began))

    def reasons(self, job_id):
        return "\n".join(event["reason"] for event in self.events(job_id, "state"))


@dataclass(frozen=True)
class Served(Api):
    process: subprocess.Popen
    addresses: dict
    mlflow_link: str

    def ray_leftovers(self):
        """Ray's living actors and placement groups, but for those that it keeps for the cluster's life."""
        headers = {"Authorization": f"Bearer {(self.home / 'ray/token').read_text()}"}
        found = []
        for kind in ("actors", "placement_groups"):
            url = f"{self.addresses['Ray']}/api/v0/{kind}?limit=10000"
            found += httpx.get(url, headers=headers, trust_env=False, timeout=60).json()["data"]["result"][
                "result"
            ]
        lasting = ("TrainStateActor", "_AutoscalingCoordinatorActor")
        alive = [each for each in found if each["state"] not in ("DEAD", "REMOVED")]
        return [each for each in alive if each.get("class_name") not in lasting]

    def wait_until_idle(self):
        wait_for(
            lambda: not self.ray_leftovers() and not self.named(WORKER) and not self.named(DRIVER), 30, 0.5
        )

    def family(self):
        return [parent := psutil.Process(self.process.pid), *parent.children(recursive=True)]

    def named(self, part):
        found = []
        for process in self.family():
            with suppress(psutil.Error):
                found += [process] * (part in " ".join(process.cmdline()))
        return found


def route(job_id):
    return f"{kind_of(job_id).route}/{job_id}"


def living(processes):
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            alive += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return alive


def send(processes, number=signal.SIGKILL):
    assert processes
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


@contextmanager
def serve(home, root, *flags, **settings):
    """`settings` become `DPL_*` variables. Meanwhile MLflow's clients in this process send its token."""
    output = home.with_name(f"{home.name}-{uuid.uuid4().hex[:6]}.log")
    environment = os.environ | {
        f"DPL_{name.upper()}": str(value) for name, value in settings.items() if value
    }
    with output.open("w") as stream:
        command = [DPL, "serve", "--port=0", f"--home={home}", f"--data-root={root}", "--cpus=2", *flags]
        command += [f"--mlflow-port={free_port()}"]  # Tests that start at once must not both choose 5050.
        process = subprocess.Popen(
            command, stdout=stream, stderr=stream, env=environment, start_new_session=True
        )
    try:
        wait_for(lambda: "Ready." in output.read_text() or process.poll() is not None)
        assert process.poll() is None, output.read_text()
        addresses = dict(re.findall(r"^(\w+) +(http\S+)", output.read_text(), re.MULTILINE))
        link, token = addresses["MLflow"], (home / "token").read_text()
        addresses["MLflow"] = link.partition("/?")[0]
        headers = {"Authorization": f"Bearer {token}"}
        with (
            httpx.Client(base_url=addresses["API"], headers=headers, timeout=60, trust_env=False) as http,
            pytest.MonkeyPatch.context() as patch,
        ):
            patch.setenv("MLFLOW_TRACKING_TOKEN", token)
            yield Served(http, home, process, addresses, link)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGINT)  # As a terminal's Ctrl-C does.
            process.wait(60)
