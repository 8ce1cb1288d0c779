"""A Ray head that listens on loopback alone, asks for a token, and contacts nothing."""

import os
import resource
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dpl_core.disk import is_file
from service.embedded.processes import LOOPBACK, Server, free_port, running
from service.settings import Settings
from service.tokens import stored_token
from workers.telemetry import TELEMETRY_OFF

OPEN_FILES = 8192
OBJECT_STORE_BYTES = 200 * 2**20  # Only the plan passes through it.
# Ray's own bookkeeping takes its time from the cores that train.
FRUGAL = {
    "RAY_enable_metrics_collection": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_raylet_report_resources_period_milliseconds": "500",
    "RAY_raylet_check_gc_period_milliseconds": "1000",
    "RAY_kill_idle_workers_interval_ms": "1000",
    "RAY_local_fs_monitor_interval_ms": "5000",
    "RAY_object_manager_timer_freq_ms": "1000",
    "RAY_DASHBOARD_AGGREGATOR_AGENT_PUBLISHER_MAX_BUFFER_SEND_INTERVAL_SECONDS": "10",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "REPORTER_UPDATE_INTERVAL_MS": "30000",
}


@contextmanager
def ray_head(settings: Settings) -> Iterator[Server]:
    folder = settings.home / "ray"
    token = stored_token(folder / "token")
    # Ray's dashboard probes cloud metadata addresses unless this file is in its home folder.
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    _allow_more_open_files()
    port, dashboard_port = free_port(), free_port()
    with _scratch(folder / "temporary") as scratch:
        options = {
            "node-ip-address": LOOPBACK,
            "dashboard-host": LOOPBACK,
            "port": port,
            "dashboard-port": dashboard_port,
            "dashboard-agent-listen-port": 0,
            "min-worker-port": 0,
            "max-worker-port": 0,
            "object-store-memory": OBJECT_STORE_BYTES,
            "include-log-monitor": "false",  # Workers write the job's log themselves.
            "temp-dir": f"{scratch}/ray",  # Ray opens this folder to all, so it lies in a private one.
            "num-cpus": settings.cpus,
            "num-gpus": settings.gpus,
        }
        flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block", *flags]
        url, environment = f"http://{LOOPBACK}:{dashboard_port}", _environment(folder, port)
        with running(Server("Ray", url, "/api/jobs/", command, environment, folder, token)) as server:
            yield server


def _allow_more_open_files() -> None:
    """Ray inherits this process's limit, which is often 1,024, and `ray start` does not raise it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


@contextmanager
def _scratch(link: Path) -> Iterator[str]:
    """Yields a folder under /tmp, since Ray's socket paths must be short and TMPDIR often is not.

    The link leads to Ray's logs, and lets the next service remove what a killed one left.
    """
    left = link.readlink() if link.is_symlink() else None
    link.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(prefix="dpl-", dir="/tmp", ignore_cleanup_errors=True) as scratch:
        if left and is_file(left / "owner") and (left / "owner").read_bytes() == bytes(link):
            shutil.rmtree(left, ignore_errors=True)  # Not if the home is a copy of one that is in use.
        Path(scratch, "owner").write_bytes(bytes(link))
        link.symlink_to(scratch)
        try:
            yield scratch
        finally:
            link.unlink()


def _environment(folder: Path, port: int) -> dict[str, str]:
    loopback_interface = "lo0" if sys.platform == "darwin" else "lo"
    return {
        # The first two follow HOME, which is replaced below. The user's own values win.
        "XDG_CACHE_HOME": str(Path.home() / ".cache"),
        "PYTHONUSERBASE": str(Path.home() / ".local"),
        **FRUGAL,
        **os.environ,
        **TELEMETRY_OFF,
        "HOME": str(folder),
        "RAY_ADDRESS": f"{LOOPBACK}:{port}",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": stored_token(folder / "token"),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this keeps Ray off the outside address.
        "GLOO_SOCKET_IFNAME": loopback_interface,
        "NCCL_SOCKET_IFNAME": loopback_interface,
    }
