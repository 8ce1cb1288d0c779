"""One real service on PostgreSQL, with short patience, for the tests in this folder."""

import shutil

import pytest
from mlflow import MlflowClient

from tests.service.serving import serve


@pytest.fixture(scope="package")
def shared_service(tmp_path_factory, postgres):
    home, root = tmp_path_factory.mktemp("operations") / "home", tmp_path_factory.getbasetemp()
    settings = {"heartbeat_seconds": 15, "stall_seconds": 35, "log_format": "json"}
    with serve(home, root, "--gpus=0", database_url=postgres.new_database(), **settings) as served:
        yield served


@pytest.fixture
def service(shared_service):
    """With an empty store, and no job left running by the test before."""
    shutil.rmtree(shared_service.home / "store", ignore_errors=True)
    yield shared_service
    for kind in ("jobs", "sweeps", "plans"):
        for job in shared_service.http.get(f"/v1/{kind}").json()["items"]:
            shared_service.http.post(f"/v1/{kind}/{job['id']}/cancel")
    shared_service.wait_until_idle()


@pytest.fixture
def mlflow(service):
    return MlflowClient(service.addresses["MLflow"])


@pytest.fixture
def own_scenes(scenes, tmp_path):
    return shutil.copytree(scenes, tmp_path / "scenes")
