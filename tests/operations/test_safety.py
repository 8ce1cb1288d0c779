"""Secrets, and other sites' pages. `tests/service/test_confinement.py` has what a job can reach."""

import json

import httpx
import pytest

from tests.helpers import scene_job

pytestmark = pytest.mark.slow


def test_no_secret_reaches_a_log_an_error_or_mlflow(service, scenes, postgres):
    tokens = [service.home / "token", service.home / "ray/token"]
    secrets = [*(path.read_bytes() for path in tokens), postgres.password.encode()]
    persons = service.http.post("/v1/tokens/lab-a").json()["token"]
    secrets.append(persons.encode())
    for server in ("API", "MLflow"):
        assert httpx.get(f"{service.addresses[server]}/?token={persons}", trust_env=False).status_code == 303
    # The home lies under a data root here, as it does for a service started in the user's home folder.
    documents = [scene_job(scenes), scene_job(scenes, source={"table": str(tokens[1])})]
    jobs = [service.ended(service.submit(document)) for document in documents]
    assert [job["state"] for job in jobs] == ["succeeded", "failed"]
    answers = [json.dumps(jobs).encode(), service.http.get("/metrics").content]
    answers.append(service.http.get("/v1/jobs", headers={"Authorization": "Bearer wrong"}).content)

    [own_log], rays_logs = (
        service.home.parent.glob("*.log"),
        service.home / "ray/temporary/ray/session_latest/logs",
    )
    files = {own_log, *service.home.rglob("*"), *rays_logs.rglob("*")} - set(tokens)
    assert {"mlflow.db", "job.log", "raylet.out"} <= {path.name for path in files}
    for place, content in [
        *enumerate(answers),
        *((path, path.read_bytes()) for path in files if path.is_file()),
    ]:
        assert not any(secret in content for secret in secrets), place

    lines = [json.loads(line) for line in own_log.read_text().splitlines() if line.startswith("{")]
    states = [line["state"] for line in lines if line.get("job") == jobs[0]["id"]]
    assert states == ["queued", "running", "succeeded"]


@pytest.mark.parametrize("origin", ["https://pages.example", "http://localhost:3000", "null"])
def test_another_sites_page_cannot_drive_any_server(service, scenes, origin):
    requests = {
        "API": ("/v1/jobs", scene_job(scenes)),
        "Ray": ("/api/jobs/", {"entrypoint": "true"}),
        "MLflow": ("/api/2.0/mlflow/experiments/create", {"name": origin}),
    }
    with httpx.Client(headers={"Origin": origin}, trust_env=False) as page:
        for name, (path, body) in requests.items():
            url = service.addresses[name] + path
            asking = page.options(url, headers={"Access-Control-Request-Method": "POST"})
            assert "access-control-allow-origin" not in asking.headers, name
            assert page.post(url, json=body).status_code in (401, 403), name


def test_mlflow_serves_its_own_page_but_not_a_name_that_was_pointed_at_loopback(service):
    url = service.addresses["MLflow"]

    def search(origin):
        headers = {"Origin": origin, "Host": origin.removeprefix("http://")}
        headers["Authorization"] = service.http.headers["Authorization"]
        path = "/ajax-api/2.0/mlflow/experiments/search"
        return httpx.post(url + path, json={"max_results": 1}, headers=headers, trust_env=False).status_code

    assert (search(url), search("http://rebound.example:5050")) == (200, 403)


def test_mlflows_assistant_is_off(service):
    config = httpx.get(f"{service.addresses['MLflow']}/ajax-api/3.0/mlflow/assistant/config", trust_env=False)
    assert config.status_code == 403
