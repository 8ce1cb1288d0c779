"""`POST /v1/jobs`, and the same route of every other kind.

The kind checks the document, and `transitions.create` stores it as a queued row. The request ends there:
`service.jobs.scheduler` finds the row on its next tick.
"""

from typing import Annotated

from fastapi import APIRouter, Depends, Header, HTTPException, Request, Response

from dpl_core.limits import MAX_DOCUMENT_BYTES
from dpl_core.spec.documents import Document, parse_document
from service.api.context import Person, RouteKind, Service
from service.api.schemas import JobView, job_view
from service.jobs import transitions
from service.kinds import Kind


async def _limited_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_DOCUMENT_BYTES:
            raise HTTPException(413, f"the document is larger than {MAX_DOCUMENT_BYTES:,} bytes")
    return bytes(body)


def _document(request: Request, body: Annotated[bytes, Depends(_limited_body)]) -> Document:
    return parse_document(body, is_json="json" in request.headers.get("content-type", ""))


def submit(
    service: Service,
    kind: RouteKind,
    person: Person,
    response: Response,
    body: Annotated[Document, Depends(_document)],
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
) -> JobView:
    document = kind.checked(body, service.settings)
    row = transitions.create(
        service.database, kind.name, document, idempotency_key, service.settings.max_queued, person
    )
    kind.accepted(document, service.settings.job_folder(row.id), service.settings)
    response.headers["Location"] = f"{kind.route}/{row.id}"
    return job_view(service, row)


def router_for(kind: Kind) -> APIRouter:
    """Returns the `submit` route, documented with this kind's name and schema."""
    schema = {"schema": {"$ref": f"#/components/schemas/{kind.schema.__name__}"}}
    # YAML is named in words only, since generators of clients warn of that media type.
    described = "The document. With any Content-Type but JSON's, it is read as YAML."
    body = {"required": True, "description": described, "content": {"application/json": schema}}
    router = APIRouter()
    router.add_api_route(
        "",
        submit,
        methods=["POST"],
        status_code=201,
        name=f"submit_{kind.name}",
        description=kind.__doc__,
        openapi_extra={"requestBody": body},
    )
    return router
