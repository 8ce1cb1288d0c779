"""Child servers, and ending every process that they spawned."""

import logging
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

from dpl_core.disk import exists
from dpl_core.errors import WorkError
from dpl_core.store.downloads import cache_variables

logger = logging.getLogger(__name__)

PRIVATE = ("DPL_", "PGPASSWORD", "MLFLOW_TRACKING_")  # The service's own settings and secrets.
LOOPBACK = "127.0.0.1"
OWNER = "DPL_STARTED_FOR"  # In the environment of every descendant, so that even orphans can be found.
START_SECONDS = 300


@dataclass
class Server:
    """A child server, which runs in `folder` and writes its log there."""

    name: str
    url: str
    probe: str
    command: Sequence[str]
    environment: Mapping[str, str] = field(repr=False)
    folder: Path
    token: str | None = field(default=None, repr=False)
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)  # Private variables that it needs.
    process: subprocess.Popen[bytes] = field(init=False)

    @property
    def log(self) -> Path:
        return self.folder / "server.log"

    def start(self) -> None:
        """Starts the server, after ending any processes that an earlier start or a killed service left."""
        _end_all(self.folder)
        if exists(self.log):
            self.log.replace(self.folder / "previous.log")
        inherited = {name: value for name, value in self.environment.items() if not name.startswith(PRIVATE)}
        # In a session of its own, Ctrl-C reaches the service alone, which then stops things in order.
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                self.command,
                env={**inherited, **cache_variables(), **self.secrets, OWNER: str(self.folder)},
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def revive(self) -> None:
        if (status := self.process.poll()) is not None:
            logger.warning(
                "%s stopped with status %d, and is starting again; see %s", self.name, status, self.folder
            )
            self.start()

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        with httpx.Client(base_url=self.url, headers=headers, trust_env=False) as http:
            while time.monotonic() < deadline:
                if (status := self.process.poll()) is not None:
                    raise WorkError(f"{self.name} has stopped with status {status}; see {self.log}")
                with suppress(httpx.HTTPError):
                    http.get(self.probe).raise_for_status()
                    return
                time.sleep(0.3)
        raise WorkError(f"{self.name} did not start within {START_SECONDS} s; see {self.log}")


@contextmanager
def running(server: Server) -> Iterator[Server]:
    server.start()
    try:
        yield server
    finally:
        _end_all(server.folder)
        server.process.wait()


def free_port(preferred: int = 0) -> int:
    try:
        with socket.create_server((LOOPBACK, preferred)) as probe:
            return probe.getsockname()[1]
    except (OSError, OverflowError):
        if not preferred:
            raise
        return free_port()


def _end_all(folder: Path) -> None:
    """Kills a server's processes. Checkpoints and SQLite survive that, and Ray takes 30 s to stop gently."""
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
