"""Schemathesis against the running service, with real jobs and documents among its inventions."""

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from tests.helpers import scene_job

pytestmark = pytest.mark.slow

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


def test_no_route_fails_or_strays_from_its_schema(service, scenes):
    job = scene_job(scenes)
    documents = {"jobs": job, "sweeps": {"job": job, "seeds": [0]}}
    ids = {kind: service.ended(service.submit(document))["id"] for kind, document in documents.items()}
    ids["plans"] = service.ended(service.http.post("/v1/plans", json=job).json()["id"])["id"]
    picture = service.http.get(f"/v1/jobs/{ids['jobs']}/pictures").json()["items"][0]
    schema = schemathesis.openapi.from_dict(service.http.get("/openapi.json").json())
    operations = sorted(
        (each.ok() for each in schema.get_all_operations()), key=lambda each: each.method == "delete"
    )
    login, statuses = {"Authorization": service.http.headers["Authorization"]}, set()

    def try_out(operation):
        kind = operation.path.split("/")[2] if operation.path.startswith("/v1") else None
        modes = [operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode]

        @settings(max_examples=25, suppress_health_check=list(HealthCheck))
        @given(st.one_of(modes), st.booleans())
        def send(case, real):
            if real and kind in ids and "id" in (case.path_parameters or {}):
                case.path_parameters["id"] = ids[kind]
            if real and "key" in (case.path_parameters or {}):
                case.path_parameters["key"] = picture["key"]
            if real and kind == "tokens" and case.path_parameters:
                case.path_parameters["name"] = "colleague"
            if real and kind == "jobs" and isinstance(case.body, dict):
                case.body |= {key: job[key] for key in ("classes", "source", "target")}
            response = case.call_and_validate(service.addresses["API"], headers=login, checks=CHECKS)
            statuses.add(response.status_code)

        send()

    for operation in operations:
        try_out(operation)
    assert len(operations) > 25
    assert {200, 201, 204, 404, 409, 422} <= statuses
