"""A new kind of job needs only its class and one line in the table."""

import subprocess
import sys
from typing import ClassVar

from fastapi.testclient import TestClient
from pydantic import BaseModel

from dpl_core.spec.documents import validate
from service.api.app import create_app
from service.cli import remote
from service.client import Client
from service.jobs.cluster import connect
from service.jobs.reconciler import Reconciler
from service.kinds import KINDS, Kind
from tests.helpers import dpl
from tests.service.recording_ray import recording_ray


class Toy(BaseModel):
    name: str


class ToyKind(Kind):
    """Writes one mask."""

    schema = Toy
    example: ClassVar = {"name": "first"}
    entry_point = "toys:drive"

    def validated(self, document):
        return validate(Toy, document).model_dump()

    def artifacts(self, folder):
        return [folder.path / "masks"]


def test_a_new_kind_is_submitted_launched_listed_and_downloaded(context, monkeypatch, capsys):
    monkeypatch.setitem(KINDS, "toy", ToyKind("toy", id_prefix="t"))
    api = TestClient(create_app(context), headers={"Authorization": "Bearer secret"})
    client = Client()
    client.http = api
    monkeypatch.setattr(remote, "connect", lambda: client)
    assert api.get("/openapi.json").json()["paths"]["/v1/toys"]["post"]["description"] == "Writes one mask."
    assert api.post("/v1/toys", json={}).status_code == 422
    toy_id = api.post("/v1/toys", json={"name": "first"}).json()["id"]

    with recording_ray({"CPU": 4}) as ray:
        cluster = connect(ray.url, None, embedded=False)
        reconciler = Reconciler(context.database, cluster, context.settings)
        reconciler.tick()
        [attempt] = ray.running()
        assert (attempt.entry_point, attempt.document) == ("toys:drive", {"name": "first"})
        (attempt.folder / "masks").mkdir()
        (attempt.folder / "masks/a.png").write_bytes(b"mask")
        ray.finish(attempt)
        reconciler.tick()

    assert [job["id"] for job in dpl(capsys, "jobs", "--json").json["items"]] == [toy_id]
    assert f"Toy {toy_id} (first): succeeded" in dpl(capsys, "status", toy_id).out
    assert api.get(f"/v1/toys/{toy_id}").json()["mlflow"]["up_to_date"]
    assert api.get(f"/v1/toys/{toy_id}/artifacts/masks/a.png").content == b"mask"
    assert 'dpl_jobs{kind="toy",state="succeeded"} 1' in api.get("/metrics").text


def test_the_client_has_no_heavy_or_terminal_imports():
    code = "import sys, service.client; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not {"torch", "ray", "numpy", "cv2", "mlflow", "typer", "service.cli"} & set(done.stdout.split())
