"""What a request leads to, where that depends on an earlier one or on files beside its own."""

import pytest
from sqlalchemy import update

from dpl_core.errors import InputError
from dpl_core.model.predict import images_to_predict
from service.jobs.tables import JobRow
from tests.helpers import noise, save, scene_job


def test_an_idempotency_key_finds_a_job_that_an_earlier_version_stored(api, context, scenes):
    request = {"json": scene_job(scenes), "headers": {"Idempotency-Key": "once"}}
    first = api.post("/v1/jobs", **request).json()
    older = {key: value for key, value in first["job"].items() if key not in ("student", "priority")}
    with context.database.begin() as session:
        session.execute(update(JobRow).values(document=older))
    assert api.post("/v1/jobs", **request).json()["id"] == first["id"]


def test_a_sweeps_own_priority_wins_even_when_it_is_zero(api, scenes):
    sweep = {"job": scene_job(scenes, priority=5), "seeds": [0]}
    assert [api.post("/v1/sweeps", json=sweep | own).json()["priority"] for own in ({}, {"priority": 0})] == [
        5,
        0,
    ]


def test_a_world_file_cannot_lead_a_prediction_out_of_the_data_roots(tmp_path):
    save(tmp_path / "root/a.png", noise())
    (tmp_path / "root/a.pgw").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="outside the data roots"):
        images_to_predict(tmp_path / "root", [tmp_path / "root"])
