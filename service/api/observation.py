"""Timing and logging requests."""

import logging
import time
from dataclasses import dataclass

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.metrics import REQUEST_SECONDS

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Observed:
    """Times every request, and logs those that change something or fail."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started, answered = time.monotonic(), False

        async def observing(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                _observe(scope, message["status"], time.monotonic() - started)
            await send(message)

        try:
            return await self.app(scope, receive, observing)
        finally:
            if not answered:
                _observe(scope, 500, time.monotonic() - started)


def _observe(scope: Scope, status: int, seconds: float) -> None:
    """Labels a request by its route's name, since clients can send endless different paths and methods."""
    route = getattr(scope.get("route"), "name", None) if status != 405 else None
    method = scope["method"] if route else "other"
    REQUEST_SECONDS.labels(method, route or "none", status).observe(seconds)
    # An upload has a PUT for each of its thousands of files.
    if route and (method not in ("GET", "PUT") or status >= 500):
        fields = {"route": route, "status": status, "seconds": round(seconds, 3)}
        logger.info("%s %s answered %d", method, route, status, extra={"fields": fields})
