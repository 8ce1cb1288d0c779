"""MLflow's own application behind the service's tokens: `mlflow server --app-name dpl`.

MLflow itself asks for no login, and lets any page on another port of localhost read and change its runs.
And its assistant runs tools as the server's user, for whoever connects from this machine.
"""

import base64
import os
import zlib
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from service.embedded.mlflow_server import LINK_KEY
from service.people import ADMIN, People
from service.settings import read_settings
from service.sign_in import SignIn, scripted_page
from service.tokens import service_token

HOW_TO_LOG_IN = (
    "set MLFLOW_TRACKING_TOKEN to your token; the administrator's is the service's DPL_TOKEN, "
    "or is in DPL_HOME/token"
)
PREFERENCES = Path(__file__).with_name("mlflow_preferences.js").read_text()


def create_app() -> ASGIApp:
    from mlflow.server.fastapi_app import app

    settings = read_settings()
    return guarded(app, SignIn(service_token(settings), People(settings.home), os.environ.get(LINK_KEY)))


def guarded(app: ASGIApp, sign_in: SignIn) -> ASGIApp:
    async def choose(scope: Scope, receive: Receive) -> ASGIApp:
        connection, path, method = HTTPConnection(scope), scope["path"], scope.get("method")
        headers, given = connection.headers, connection.query_params.get("token")
        if given is not None:
            scope["query_string"] = b""  # The server writes its access log from this scope.
        if "origin" in headers and urlsplit(headers["origin"]).netloc != headers.get("host"):
            return PlainTextResponse("Cross-origin request blocked", 403)
        if "/mlflow/assistant" in path:
            return PlainTextResponse("The assistant is turned off", 403)
        if path == "/health":
            return app
        person = sign_in.by_token(_credential(connection)) or sign_in.by_cookie(connection)
        if person and given is None and (method, path) != ("POST", "/"):
            if person != ADMIN and _deletes(method, path):
                return _error(403, "PERMISSION_DENIED", "only the administrator may delete in MLflow")
            if path == "/" and _is_new_browser(connection):
                page = (
                    f'<!doctype html><html data-cookie="{_prepared_cookie(connection)}"><title>MLflow</title>'
                )
                return scripted_page(page, PREFERENCES, 200, {})
            return app
        if scope["type"] == "websocket":
            return WebSocketClose()
        if not path.endswith("/"):
            return _error(401, "UNAUTHENTICATED", HOW_TO_LOG_IN)
        response = await sign_in.answer(Request(scope, receive), given)
        if _prepared_cookie(connection) in connection.cookies:  # So that a link always opens the runs.
            response.delete_cookie(_prepared_cookie(connection))
        return response

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        chosen = app if scope["type"] == "lifespan" else await choose(scope, receive)
        await chosen(scope, receive, send)

    return guard


def _credential(connection: HTTPConnection) -> str:
    """MLflow's client prefers a user name and password to a token, so the token may come as the password."""
    scheme, _, value = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(value).decode().partition(":")[2]
    return value.strip() if scheme.lower() == "bearer" else ""


def _deletes(method: str | None, path: str) -> bool:
    """Whether a request removes more than a tag or an alias. A run may hold the only copy of a model."""
    is_removal = method == "DELETE" or (method == "POST" and "delete" in path)
    return is_removal and ("mlflow-artifacts" in path or not path.endswith(("-tag", "/alias")))


def _is_new_browser(connection: HTTPConnection) -> bool:
    is_browser = "text/html" in connection.headers.get("accept", "") and bool(connection.cookies)
    return is_browser and _prepared_cookie(connection) not in connection.cookies


def _prepared_cookie(connection: HTTPConnection) -> str:
    """Names the cookie that `PREFERENCES` sets when it is done. Browsers keep preferences for each port."""
    return f"dpl_prepared_{zlib.crc32(connection.headers.get('host', '').encode()):x}"


def _error(status: int, code: str, message: str) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return JSONResponse({"error_code": code, "message": message}, status, headers)
