"""Submitting jobs and sweeps."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, HTTPException, Request, Response

from dpl_core.data.check.job import require_paths
from dpl_core.limits import MAX_DOCUMENT_BYTES
from dpl_core.spec.documents import Document, parse_document, resolve_job
from dpl_core.sweeps.trials import known_variants, resolve_sweep
from service.api.context import Context, Service
from service.api.schemas import JobView, job_view
from service.jobs import transitions
from service.kinds import Kind

router = APIRouter(prefix="/v1")


async def _limited_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_DOCUMENT_BYTES:
            raise HTTPException(413, f"the document is larger than {MAX_DOCUMENT_BYTES:,} bytes")
    return bytes(body)


def _document(request: Request, body: Annotated[bytes, Depends(_limited_body)]) -> Document:
    return parse_document(body, is_json="json" in request.headers.get("content-type", ""))


def _body_of(schema: str) -> dict[str, Any]:
    content = {"schema": {"$ref": f"#/components/schemas/{schema}"}}
    return {
        "requestBody": {
            "required": True,
            "content": {"application/json": content, "application/yaml": content},
        }
    }


Body = Annotated[Document, Depends(_document)]
IdempotencyKey = Annotated[str | None, Header(min_length=1, max_length=255)]


@router.post("/jobs", status_code=201, tags=["jobs"], openapi_extra=_body_of("Job"))
def submit_job(
    service: Service, response: Response, body: Body, idempotency_key: IdempotencyKey = None
) -> JobView:
    """Checks the document and its paths now. The job itself reads every file before it trains."""
    return _queued(service, response, "job", _checked_job(service, body), idempotency_key)


@router.post("/plans", status_code=201, tags=["plans"], openapi_extra=_body_of("Job"))
def submit_plan(
    service: Service, response: Response, body: Body, idempotency_key: IdempotencyKey = None
) -> JobView:
    """A dry run. It queues for one worker, to find its `result`: choices, stages and estimate."""
    return _queued(service, response, "plan", _checked_job(service, body), idempotency_key)


@router.post("/sweeps", status_code=201, tags=["sweeps"], openapi_extra=_body_of("Sweep"))
def submit_sweep(
    service: Service, response: Response, body: Body, idempotency_key: IdempotencyKey = None
) -> JobView:
    """Checks every variant's document and paths now. `workload` follows once the files have been read."""
    sweep = resolve_sweep(body)
    for trial, *_ in known_variants(sweep):
        require_paths(trial.job, service.settings.data_root)
    return _queued(service, response, "sweep", sweep.model_dump(mode="json"), idempotency_key)


def _checked_job(service: Context, document: Document) -> Document:
    job = resolve_job(document)
    require_paths(job, service.settings.data_root)
    return job.document()


def _queued(service: Context, response: Response, kind: Kind, document: Document, key: str | None) -> JobView:
    row = transitions.create(service.database, kind, document, key, service.settings.max_queued)
    response.headers["Location"] = f"/v1/{kind}s/{row.id}"
    return job_view(service, row)
