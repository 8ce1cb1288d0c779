"""The Compose file's commands and settings, as a cluster with two worker nodes of one CPU each."""

from contextlib import suppress

import httpx
import pytest

from tests.deploy.stack import ADDRESSES, BRIDGE, SECRETS, Stack, private_network
from tests.helpers import long_job, wait_for
from tests.postgresql import running_postgres
from tests.service.serving import Api

pytestmark = pytest.mark.slow
SMALL = ("--num-cpus=1", "--num-gpus=0")


@pytest.fixture(scope="module")
def stack(scenes, tmp_path_factory):
    stack = Stack(tmp_path_factory.mktemp("stack"), scenes)
    database = stack.services["postgres"]["environment"]
    with private_network(), running_postgres(BRIDGE, 5432, database["POSTGRES_PASSWORD"]) as postgres:
        postgres.new_database(database["POSTGRES_DB"])
        try:
            for name in ("ray-head", "mlflow", "api"):
                stack.start(name, name)
            yield stack
        finally:
            stack.kill_all()


@pytest.fixture(scope="module")
def api(stack):
    headers = {"Authorization": f"Bearer {SECRETS['DPL_TOKEN']}"}
    with httpx.Client(
        base_url=f"http://{ADDRESSES['api']}:8000", headers=headers, timeout=60, trust_env=False
    ) as http:

        def ready():
            with suppress(httpx.TransportError):
                return http.get("/readyz").is_success

        wait_for(ready)
        stack.start("worker-1", "ray-worker", *SMALL)
        yield Api(http, stack.folder / "home")


def test_a_job_spans_two_nodes_and_outlives_one_and_a_node_without_the_data_is_named(stack, api, scenes):
    job_id = api.submit(
        long_job(scenes, steps={"source": 500}, checkpoint_steps=10, resources={"workers": 2})
    )
    assert "2 worker(s)" in api.until(job_id, lambda job: job["waiting_for"])["waiting_for"]

    stack.start("worker-2", "ray-worker", *SMALL, lacking="bind")
    message = api.ended(job_id)["error"]["message"]
    assert message.startswith(f"node worker-2 ({ADDRESSES['worker-2']}) cannot use {scenes}")
    assert api.events(job_id, "stage_started") == []

    stack.kill("worker-2")
    stack.start("worker-3", "ray-worker", *SMALL)
    api.act(job_id, "resume")
    api.training(job_id)
    stack.kill("worker-3")
    stack.start("worker-4", "ray-worker", *SMALL)
    job = api.ended(job_id)
    assert job["state"] == "succeeded", job["error"]
    nodes = [event["node"] for event in api.events(job_id, "worker_started")][-4:]
    assert {*nodes[:2]} == {ADDRESSES["worker-1"], ADDRESSES["worker-3"]}
    assert {*nodes[2:]} == {ADDRESSES["worker-1"], ADDRESSES["worker-4"]}
    assert "Resuming from step" in api.folder(job_id).log.read_text()

    assert job["mlflow"]["url"].startswith("http://127.0.0.1:5050/")
    run = httpx.get(
        f"http://{ADDRESSES['mlflow']}:5000/api/2.0/mlflow/runs/get?run_id={job['mlflow']['run_id']}",
        # The host is as through the published port.
        headers={"Host": "127.0.0.1:5050", "Authorization": api.http.headers["Authorization"]},
        trust_env=False,
    )
    assert run.json()["run"]["info"]["status"] == "FINISHED"
    assert httpx.get(run.url, headers={"Host": "127.0.0.1:5050"}, trust_env=False).status_code == 401


def test_a_node_without_the_store_is_named(stack, api, scenes):
    for host in [host for host in stack.hosts if host.startswith("worker")]:
        stack.kill(host)
    stack.start("worker-5", "ray-worker", *SMALL, lacking="volume")
    job = api.ended(api.submit(long_job(scenes)))
    assert job["error"]["message"].startswith(
        f"node worker-5 ({ADDRESSES['worker-5']}) cannot use /var/lib/dpl"
    )
