"""People's tokens, what each may do, and signing a browser in to the API."""

import pytest
from fastapi.testclient import TestClient

from service.cli import remote
from tests.helpers import dpl, scene_job

OWN_PAGE = {"Origin": "http://testserver"}


@pytest.fixture
def tokens(api):
    return {name: api.post(f"/v1/tokens/{name}").json()["token"] for name in ("lab-a", "équipe")}


@pytest.fixture
def people(api, tokens):
    return [TestClient(api.app, headers={"Authorization": f"Bearer {each}"}) for each in tokens.values()]


def test_a_token_is_stored_hashed_and_works_until_it_is_revoked(api, context, tokens, people):
    file = context.settings.home / "people.json"
    assert (tokens["lab-a"] in file.read_text(), file.stat().st_mode & 0o077) == (False, 0)
    assert [each["name"] for each in api.get("/v1/tokens").json()["items"]] == list(tokens)
    assert [api.post(f"/v1/tokens/{name}").status_code for name in ("LAB-A", "Admin", "<b>")] == [
        409,
        422,
        422,
    ]
    for method, path in [("GET", ""), ("POST", "/other"), ("DELETE", "/équipe")]:
        assert people[0].request(method, f"/v1/tokens{path}").status_code == 403
    assert [api.delete("/v1/tokens/lab-a").status_code for _ in range(2)] == [204, 404]
    assert [person.get("/v1/jobs").status_code for person in people] == [401, 200]


def test_everyone_may_look_but_only_the_owner_and_the_administrator_may_change(api, people, scenes):
    owner, colleague = people
    for allowed in (owner, api):
        route = owner.post("/v1/jobs", json=scene_job(scenes)).headers["Location"]
        assert colleague.get(route).json()["owner"] == "lab-a"
        for method, action in [("POST", "/pause"), ("POST", "/resume"), ("POST", "/cancel"), ("DELETE", "")]:
            before, refusal = api.get(route).json(), colleague.request(method, route + action)
            assert (refusal.status_code, "belongs to lab-a" in refusal.json()["detail"]) == (403, True)
            assert api.get(route).json() == before
            assert allowed.request(method, route + action).is_success


def test_idempotency_keys_are_each_persons_own(api, people, scenes):
    def ids():
        key = {"Idempotency-Key": "k" * 255}
        return [
            each.post("/v1/jobs", json=scene_job(scenes), headers=key).json()["id"] for each in (api, *people)
        ]

    first = ids()
    assert (len(set(first)), ids()) == (3, first)


def test_a_browser_signs_in_once_and_until_its_token_is_revoked(api, tokens):
    browser = TestClient(api.app)
    assert [browser.get(path).status_code for path in ("/", "/?token=wrong", "/page/session")] == [401] * 3
    page = browser.get("/", params={"token": tokens["équipe"]})
    assert (page.status_code, page.url) == (200, "http://testserver/")
    assert "default-src 'none'" in page.headers["content-security-policy"]
    cookie = page.history[0].headers["set-cookie"]
    assert ("HttpOnly" in cookie, tokens["équipe"] in cookie) == (True, False)
    assert browser.get("/page/session").json()["person"] == "équipe"
    [(name, value)] = browser.cookies.items()
    as_admin = f"{name}=admin:{value.partition(':')[2]}"
    assert TestClient(api.app).get("/v1/jobs", headers={"Cookie": as_admin}).status_code == 401
    for method in ("DELETE", "POST"):  # A new token under the same name does not bring the session back.
        assert api.request(method, "/v1/tokens/équipe").is_success
        assert browser.get("/v1/jobs").status_code == 401


def test_a_cookie_works_only_for_the_services_own_pages_and_never_for_tokens(api, scenes):
    route, browser = api.post("/v1/jobs", json=scene_job(scenes)).headers["Location"], TestClient(api.app)
    browser.post("/", data={"token": "secret"}, headers=OWN_PAGE)
    for headers in ({}, {"Origin": "http://testserver:3000"}, {"Origin": "null"}):
        assert browser.post(f"{route}/cancel", headers=headers).status_code == 401
    for site in ("same-site", "cross-site"):
        for destination, status in [("image", 401), ("iframe", 401), ("document", 200)]:
            headers = {"Sec-Fetch-Site": site, "Sec-Fetch-Dest": destination}
            assert browser.get(route, headers=headers).status_code == status
    assert browser.post(f"{route}/pause", headers=OWN_PAGE).json()["state"] == "paused"
    assert browser.post("/v1/tokens/other", headers=OWN_PAGE).status_code == 403
    browser.delete("/page/session", headers=OWN_PAGE)
    assert browser.get(route).status_code == 401


@pytest.mark.parametrize("by_api", [False, True])
def test_the_cli_manages_tokens_in_the_home_or_through_the_api(api, context, by_api, monkeypatch, capsys):
    if by_api:
        monkeypatch.setenv("DPL_TOKEN", "secret")
        client = remote.connect()
        client.http = api
        monkeypatch.setattr(remote, "connect", lambda: client)
    else:
        monkeypatch.setenv("DPL_HOME", str(context.settings.home))
    [token] = dpl(capsys, "token", "create", "lab-a").out.split()
    login = {"Authorization": f"Bearer {token}"}
    assert api.get("/page/session", headers=login).json()["person"] == "lab-a"
    assert [each["name"] for each in dpl(capsys, "token", "list", "--json").json["items"]] == ["lab-a"]
    assert [dpl(capsys, "token", "create", name).status for name in ("lab-a", "../x")] == [2, 2]
    assert [dpl(capsys, "token", "revoke", "lab-a").status for _ in range(2)] == [0, 2]
    assert api.get("/v1/jobs", headers=login).status_code == 401
