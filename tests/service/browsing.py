"""A real Chromium that can reach only loopback."""

import shutil
from contextlib import contextmanager

import pytest


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[only_loopback])


@contextmanager
def signed_in(browser, url, token, **options):
    """Yields the jobs page of a new browser profile, and fails if a script on it does."""
    with browser.new_context(**options) as profile:
        page, errors = profile.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(f"{url}/?token={token}")
        yield page
        assert errors == []
