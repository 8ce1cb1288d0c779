"""Runs the services of `docker-compose.yml` as plain processes, each a host in namespaces of its own.

The hosts share a bridge and nothing else: no route leads out of it.
"""

import ctypes
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.helpers import REPOSITORY, wait_for

CLONE_NEWNET = 0x40000000
BRIDGE = "10.77.0.1"
HOSTS = ["api", "mlflow", "ray-head", *(f"worker-{number}" for number in range(1, 6))]
ADDRESSES = {"postgres": BRIDGE} | {name: f"10.77.0.{number}" for number, name in enumerate(HOSTS, start=2)}
SECRETS = {name: f"{name}-of-the-test" for name in ("DPL_TOKEN", "RAY_AUTH_TOKEN", "POSTGRES_PASSWORD")}


def compose_config(variables):
    for command in (["docker", "compose"], ["docker-compose"]):
        if (
            shutil.which(command[0])
            and not subprocess.run([*command, "version"], capture_output=True).returncode
        ):
            arguments = [*command, "--env-file", os.devnull, "config", "--format=json"]
            environment = {"PATH": os.environ["PATH"], "HOME": str(Path.home()), **variables}
            return subprocess.run(arguments, cwd=REPOSITORY, env=environment, capture_output=True, text=True)
    pytest.skip("needs Docker Compose, though no Docker engine")


def image_environment():
    dockerfile = (REPOSITORY / "deploy/Dockerfile").read_text()
    return dict(re.findall(r'^ENV (\w+)="?(.*?)"?$', dockerfile, re.MULTILINE))


@contextmanager
def private_network():
    """Moves this thread, and all that it starts, onto the bridge."""
    libc = ctypes.CDLL(None)
    with Path("/proc/thread-self/ns/net").open("rb") as outer:
        if not shutil.which("ip") or libc.unshare(CLONE_NEWNET):
            pytest.skip("needs `ip`, and the privilege to make namespaces")
        try:
            _ip(
                "link set lo up",
                "link add name hub type bridge",
                f"addr add {BRIDGE}/24 dev hub",
                "link set hub up",
            )
            yield
        finally:
            libc.setns(outer.fileno(), CLONE_NEWNET)


@dataclass
class Stack:
    folder: Path
    data: Path
    hosts: dict = field(default_factory=dict)

    def __post_init__(self):
        self.services = json.loads(compose_config({**SECRETS, "DPL_DATA": str(self.data)}).stdout)["services"]
        lines = [f"{address} {name}\n" for name, address in ({"localhost": "127.0.0.1"} | ADDRESSES).items()]
        (self.folder / "hosts").write_text("".join(lines))
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")  # As the image has in its HOME.

    def start(self, host, service, *flags, lacking=None):
        """`lacking` is the type of mount that this host is denied: `bind` for the data, or `volume`."""
        service, mounts = self.services[service], ["mount -t tmpfs none /var/lib"]
        for volume in service["volumes"]:
            source, target = self.folder / volume["source"], volume["target"]
            source.mkdir(exist_ok=True)
            mount = "mount -t tmpfs none" if volume["type"] == lacking else f"mount --bind {source}"
            mounts += [f"mkdir -p {target}", f"{mount} {target}"]
        network = ["ip link set lo up", f"ip addr add {ADDRESSES[host]}/24 dev eth0", "ip link set eth0 up"]
        script = [
            *("read cable", f"hostname {host}", f"mount --bind {self.folder}/hosts /etc/hosts"),
            *(*network, *mounts, "mkdir -p /tmp/ray", "mount -t tmpfs none /tmp/ray"),
            shlex.join([*service["command"], *flags]),
        ]
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        environment = {
            "PATH": path,
            "HOME": str(self.folder),
            **image_environment(),
            **service.get("environment", {}),
        }
        # Killing `unshare` ends every process of the host at once, as a power cut would.
        namespaces = [
            "unshare",
            "--net",
            "--uts",
            "--mount",
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
        ]
        with (self.folder / f"{host}.log").open("w") as log:
            self.hosts[host] = process = subprocess.Popen(
                [*namespaces, "sh", "-ec", "\n".join([*script, "exit"])],
                env=environment,
                cwd=self.folder,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )
        ours = Path("/proc/thread-self/ns/net").readlink()
        wait_for(lambda: Path(f"/proc/{process.pid}/ns/net").readlink() != ours, interval=0.01)
        _ip(
            f"link add name {host} type veth peer name eth0 netns {process.pid}",
            f"link set {host} master hub up",
        )
        process.stdin.write(b"plugged in\n")
        process.stdin.close()

    def kill(self, host):
        process = self.hosts.pop(host)
        process.kill()
        process.wait()

    def kill_all(self):
        for host in list(self.hosts):
            self.kill(host)


def _ip(*commands):
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)
