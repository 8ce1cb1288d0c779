"""Lets into MLflow only those who have the service's token: clients send it, and browsers sign in."""

import base64
import hmac
import time
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import parse_qs

from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response

LINK_KEY = "DPL_MLFLOW_LINK_KEY"  # The variable that gives an embedded MLflow the key of its printed link.
SESSION_SECONDS = 30 * 24 * 3600
MAX_FORM_BYTES = 4096
HOW_TO_LOG_IN = (
    "set MLFLOW_TRACKING_TOKEN to the service's token, which is its DPL_TOKEN or in DPL_HOME/token"
)
# The form has no action, so that the browser keeps the address of the run that it was asked to open.
PAGE = """<!doctype html><title>Sign in to MLflow</title><h1>Sign in to MLflow</h1>
<p>Open the MLflow link that <code>dpl serve</code> printed when it last started. Or give the service's token,
which is its <code>DPL_TOKEN</code> or in the file <code>DPL_HOME/token</code>.</p>
<form method="post"><label>Token <input name="token" type="password" autofocus></label>
<button>Sign in</button></form>"""
WRONG_KEY = "<p><b>That token is not right, or that link is from an earlier start.</b></p>"


@dataclass(frozen=True)
class SignIn:
    token: str = field(repr=False)
    link_key: str | None = field(default=None, repr=False)

    def admits(self, connection: HTTPConnection) -> bool:
        expiry, _, signature = connection.cookies.get(self._cookie_name, "").partition(".")
        if _same(signature, self._signature(expiry)) and int(expiry) > time.time():
            return True
        return _same(_credential(connection.headers.get("authorization", "")), self.token)

    async def answer(self, request: Request, given: str | None) -> Response:
        """Signs in a browser that gives a key in the address or the form, and tells all others how."""
        if not request.scope["path"].endswith("/"):
            problem = {"error_code": "UNAUTHENTICATED", "message": HOW_TO_LOG_IN}
            return JSONResponse(problem, 401, {"WWW-Authenticate": "Bearer"})
        key = (given or await _form_token(request)).strip()
        response = RedirectResponse("./", 303)
        if self.admits(request):
            return response
        if not any(_same(key, each) for each in (self.token, self.link_key) if each):
            return HTMLResponse(PAGE + WRONG_KEY if key else PAGE, 401, {"WWW-Authenticate": "Bearer"})
        # Every port of this host is sent the cookie, so it carries a signature and never the token.
        expiry = str(int(time.time()) + SESSION_SECONDS)
        response.set_cookie(
            self._cookie_name,
            f"{expiry}.{self._signature(expiry)}",
            max_age=SESSION_SECONDS,
            secure=request.scope["scheme"] == "https",
            httponly=True,
            samesite="lax",
        )
        return response

    @property
    def _cookie_name(self) -> str:
        """Each service has its own name, so that signing in to one does not sign out of another."""
        return f"dpl_mlflow_{self._signature('name')[:8]}"

    def _signature(self, text: str) -> str:
        return hmac.new(self.token.encode(), f"MLflow session {text}".encode(), "sha256").hexdigest()


def _credential(authorization: str) -> str:
    """MLflow's client prefers a user name and password to a token, so the token may come as the password."""
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(value).decode().partition(":")[2]
    return value.strip() if scheme.lower() == "bearer" else ""


async def _form_token(request: Request) -> str:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MAX_FORM_BYTES:
            return ""
    return parse_qs(body.decode(errors="replace")).get("token", [""])[0]


def _same(given: str, expected: str) -> bool:
    return bool(given) and hmac.compare_digest(given.encode(), expected.encode())
