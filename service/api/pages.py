"""The jobs page, and signing a browser in. The page's files are in `service/web`, and it reads `/v1`."""

from pathlib import Path
from typing import Any

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from sqlalchemy import select

from dpl_core.spec.sweep import Sweep
from dpl_core.sweeps.folder import SweepFolder
from dpl_core.sweeps.formats import HEADINGS, overview
from dpl_core.sweeps.table import build_table
from service.api.context import Person, Service, require_token
from service.jobs import transitions
from service.jobs.tables import JobRow
from service.kinds import KINDS
from service.people import ADMIN
from workers.tracking.view import runs_url

router = APIRouter(include_in_schema=False)

MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
WEB = Path(__file__).parents[1] / "web"
FILES = {path.name: path.read_bytes() for path in WEB.iterdir() if path.suffix in MEDIA_TYPES}
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",  # The browser then refuses to turn any text into markup.
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


@router.get("/")
async def jobs_page(service: Service, request: Request, token: str | None = None) -> Response:
    bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
    if token is None and (service.sign_in.by_token(bearer) or service.sign_in.by_cookie(request)):
        return await page_file("index.html")
    return await service.sign_in.answer(request, token)


@router.post("/")
async def sign_in(service: Service, request: Request) -> Response:
    return await service.sign_in.answer(request, None)


@router.get("/page/session")
def get_session(service: Service, person: Person) -> dict[str, Any]:
    """Tells the page who is signed in, and what it would otherwise have to repeat of the service's code."""
    newest = select(JobRow.mlflow_experiment_id).where(JobRow.mlflow_run_id.is_not(None))
    with service.database() as session:
        experiment_id = session.scalar(newest.order_by(JobRow.number.desc()).limit(1))
    return {
        "person": person,
        "is_admin": person == ADMIN,
        "kinds": [kind.name for kind in KINDS.values() if kind.is_listed],
        "headings": HEADINGS,
        "mlflow": runs_url(service.mlflow_url, experiment_id) if experiment_id else service.mlflow_url,
    }


@router.delete("/page/session", status_code=204, dependencies=[Depends(require_token)])
def sign_out(service: Service, response: Response) -> None:
    service.sign_in.sign_out(response)


@router.get("/page/sweeps/{job_id}", dependencies=[Depends(require_token)])
def get_overview(service: Service, job_id: str) -> dict[str, Any]:
    """Returns the first sheet of a sweep's table, with its cells as text."""
    job = transitions.find(service.database, job_id) if job_id.isalnum() else None
    if job is None or job.kind != "sweep":
        raise HTTPException(404, "there is no such sweep")
    folder = SweepFolder(service.settings.job_folder(job.id).path)
    return overview(build_table(Sweep(**job.document), folder))._asdict()


@router.get("/page/{name}")
async def page_file(name: str) -> Response:
    if name not in FILES:
        raise HTTPException(404, "the page has no such file")
    return Response(FILES[name], media_type=MEDIA_TYPES[Path(name).suffix], headers=HEADERS)
