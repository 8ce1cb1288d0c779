"""Sends requests to a service, and turns its refusals into the errors that users are shown."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from multiprocessing.pool import ThreadPool
from typing import Any, Self

import httpx

from dpl_core.disk import exists
from dpl_core.errors import InputError, WorkError
from service.settings import Settings, read_settings

logger = logging.getLogger(__name__)

POLL_SECONDS = 1.0
PATIENCE_SECONDS = 120  # How long a wait or a transfer goes on trying a service that does not answer.
THREADS = 4
SLOW_ANSWER = httpx.Timeout(60, read=600)  # For a request that makes the service go through much data.
OUTAGES = (httpx.codes.BAD_GATEWAY, httpx.codes.SERVICE_UNAVAILABLE, httpx.codes.GATEWAY_TIMEOUT)

Progress = Callable[[str, int, int], None]  # It is told the activity, the files done, and the files in all.


class UnreachableError(WorkError):
    """The service does not answer, or says that it cannot do so for now."""


class Connection:
    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        """What is left out comes from DPL_URL and DPL_TOKEN, or from the service that uses DPL_HOME."""
        url, token = _address_and_token(read_settings(), url, token)
        headers = {b"Authorization": f"Bearer {token.strip()}".encode()} if token else {}
        self.http = httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=not _is_loopback(url))
        self.warn: Callable[[str], None] = logger.warning  # It is told of each wait for the service.

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Connects as these settings say, in place of the environment's."""
        return cls(*_address_and_token(settings, None, None))

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Sends one request, with httpx's options. A refusal raises `InputError` or `WorkError`."""
        with self.stream(method, path, **options) as response:
            response.read()
        return response

    @contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        """As `request`, but the answer's body is left to be read."""
        try:
            with self.http.stream(method, path, **options) as response:
                if not response.is_success:
                    response.read()
                    raise _refusal(response)
                yield response
        except httpx.TransportError as error:
            raise UnreachableError(
                f"no service answers at {self.http.base_url} ({error}); start `dpl serve`, or set DPL_URL"
            ) from None

    def patiently[Answer](self, action: Callable[[], Answer]) -> Answer:
        """Repeats an action while the service cannot be reached, as it cannot while it restarts."""
        deadline = None
        while True:
            try:
                return action()
            except UnreachableError as error:
                if deadline is None:
                    deadline = time.monotonic() + PATIENCE_SECONDS
                    self.warn(f"Waiting up to {PATIENCE_SECONDS} s for the service: {error}")
                elif time.monotonic() > deadline:
                    raise
                time.sleep(POLL_SECONDS)


def for_each_file[Item, Answer](
    activity: str, work: Callable[[Item], Answer], files: Iterable[Item], progress: Progress | None
) -> list[Answer]:
    """Works on a few files at once. The pool's threads are daemons, so Ctrl-C waits for no transfer."""
    items, answers = list(files), []
    show = progress or (lambda *_: None)
    show(activity, 0, len(items))
    with ThreadPool(THREADS) as pool:
        for answer in pool.imap(work, items):
            answers.append(answer)
            show(activity, len(answers), len(items))
    return answers


def _address_and_token(settings: Settings, url: str | None, token: str | None) -> tuple[str, str]:
    own_url = settings.url_file.read_text() if exists(settings.url_file) else None
    url = url or settings.url or own_url or f"http://127.0.0.1:{settings.port}"
    if not url.startswith(("http://", "https://")):
        raise InputError(f"DPL_URL: '{url}' should start with http:// or https://")
    if token is not None:
        return url, token
    if settings.token:
        return url, settings.token.get_secret_value()
    # This machine's token is never sent to another.
    is_ours = (url == own_url or _is_loopback(url)) and exists(settings.token_file)
    return url, settings.token_file.read_text() if is_ours else ""


def _refusal(response: httpx.Response) -> Exception:
    is_ours = "problem+json" in response.headers.get("content-type", "")
    stranger = f"{response.url} answered {response.status_code}; is DPL_URL the service's address?"
    problems = response.json()["problems"] if is_ours else [stranger]
    if response.status_code in OUTAGES:
        return UnreachableError("\n".join(problems))
    if is_ours and response.is_client_error and response.status_code != httpx.codes.TOO_MANY_REQUESTS:
        return InputError(*problems)
    return WorkError("\n".join(problems))


def _is_loopback(url: str) -> bool:
    try:
        return httpx.URL(url).host in ("127.0.0.1", "localhost", "::1")
    except httpx.InvalidURL as error:
        raise InputError(f"DPL_URL: {error}") from None
