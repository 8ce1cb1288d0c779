"""Child servers, and ending every process that they spawned."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import psutil

from dpl_core.errors import WorkError

LOOPBACK = "127.0.0.1"
OWNER = "DPL_STARTED_FOR"  # In the environment of every descendant, so that even orphans can be found.
START_SECONDS = 300


@dataclass(frozen=True)
class Server:
    name: str
    url: str
    process: subprocess.Popen[bytes]
    log: Path
    probe: str
    token: str | None = field(default=None, repr=False)

    def require_running(self) -> None:
        if self.process.poll() is not None:
            raise WorkError(f"{self.name} has stopped with status {self.process.returncode}; see {self.log}")

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        with httpx.Client(base_url=self.url, headers=headers, trust_env=False) as http:
            while time.monotonic() < deadline:
                self.require_running()
                with suppress(httpx.HTTPError):
                    http.get(self.probe).raise_for_status()
                    return
                time.sleep(0.3)
        raise WorkError(f"{self.name} did not start within {START_SECONDS} s; see {self.log}")


@contextmanager
def running(
    command: Sequence[str], environment: Mapping[str, str], folder: Path
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a server in `folder`, which has its log. It first ends any that a killed service left there."""
    _end_all(folder)
    # In a session of its own, Ctrl-C reaches the service alone, which then stops things in order.
    with log_file(folder).open("wb") as log:
        process = subprocess.Popen(
            command,
            env={
                **{name: value for name, value in environment.items() if not name.startswith("DPL_")},
                OWNER: str(folder),
            },
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        _end_all(folder)
        process.wait()


def log_file(folder: Path) -> Path:
    return folder / "server.log"


def free_port(preferred: int = 0) -> int:
    try:
        with socket.create_server((LOOPBACK, preferred)) as probe:
            return probe.getsockname()[1]
    except (OSError, OverflowError):
        if not preferred:
            raise
        return free_port()


def _end_all(folder: Path) -> None:
    """Kills outright: checkpoints and SQLite are made for that, and Ray would take half a minute to drain."""
    while processes := _started_for(folder):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(0.1)


def _started_for(folder: Path) -> set[psutil.Process]:
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get(OWNER) == str(folder):
                # Ray's workers overwrite their environment with a title, so they are found by descent.
                found |= {process, *process.children(recursive=True)}
    return found
