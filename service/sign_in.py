"""Says who sends a request to the API or to MLflow: clients send a token, and browsers sign in once.

Browsers send a cookie to every port of a host. So one sign-in serves both servers, and the cookie carries
a signature and never a token.
"""

import base64
import hashlib
import hmac
import time
from dataclasses import dataclass, field
from urllib.parse import parse_qs, quote, unquote

from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from service.people import ADMIN, People

SESSION_SECONDS = 30 * 24 * 3600
MAX_FORM_BYTES = 4096
LINK = "(link)"  # Signs the cookie of MLflow's printed link. No person can have this name.

# The form has no action, so that the browser keeps the address of the job or run that it was asked to open.
PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Sign in to dpl</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; color: #1c2330; max-width: 28rem; margin: 12vh auto; }}
body, input, button {{ padding: .4rem 1rem; }}
input, button {{ font: inherit; border: 1px solid #b9c1cf; border-radius: 6px; }}
button {{ color: #fff; background: #2457c5; border-color: #2457c5; }}
b {{ color: #b3261e; }}
</style>
<h1>Sign in to dpl</h1>
<form method="post"><label>Token<br><input name="token" type="password" autocomplete="current-password"
autofocus required></label>
<button>Sign in</button></form>{refusal}
<p>The administrator makes you a token with <code>dpl token create NAME</code>. The administrator's own is the
<code>DPL_TOKEN</code> of <code>dpl serve</code>, or is in the file <code>DPL_HOME/token</code>.</p>"""
WRONG_KEY = "<p><b>That token is not right, or that link is from an earlier start.</b></p>"
CLEAN_ADDRESS = 'history.replaceState(null, "", location.pathname + location.hash)'


@dataclass(frozen=True)
class SignIn:
    token: str = field(repr=False)  # The administrator's.
    people: People
    link_key: str | None = field(default=None, repr=False)  # Only MLflow's guard has one.

    def by_token(self, token: str) -> str | None:
        """Returns the name of the person whose token this is."""
        return ADMIN if self.is_admins(token) else self.people.name_of(token)

    def is_admins(self, token: str) -> bool:
        return _same(token, self.token)

    def by_cookie(self, connection: HTTPConnection) -> str | None:
        """Returns who signed this browser in, unless another site's page caused the request."""
        if not _is_users_own(connection):
            return None
        if self.link_key and self._signer(connection.cookies.get(self._cookie_name(LINK), "")) == LINK:
            return ADMIN
        name = self._signer(connection.cookies.get(self._cookie_name(), ""))
        return name if name != LINK else None

    async def answer(self, request: Request, given: str | None) -> Response:
        """Signs in a browser that gives a key in the form or the address, and shows all others the form."""
        key = (await _form_token(request) or given or "").strip() if not _has_foreign_origin(request) else ""
        response = RedirectResponse("./", 303)
        name = LINK if _same(key, self.link_key or "") else self.by_token(key)
        if name:
            expiry = str(int(time.time()) + SESSION_SECONDS)
            response.set_cookie(
                self._cookie_name(name),
                f"{quote(name, safe='')}:{expiry}:{self._signature(name, expiry)}",
                max_age=SESSION_SECONDS,
                secure=request.scope["scheme"] == "https",
                httponly=True,
                samesite="lax",
            )
        elif not self.by_cookie(request):
            page = PAGE.format(refusal=WRONG_KEY if key else "")
            return scripted_page(page, CLEAN_ADDRESS, 401, {"WWW-Authenticate": "Bearer"})
        return response

    def sign_out(self, response: Response) -> None:
        for name in (self._cookie_name(), self._cookie_name(LINK)):
            response.delete_cookie(name)

    def _signer(self, cookie: str) -> str | None:
        quoted, expiry, signature, *_ = *cookie.split(":"), "", ""
        name = unquote(quoted)
        return name if _same(signature, self._signature(name, expiry)) and int(expiry) > time.time() else None

    def _signature(self, name: str, expiry: str) -> str:
        """Signs a session with the hash of the person's token, so that revoking the token ends it."""
        token_hash = name if name in (ADMIN, LINK) else self.people.hash_of(name)
        return self._hmac(f"session {name} {expiry} {token_hash}") if token_hash else ""

    def _cookie_name(self, signer: str = "") -> str:
        """Each service has its own names, so that signing in to one does not sign out of another."""
        return f"dpl_{'mlflow' if signer == LINK else 'session'}_{self._hmac('name')[:8]}"

    def _hmac(self, text: str) -> str:
        return hmac.new(self.token.encode(), text.encode(), "sha256").hexdigest()


def scripted_page(html: str, script: str, status: int, headers: dict[str, str]) -> Response:
    """Returns a page that may run this one script, and load nothing."""
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; connect-src 'self'; "
        "form-action 'self'; frame-ancestors 'none'"
    )
    private = {"Cache-Control": "no-store", "Referrer-Policy": "same-origin"}
    return HTMLResponse(
        f"{html}<script>{script}</script>", status, {"Content-Security-Policy": policy, **private, **headers}
    )


def _is_users_own(connection: HTTPConnection) -> bool:
    """Whether the request comes from one of this server's pages, or opens one in a tab.

    `SameSite` alone would not do, since it takes every port of a host for one site.
    """
    headers, site = connection.headers, connection.headers.get("sec-fetch-site")
    if "origin" in headers:
        return not _has_foreign_origin(connection)
    if connection.scope.get("method") not in ("GET", "HEAD"):
        return False
    return site in (None, "none", "same-origin") or headers.get("sec-fetch-dest") == "document"


def _has_foreign_origin(connection: HTTPConnection) -> bool:
    """A proxy may change `Host`, so the browser's own word that the origin is the same also counts."""
    headers = connection.headers
    if "origin" not in headers or headers.get("sec-fetch-site") == "same-origin":
        return False
    return headers["origin"].partition("://")[2] != headers.get("host")


async def _form_token(request: Request) -> str:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MAX_FORM_BYTES:
            return ""
    return parse_qs(body.decode(errors="replace")).get("token", [""])[0]


def _same(given: str, expected: str) -> bool:
    return bool(given) and hmac.compare_digest(given.encode(), expected.encode())
