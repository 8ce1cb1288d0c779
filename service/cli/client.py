"""The REST client."""

import time
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote

import httpx

from dpl_core.errors import InputError, WorkError
from service.cli.terminal import Document, job_progress, say, show_workload
from service.kinds import kind_of
from service.settings import Settings

ENDED = ("succeeded", "failed", "cancelled")
POLL_SECONDS = 1.0
PATIENCE_SECONDS = 120  # How long `follow` waits for a service that is restarting.


class UnreachableError(WorkError):
    pass


@dataclass(frozen=True)
class Client:
    http: httpx.Client

    @classmethod
    def at(cls, url: str, token: str | None) -> Self:
        headers = {b"Authorization": f"Bearer {token.strip()}".encode()} if token else {}
        return cls(httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=not _is_loopback(url)))

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        own_url = settings.url_file.read_text() if settings.url_file.exists() else None
        url = settings.url or own_url or f"http://127.0.0.1:{settings.port}"
        if not url.startswith(("http://", "https://")):
            raise InputError(f"DPL_URL: '{url}' should start with http:// or https://")
        if settings.token:
            return cls.at(url, settings.token.get_secret_value())
        # This machine's token is never sent to another.
        is_ours = (url == own_url or _is_loopback(url)) and settings.token_file.exists()
        return cls.at(url, settings.token_file.read_text() if is_ours else None)

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            response = self.http.request(method, path, **options)
        except httpx.TransportError as error:
            raise UnreachableError(
                f"no service answers at {self.http.base_url} ({error}); start `dpl serve`, or set DPL_URL"
            ) from None
        if response.is_success:
            return response
        if "problem+json" not in response.headers.get("content-type", ""):
            raise WorkError(
                f"{response.url} answered {response.status_code}; is DPL_URL the service's address?"
            )
        problems = response.json()["problems"]
        if response.status_code == httpx.codes.SERVICE_UNAVAILABLE:
            raise UnreachableError("\n".join(problems))
        is_bad_input = response.is_client_error and response.status_code != httpx.codes.TOO_MANY_REQUESTS
        raise InputError(*problems) if is_bad_input else WorkError("\n".join(problems))

    def on_job(self, method: str, job_id: str, action: str = "", **options: Any) -> httpx.Response:
        if not job_id.isalnum():
            raise InputError(f"'{job_id}' is not a job's id; `dpl jobs` lists them")
        return self.request(method, f"{kind_of(job_id).route}/{quote(job_id)}{action}", **options)

    def newest(self, route: str, count: int) -> list[Document]:
        items: list[Document] = []
        query = {"limit": min(count, 200)}
        while len(items) < count and query.get("cursor", True):
            page = self.request("GET", route, params=query).json()
            items += page["items"]
            query["cursor"] = page["next_cursor"]
        return items

    def follow(self, job_id: str) -> Document:
        """Shows progress until the job ends."""
        waiting_for = workload = state = None
        with job_progress() as show:
            while (job := self._get_with_retries(job_id))["state"] not in ENDED:
                if job["waiting_for"] not in (None, waiting_for):
                    say(f"Waiting for {job['waiting_for']}", stderr=True)
                if job["workload"] not in (None, workload):
                    show_workload(job["workload"], stderr=True)
                if job["state"] == "paused" != state:
                    say(f"Paused, until `dpl resume {job_id}`", stderr=True)
                waiting_for, workload, state = job["waiting_for"], job["workload"], job["state"]
                if job["progress"]:
                    show(job["progress"])
                time.sleep(POLL_SECONDS)
        return job

    def _get_with_retries(self, job_id: str) -> Document:
        deadline, told = time.monotonic() + PATIENCE_SECONDS, False
        while True:
            try:
                return self.on_job("GET", job_id).json()
            except UnreachableError as error:
                if time.monotonic() > deadline:
                    raise
                if not told:
                    say(f"Waiting up to {PATIENCE_SECONDS} s for the service: {error}", stderr=True)
                    told = True
                time.sleep(POLL_SECONDS)


def _is_loopback(url: str) -> bool:
    try:
        return httpx.URL(url).host in ("127.0.0.1", "localhost", "::1")
    except httpx.InvalidURL as error:
        raise InputError(f"DPL_URL: {error}") from None
