"""The FastAPI application."""

from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI

from service.api import events, jobs, monitoring, outputs, pages, people, submission
from service.api.context import Context, require_token
from service.api.errors import PROBLEM_RESPONSE, answer_with_problems
from service.api.observation import Observed
from service.api.queries import require_known_query
from service.kinds import KINDS


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Adds the documents' schemas, which no route declares since a body may be YAML."""
        document = super().openapi()
        for shape in (kind.schema for kind in KINDS.values()):
            schema = shape.model_json_schema(ref_template="#/components/schemas/{model}")
            document["components"]["schemas"] |= {**schema.pop("$defs", {}), shape.__name__: schema}
        return document


def create_app(context: Context) -> FastAPI:
    app = _Api(title="dpl-service", version=version("dpl-service"), redoc_url=None)
    app.state.context = context
    answer_with_problems(app)
    app.add_middleware(Observed)
    strict = Depends(require_known_query)
    app.include_router(
        monitoring.probes, dependencies=[strict], responses={422: PROBLEM_RESPONSE, 503: PROBLEM_RESPONSE}
    )
    guarded: dict[str, Any] = {
        "dependencies": [Depends(require_token), strict],
        "responses": {"4XX": PROBLEM_RESPONSE, 503: PROBLEM_RESPONSE},
    }
    app.include_router(pages.router)
    app.include_router(monitoring.router, **guarded)
    app.include_router(people.router, **guarded)
    for kind in KINDS.values():
        for router in (submission.router_for(kind), jobs.router, events.router, outputs.router):
            app.include_router(router, prefix=kind.route, tags=[f"{kind.name}s"], **guarded)
    app.include_router(outputs.sweep_router, **guarded)
    return app
