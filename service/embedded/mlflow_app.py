"""MLflow's own application, with two doors closed: `mlflow server --app-name dpl`.

MLflow itself lets any page on another port of localhost read and change its runs. And its assistant runs
tools as the server's user, for whoever connects from this machine.
"""

from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send


def create_app() -> ASGIApp:
    from mlflow.server.fastapi_app import app

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(raw=scope.get("headers", []))
        if "origin" in headers and urlsplit(headers["origin"]).netloc != headers.get("host"):
            await PlainTextResponse("Cross-origin request blocked", 403)(scope, receive, send)
        elif "/mlflow/assistant" in scope.get("path", ""):
            await PlainTextResponse("The assistant is turned off", 403)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return guarded
