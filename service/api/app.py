"""The FastAPI application."""

from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI
from fastapi.routing import APIRoute
from fastapi_offline import FastAPIOffline
from pydantic import BaseModel

from service.api import events, jobs, monitoring, outputs, pages, people, submission, uploads
from service.api.context import Context, require_token
from service.api.errors import PROBLEM_RESPONSE, Problem, answer_with_problems
from service.api.observation import Observed
from service.api.queries import require_known_query
from service.kinds import KINDS, Kind

DESCRIPTION = """Adapts a segmentation model from labelled source images to unlabelled target images.

Press **Authorize** and give your token. The paths in the examples stand for folders under the service's data
roots, or in an upload. Jobs, sweeps, plans and predictions share one life cycle and the same routes."""


def create_app(context: Context) -> FastAPI:
    app = FastAPIOffline(
        title="dpl-service",
        description=DESCRIPTION,
        version=version("dpl-service"),
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},  # The default is a site on the internet.
        generate_unique_id_function=lambda route: route.name,
    )
    app.openapi = cache(partial(_completed, app.openapi))  # type: ignore[method-assign]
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
            app.include_router(
                router,
                prefix=kind.route,
                tags=[f"{kind.name}s"],
                generate_unique_id_function=partial(_operation_id, kind),
                **guarded,
            )
    app.include_router(
        outputs.sweep_router, generate_unique_id_function=partial(_operation_id, KINDS["sweep"]), **guarded
    )
    app.include_router(uploads.router, **guarded)
    return app


def _operation_id(kind: Kind, route: APIRoute) -> str:
    """Names a route that all kinds share for one of them: `list_sweeps`, or `get_sweep_logs`."""
    verb, _, noun = route.name.partition("_")
    if noun in ("job", "jobs", kind.name):
        return f"{verb}_{noun.replace('job', kind.name)}"
    return f"{verb}_{kind.name}_{noun}"


def _completed(generate: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Adds to the OpenAPI document the schemas that no route declares as a type, and the bodies' examples."""
    document = generate()
    shapes: list[type[BaseModel]] = [uploads.Upload, Problem, *(kind.schema for kind in KINDS.values())]
    for shape in shapes:
        schema = shape.model_json_schema(ref_template="#/components/schemas/{model}")
        document["components"]["schemas"] |= {**schema.pop("$defs", {}), shape.__name__: schema}
    examples = {kind.route: kind.example for kind in KINDS.values()} | {
        uploads.router.prefix: uploads.EXAMPLE
    }
    for path, example in examples.items():
        for body in document["paths"][path]["post"]["requestBody"]["content"].values():
            body["example"] = example
    for operations in document["paths"].values():
        for operation in operations.values():
            operation["summary"] = operation["operationId"].replace("_", " ").capitalize()
    return document
