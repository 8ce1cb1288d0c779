"""What the routes work with, and who may use them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

from fastapi import Depends, HTTPException, Path, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from service.jobs import transitions
from service.jobs.cluster import Cluster
from service.jobs.database import Database
from service.jobs.tables import JobRow
from service.jobs.watcher import Watcher
from service.kinds import KINDS, Kind
from service.people import ADMIN, People
from service.settings import Settings
from service.sign_in import SignIn


@dataclass(frozen=True)
class Context:
    settings: Settings
    database: Database
    cluster: Cluster
    mlflow_url: str  # The address that users open, which may differ from the service's own.
    token: str = field(repr=False)  # The administrator's.

    @cached_property
    def sign_in(self) -> SignIn:
        return SignIn(self.token, People(self.settings.home))

    @cached_property
    def watcher(self) -> Watcher:
        return Watcher(self.database, self.settings)

    @cached_property
    def jobs_folder(self) -> str:
        return str(self.settings.job_folder("").path)


async def _context(request: Request) -> Context:
    return request.app.state.context


Service = Annotated[Context, Depends(_context)]

Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


async def require_token(service: Service, request: Request, given: Bearer) -> str:
    """Returns the name of the person whose token, or signed-in browser, sent the request."""
    if not given:
        person = await run_in_threadpool(service.sign_in.by_cookie, request)
    elif service.sign_in.is_admins(given.credentials):  # This needs no file, and so no thread.
        person = ADMIN
    else:
        person = await run_in_threadpool(service.sign_in.by_token, given.credentials)
    if not person:
        detail = (
            "send 'Authorization: Bearer TOKEN', with the server's DPL_TOKEN or DPL_HOME/token, "
            "or with a token from `dpl token create` that has not been revoked"
        )
        detail = "the token is wrong, or has been revoked; " * bool(given) + detail
        raise HTTPException(401, detail, headers={"WWW-Authenticate": "Bearer"})
    return person


Person = Annotated[str, Depends(require_token)]


async def require_admin(person: Person, given: Bearer) -> None:
    """A cookie will not do, since every server on this host is sent it."""
    if person != ADMIN or not given:
        raise HTTPException(403, "only the administrator may manage tokens; send the service's own token")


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


async def _own_job(job: FoundJob, person: Person) -> JobRow:
    if person not in (job.owner, ADMIN):
        raise HTTPException(
            403, f"{job.kind} {job.id} belongs to {job.owner}; ask its owner or the administrator"
        )
    return job


OwnJob = Annotated[JobRow, Depends(_own_job)]
