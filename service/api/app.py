"""The FastAPI application."""

from importlib.metadata import version
from typing import Any

import httpx
from fastapi import APIRouter, Depends, FastAPI, HTTPException
from sqlalchemy import select

from dpl_core.plan.spec import Job
from dpl_core.sweeps.spec import Sweep
from service.api import jobs, outputs, submission
from service.api.context import Context, Service, require_token
from service.api.errors import PROBLEM_RESPONSE, answer_with_problems

health = APIRouter(tags=["health"])


@health.get("/healthz")
def alive() -> dict[str, str]:
    return {"status": "ok"}


@health.get("/readyz")
def ready(service: Service) -> dict[str, str]:
    """Whether the database and Ray answer. Jobs run without MLflow."""
    with service.database() as session:
        session.execute(select(1))
    try:
        service.cluster.nodes()
    except httpx.HTTPError:
        raise HTTPException(503, "the Ray cluster does not answer; jobs wait until it does") from None
    return {"status": "ok"}


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Adds the documents' schemas, which no route declares since a body may be YAML."""
        document = super().openapi()
        for shape in (Job, Sweep):
            schema = shape.model_json_schema(ref_template="#/components/schemas/{model}")
            document["components"]["schemas"] |= {**schema.pop("$defs"), shape.__name__: schema}
        return document


def create_app(context: Context) -> FastAPI:
    app = _Api(title="dpl-service", version=version("dpl-service"), redoc_url=None)
    app.state.context = context
    answer_with_problems(app)
    app.include_router(health, responses={503: PROBLEM_RESPONSE})
    guarded: dict[str, Any] = {
        "dependencies": [Depends(require_token)],
        "responses": {"4XX": PROBLEM_RESPONSE},
    }
    app.include_router(submission.router, **guarded)
    for kind, own_routers in {"jobs": [], "sweeps": [outputs.sweep_router]}.items():
        for router in (jobs.router, outputs.router, *own_routers):
            app.include_router(router, prefix=f"/v1/{kind}", tags=[kind], **guarded)
    return app
