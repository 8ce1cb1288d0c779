"""MLflow's own application behind the service's token: `mlflow server --app-name dpl`.

MLflow itself asks for no login, and lets any page on another port of localhost read and change its runs.
And its assistant runs tools as the server's user, for whoever connects from this machine.
"""

import os
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection, Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from service.embedded.sign_in import LINK_KEY, SignIn
from service.settings import read_settings
from service.tokens import service_token


def create_app() -> ASGIApp:
    from mlflow.server.fastapi_app import app

    return guarded(app, SignIn(service_token(read_settings()), os.environ.get(LINK_KEY)))


def guarded(app: ASGIApp, sign_in: SignIn) -> ASGIApp:
    async def choose(scope: Scope, receive: Receive) -> ASGIApp:
        connection, path = HTTPConnection(scope), scope["path"]
        headers, given = connection.headers, connection.query_params.get("token")
        if given is not None:
            scope["query_string"] = b""  # The server writes its access log from this scope.
        if "origin" in headers and urlsplit(headers["origin"]).netloc != headers.get("host"):
            return PlainTextResponse("Cross-origin request blocked", 403)
        if "/mlflow/assistant" in path:
            return PlainTextResponse("The assistant is turned off", 403)
        is_signing_in = given is not None or (scope.get("method"), path) == ("POST", "/")
        if path == "/health" or (not is_signing_in and sign_in.admits(connection)):
            return app
        if scope["type"] == "websocket":
            return WebSocketClose()
        return await sign_in.answer(Request(scope, receive), given)

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        chosen = app if scope["type"] == "lifespan" else await choose(scope, receive)
        await chosen(scope, receive, send)

    return guard
