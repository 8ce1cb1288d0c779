"""The FastAPI application."""

from importlib.metadata import version
from typing import Any

import httpx
from fastapi import APIRouter, Depends, FastAPI, HTTPException
from sqlalchemy import select

from dpl_core.plan.spec import Job
from service.api import jobs, outputs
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
        """Adds the job's schema, which no route declares since the body may be YAML."""
        document = super().openapi()
        job = Job.model_json_schema(ref_template="#/components/schemas/{model}")
        document["components"]["schemas"] |= {**job.pop("$defs"), "Job": job}
        return document


def create_app(context: Context) -> FastAPI:
    app = _Api(title="dpl-service", version=version("dpl-service"), redoc_url=None)
    app.state.context = context
    answer_with_problems(app)
    app.include_router(health, responses={503: PROBLEM_RESPONSE})
    for router in (jobs.router, outputs.router):
        app.include_router(router, dependencies=[Depends(require_token)], responses={"4XX": PROBLEM_RESPONSE})
    return app
