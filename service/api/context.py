"""What the routes work with, and who may use them."""

import secrets
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, HTTPException, Path, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from service.jobs import transitions
from service.jobs.cluster import Cluster
from service.jobs.database import Database
from service.jobs.tables import JobRow
from service.kinds import KINDS, Kind
from service.settings import Settings


@dataclass(frozen=True)
class Context:
    settings: Settings
    database: Database
    cluster: Cluster
    mlflow_url: str  # The address that users open, which may differ from the service's own.
    token: str = field(repr=False)


async def _context(request: Request) -> Context:
    return request.app.state.context


Service = Annotated[Context, Depends(_context)]


async def require_token(
    service: Service,
    given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> None:
    if not (given and secrets.compare_digest(given.credentials.encode(), service.token.encode())):
        detail = "send 'Authorization: Bearer TOKEN', with the server's DPL_TOKEN or DPL_HOME/token"
        raise HTTPException(401, detail, headers={"WWW-Authenticate": "Bearer"})


async def _kind(request: Request) -> Kind:
    """Returns the kind that the path names, since all kinds share the same route functions."""
    return next(kind for kind in KINDS.values() if f"{request.url.path}/".startswith(f"{kind.route}/"))


RouteKind = Annotated[Kind, Depends(_kind)]


def find_job(service: Service, kind: RouteKind, job_id: Annotated[str, Path(alias="id")]) -> JobRow:
    job = transitions.find(service.database, job_id) if job_id.isalnum() else None
    if job is None or job.kind != kind.name:
        raise HTTPException(
            404, f"there is no {kind.name} '{job_id}'; `dpl jobs` or GET {kind.route} lists them"
        )
    return job


FoundJob = Annotated[JobRow, Depends(find_job)]
