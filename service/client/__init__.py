"""The Python client of the service, which the `dpl` command uses too. It imports no torch, Ray or NumPy."""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

import httpx

from dpl_core.errors import InputError, WorkError
from dpl_core.spec.documents import Document, parse_document, parse_overrides, read_document
from service.client.connection import POLL_SECONDS, Connection, Progress, UnreachableError
from service.client.download import download_files
from service.kinds import KINDS, Kind, kind_for, kind_of

__all__ = ["Client", "Handle", "InputError", "UnreachableError", "WorkError"]

ENDED = ("succeeded", "failed", "cancelled")
MAX_PAGE = 200

Source = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Handle:
    """One job, sweep, plan or prediction on a service. Its methods give it as the API does."""

    connection: Connection
    id: str

    def __post_init__(self) -> None:
        if not (self.id.isascii() and self.id.isalnum()):
            raise InputError(f"'{self.id}' is not a job's id; `dpl jobs` lists them")

    @property
    def route(self) -> str:
        return f"{kind_of(self.id).route}/{self.id}"

    def request(self, method: str, action: str = "", **options: Any) -> httpx.Response:
        """Sends a request to one of the job's own routes, such as `/events`."""
        return self.connection.request(method, self.route + action, **options)

    def status(self) -> Document:
        return self.request("GET").json()

    def follow(self) -> Iterator[Document]:
        """Yields the job every second, and last when it has ended. It outlasts a restart of the service."""
        while (job := self.connection.patiently(self.status))["state"] not in ENDED:
            yield job
            time.sleep(POLL_SECONDS)
        yield job

    def wait(self, timeout: float | None = None) -> Document:
        """Returns the job once it has succeeded, failed or been cancelled. `timeout` is in seconds."""
        began = time.monotonic()
        for job in self.follow():
            if timeout is not None and job["state"] not in ENDED and time.monotonic() - began >= timeout:
                raise TimeoutError(f"{job['kind']} {self.id} is still {job['state']} after {timeout:g} s")
        return job

    def download(self, folder: str | os.PathLike[str], *, progress: Progress | None = None) -> list[Path]:
        """Brings the outputs of a job that has succeeded into a folder, and returns their paths there."""
        if (job := self.status())["state"] != "succeeded":
            raise InputError(
                f"{job['kind']} {self.id} is {job['state']}, and only one that has succeeded has all its "
                f"outputs; see `dpl status {self.id}`"
            )
        out = Path(folder).expanduser()
        return [out / name for name in download_files(self.connection, self.route, out, progress)]

    def pause(self) -> Document:
        return self.request("POST", "/pause").json()

    def resume(self) -> Document:
        return self.request("POST", "/resume").json()

    def cancel(self) -> Document:
        return self.request("POST", "/cancel").json()

    def delete(self) -> None:
        self.request("DELETE")


class Client(Connection):
    """Talks to one service. Bad input raises `InputError`, and any other refusal `WorkError`."""

    def submit(
        self,
        source: Source,
        upload: bool = False,
        *,
        overrides: Sequence[str] = (),
        kind: str | None = None,
        progress: Progress | None = None,
    ) -> Handle:
        """Queues a job, sweep or prediction, given as a file or a dict. `upload` sends its local files first.

        Paths start at the file's folder or, in a dict, at the current one. `overrides` are as for `--set`.
        The keys tell the `kind`, except that a job's dry run needs `kind="plan"`.
        """
        chosen, document = _read(source, overrides, kind)
        absent: list[str] = []
        if upload:
            from service.client.upload import absent_paths, upload_files  # Finding labels needs NumPy.

            absent = absent_paths(chosen, document)
            document = upload_files(self, chosen, document, progress)
        try:
            return self.job(self.request("POST", chosen.route, json=document).json()["id"])
        except InputError as error:
            notes = [f"{path} is not on this machine, so it was not uploaded" for path in absent]
            raise InputError(*error.problems, *notes) from None

    def job(self, job_id: str) -> Handle:
        """Returns the handle of something that was submitted earlier."""
        return Handle(self, job_id)

    def list(
        self, limit: int = 50, *, name: str | None = None, owner: str | None = None, state: str | None = None
    ) -> list[Document]:
        """Returns the newest jobs, sweeps and predictions. `name` matches a part of theirs."""
        filters = {
            key: value for key, value in {"name": name, "owner": owner, "state": state}.items() if value
        }
        routes = (kind.route for kind in KINDS.values() if kind.is_listed)
        jobs = (job for route in routes for job in islice(self._listed(route, limit, filters), limit))
        return sorted(jobs, key=lambda job: datetime.fromisoformat(job["created_at"]), reverse=True)[:limit]

    def _listed(self, route: str, limit: int, filters: Document) -> Iterator[Document]:
        query = {"limit": min(limit, MAX_PAGE), **filters}
        while query.get("cursor", True):
            page = self.request("GET", route, params=query).json()
            yield from page["items"]
            query["cursor"] = page["next_cursor"]


def _read(source: Source, overrides: Sequence[str], kind: str | None) -> tuple[Kind, Document]:
    """Returns a submission's kind and its valid document, in which every path is absolute."""
    if isinstance(source, Mapping):
        text = json.dumps(dict(source), default=os.fspath)
        document, folder = parse_document(text.encode(), is_json=True), Path.cwd()
    else:
        file = Path(source).expanduser()
        document, folder = {"name": file.stem[:200], **read_document(file)}, file.absolute().parent
    found = kind_for(document)
    if kind not in (None, *KINDS):
        raise InputError(f"kind: there is no '{kind}'; use one of {', '.join(KINDS)}")
    if kind == "plan" and found.name != "job":
        raise InputError(f"only a job has a dry run on the service, and this is a {found.name}")
    chosen = KINDS[kind] if kind else found
    return chosen, chosen.read(document, folder, parse_overrides(overrides))
