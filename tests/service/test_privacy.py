"""The home's rights, who gets into MLflow, and where the service's token is sent."""

import os
import time
from pathlib import Path
from unittest import mock

import pytest
from fastapi.testclient import TestClient
from starlette.responses import PlainTextResponse

from dpl_core.errors import InputError
from service.embedded.mlflow_app import guarded
from service.people import People
from service.serve import log_in_to_mlflow
from service.settings import HOME_FOLDERS, Settings, load_settings
from service.sign_in import SESSION_SECONDS, SignIn
from tests.helpers import dpl, scene_job, write_job

TOKEN, LINK_KEY = "the-services-token", "the-links-key"
OWN_PAGE = {"Origin": "http://testserver"}
RUNS = "/api/2.0/mlflow/runs/search"


def mode(path):
    return path.stat().st_mode & 0o7777


@pytest.mark.parametrize("is_there", [False, True])
@pytest.mark.parametrize("command", ["gc", "plan", "run"])
def test_every_command_leaves_the_home_private(command, is_there, scenes, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DPL_HOME", str(home := tmp_path / "home"))
    if is_there:
        home.mkdir()
        home.chmod(0o755)
    missing = {"target": {"images": str(tmp_path / "missing")}} if command == "run" else {}
    job = write_job(tmp_path, scene_job(scenes, **missing))
    arguments = {"gc": [], "plan": [job, "--no-estimate"], "run": [job, "--out", tmp_path / "out"]}
    dpl(capsys, command, *arguments[command])
    assert mode(home) == 0o700


def refuse_chmod(monkeypatch, *paths):
    chmod = Path.chmod

    def as_another_user(path, rights):
        if path in paths:
            raise PermissionError
        chmod(path, rights)

    monkeypatch.setattr(Path, "chmod", as_another_user)


@pytest.mark.parametrize("rights", [0o2775, 0o1777], ids=["a volume", "as /tmp"])
def test_a_home_that_is_not_ours_to_close_gets_private_contents(tmp_path, monkeypatch, rights):
    (tmp_path / "store").mkdir(mode=0o755)
    (tmp_path / "jobs.db").touch(mode=0o644)
    tmp_path.chmod(rights)
    if rights == 0o2775:
        refuse_chmod(monkeypatch, tmp_path)
    load_settings(home=tmp_path)
    assert mode(tmp_path) == rights
    assert {mode(tmp_path / name) & 0o077 for name in (*HOME_FOLDERS, "jobs.db")} == {0}


def test_a_home_that_cannot_be_made_private_is_refused(tmp_path, monkeypatch):
    (tmp_path / "store").mkdir()
    for path in (tmp_path, tmp_path / "store"):
        path.chmod(0o755)
    refuse_chmod(monkeypatch, tmp_path, tmp_path / "store")
    with pytest.raises(InputError, match=r"other users can read .*store"):
        load_settings(home=tmp_path)


def visitor(token=TOKEN, home=None):
    sign_in = SignIn(token, People(home or Settings().home), LINK_KEY)
    return TestClient(guarded(PlainTextResponse("inside"), sign_in))


def test_only_health_is_open_and_everyone_else_is_told_how_to_get_in():
    assert visitor().get("/health").text == "inside"
    for header in ("", "Bearer ", "Bearer wrong", f"Bearer {LINK_KEY}", "Basic ???", TOKEN):
        refusal = visitor().post(RUNS, headers={"Authorization": header})
        assert (refusal.status_code, "MLFLOW_TRACKING_TOKEN" in refusal.json()["message"]) == (401, True)
    for page in map(visitor().get, ("/", "/?token=", "/?token=wröng")):
        assert (page.status_code, "dpl serve" in page.text, dict(page.cookies)) == (401, True, {})
    assert "not right" in visitor().post("/", data={"token": "wrong"}).text


def test_a_client_gives_the_token_as_such_or_as_its_password():
    assert visitor().post(RUNS, headers={"Authorization": f"Bearer {TOKEN}"}).text == "inside"
    assert visitor().post(RUNS, auth=("anyone", TOKEN)).text == "inside"


@pytest.mark.parametrize(
    "request_",
    [
        {"method": "GET", "params": {"token": LINK_KEY}},
        {"method": "GET", "params": {"token": TOKEN}},
        {"method": "POST", "data": {"token": TOKEN}},
    ],
)
def test_signing_in_leaves_no_secret_in_the_address_or_the_cookie(request_):
    browser = visitor()
    page = browser.request(url="/", **request_)
    assert (page.text, page.url) == ("inside", "http://testserver/")
    cookie = page.history[0].headers["set-cookie"]
    assert [part in cookie for part in ("HttpOnly", "SameSite=lax", TOKEN, LINK_KEY)] == [1, 1, 0, 0]
    assert browser.post(RUNS, headers=OWN_PAGE).text == "inside"
    assert browser.post(RUNS).status_code == 401
    assert browser.get("/?token=from-an-earlier-start").url == "http://testserver/"
    assert browser.post("/", data={"token": TOKEN}).history
    assert browser.post(RUNS, headers={"Origin": "http://testserver:3000"}).status_code == 403


def test_a_person_may_use_mlflow_but_delete_nothing_there(tmp_path):
    person = {"Authorization": f"Bearer {People(tmp_path).create('lab-a')}"}
    mlflow, base = visitor(home=tmp_path), "/api/2.0/mlflow"
    for path in (RUNS, f"{base}/runs/delete-tag"):
        assert mlflow.post(path, headers=person).text == "inside"
    for method, path in [
        ("POST", "/runs/delete"),
        ("POST", "/experiments/delete"),
        ("DELETE", "-artifacts/a-tag"),
    ]:
        assert mlflow.request(method, base + path, headers=person).status_code == 403
        assert mlflow.request(method, base + path, auth=("", TOKEN)).text == "inside"
    People(tmp_path).revoke("lab-a")
    assert mlflow.post(RUNS, headers=person).status_code == 401


def test_the_pages_sign_in_opens_mlflow_but_mlflows_link_does_not_open_the_api(api, context):
    page, mlflow = TestClient(api.app), visitor(context.token, context.settings.home)
    assert page.get(f"/?token={LINK_KEY}").status_code == 401
    mlflow.get(f"/?token={LINK_KEY}")
    [(name, value)] = mlflow.cookies.items()
    for cookie in (f"{name}={value}", f"{name.replace('mlflow', 'session')}={value}"):
        assert page.get("/v1/jobs", headers={"Cookie": cookie}).status_code == 401
    page.get(f"/?token={context.sign_in.people.create('lab-a')}")
    mlflow.cookies = page.cookies
    assert mlflow.get(RUNS).text == "inside"


def test_a_session_ends_with_its_time_or_with_the_token(monkeypatch):
    browser = visitor()
    browser.get(f"/?token={LINK_KEY}")
    [(name, value)] = browser.cookies.items()
    assert visitor("another-token").get(RUNS, headers={"Cookie": f"{name}={value}"}).status_code == 401
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + SESSION_SECONDS + 1)
    for cookie in (value, value.replace(":", ":9", 1)):
        assert visitor().get(RUNS, headers={"Cookie": f"{name}={cookie}"}).status_code == 401


@pytest.mark.parametrize(
    ("settings", "in_the_shell", "sent"),
    [
        ({}, "the-teams-token", TOKEN),
        ({"mlflow_url": "http://127.0.0.1:1"}, "", None),
        ({"mlflow_url": "http://127.0.0.1:1"}, TOKEN, None),
        ({"mlflow_url": "http://127.0.0.1:1"}, "the-teams-token", "the-teams-token"),
        ({"mlflow_url": "http://127.0.0.1:1", "mlflow_token": TOKEN}, "", TOKEN),
    ],
)
def test_the_services_token_goes_only_to_its_own_mlflow(settings, in_the_shell, sent, tmp_path):
    from mlflow.utils.credentials import get_default_host_creds

    with mock.patch.dict(os.environ, MLFLOW_TRACKING_TOKEN=in_the_shell, HOME=str(tmp_path)):
        log_in_to_mlflow(Settings(**settings), TOKEN)
        login = get_default_host_creds("http://127.0.0.1:1")
    assert (login.password or login.token or None) == sent
