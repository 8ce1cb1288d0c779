"""A Ray cluster, through the REST API of its dashboard."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from workers.telemetry import TELEMETRY_OFF

ACTIVE = ("PENDING", "RUNNING")
MAX_NODES = 10_000

Node = dict[str, float]  # `CPU` and `GPU`, as the node declares them.


@dataclass(frozen=True)
class Cluster:
    http: httpx.Client
    embedded: bool  # Whether it is the service's own Ray, on one machine that no node can join.

    def nodes(self) -> list[Node]:
        query = {
            "filter_keys": "state",
            "filter_predicates": "=",
            "filter_values": "ALIVE",
            "limit": str(MAX_NODES),
        }
        response = self.http.get("/api/v0/nodes", params=query).raise_for_status()
        with _decoding():
            totals = [node["resources_total"] for node in response.json()["data"]["result"]["result"]]
        return [{kind: total.get(kind, 0) for kind in ("CPU", "GPU")} for total in totals]

    def submit(self, attempt_id: str, attempt_file: Path) -> None:
        python = sys.executable if self.embedded else "python"
        entrypoint = shlex.join([python, "-m", "workers.driver", str(attempt_file)])
        request = {
            "submission_id": attempt_id,
            "entrypoint": entrypoint,
            "runtime_env": {"env_vars": TELEMETRY_OFF},
        }
        response = self.http.post("/api/jobs/", json=request)
        if "already exists" not in response.text:
            response.raise_for_status()

    def look_up(self, attempt_id: str) -> dict[str, Any] | None:
        """Returns Ray's `status` and `message`, or None for a job that Ray has forgotten in a restart."""
        response = self.http.get(f"/api/jobs/{attempt_id}")
        if response.status_code == httpx.codes.NOT_FOUND:
            return None
        with _decoding():
            return response.raise_for_status().json()

    def stop(self, attempt_id: str) -> None:
        self.http.post(f"/api/jobs/{attempt_id}/stop").raise_for_status()


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError) as error:
        raise httpx.DecodingError(str(error)) from error


def trouble(error: httpx.HTTPError) -> str:
    """Says what is wrong with the cluster, in words that follow "the Ray cluster"."""
    if isinstance(error, httpx.DecodingError):
        return "gives an answer that is not Ray's (check DPL_RAY_URL)"
    if not isinstance(error, httpx.HTTPStatusError):
        return "does not answer"
    status = error.response.status_code
    if status in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
        return f"refuses the service with {status} (set DPL_RAY_TOKEN to the cluster's token)"
    return f"answers {status} (check DPL_RAY_URL, and the log of Ray's dashboard)"


def connect(url: str, token: str | None, *, embedded: bool) -> Cluster:
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return Cluster(httpx.Client(base_url=url, headers=headers, timeout=15, trust_env=not embedded), embedded)
