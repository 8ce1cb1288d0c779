import pytest
from fastapi.testclient import TestClient

from service.api.app import create_app
from service.api.context import Context
from service.embedded.processes import free_port
from service.jobs.cluster import connect
from service.jobs.database import open_database
from service.settings import Settings


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def database_url(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_database()
    return f"sqlite:///{tmp_path / 'jobs.db'}"


@pytest.fixture
def context(tmp_path, scenes, database_url):
    """A service's context with a real database, and no Ray or MLflow behind it."""
    nobody = f"http://127.0.0.1:{free_port()}"
    cluster, database = connect(nobody, None, embedded=True), open_database(database_url)
    settings = Settings(home=tmp_path / "home", data_root=[scenes, tmp_path / "data"], max_queued=8)
    settings.home.mkdir()
    yield Context(settings, database, cluster, nobody, "secret")
    database.kw["bind"].dispose()


@pytest.fixture
def api(context):
    return TestClient(create_app(context), headers={"Authorization": "Bearer secret"})
