"""Fixtures for using the API over a real connection, from a folder that the service may not read."""

import shutil
import socket
import threading

import pytest
import uvicorn

from service.api.app import create_app
from service.client import Client, connection
from tests.client.helpers import mark_succeeded
from tests.helpers import scene_job, wait_for
from tests.service.conftest import api, context

__all__ = ["api", "context"]


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path / 'jobs.db'}"


@pytest.fixture
def client(context, monkeypatch):
    """A client of a listening API with no Ray behind it. `dpl` commands reach the same one."""
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = uvicorn.Server(uvicorn.Config(create_app(context), log_config=None, timeout_graceful_shutdown=1))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    wait_for(lambda: server.started, 30, 0.01)
    monkeypatch.setenv("DPL_URL", f"http://127.0.0.1:{listener.getsockname()[1]}")
    monkeypatch.setenv("DPL_TOKEN", context.token)
    monkeypatch.setenv("DPL_HOME", str(context.settings.home))
    monkeypatch.setattr(connection, "POLL_SECONDS", 0.01)
    yield Client()
    server.should_exit = True
    thread.join()


@pytest.fixture
def laptop(scenes, tmp_path):
    return shutil.copytree(scenes, tmp_path / "laptop")


@pytest.fixture
def succeeded(api, context, scenes, finished):
    """The id of a job that has succeeded, with the outputs of a real run."""
    job_id = api.post("/v1/jobs", json=scene_job(scenes)).json()["id"]
    shutil.copytree(finished.folder.path, context.settings.job_folder(job_id).path, dirs_exist_ok=True)
    mark_succeeded(context, job_id)
    return job_id
