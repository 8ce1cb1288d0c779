"""The log and artifacts of a job or sweep, and a sweep's table."""

from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query
from fastapi.responses import FileResponse, PlainTextResponse, Response

from dpl_core.spec.sweep import Sweep
from dpl_core.sweeps.folder import SweepFolder
from dpl_core.sweeps.formats import FORMATS
from dpl_core.sweeps.table import build_table
from service.api.context import Context, FoundJob, Service
from service.jobs.tables import JobRow
from service.kinds import KINDS

router = APIRouter(prefix="/{id}")
sweep_router = APIRouter(prefix="/v1/sweeps/{id}", tags=["sweeps"])

MAX_LOG_BYTES = 2**20


@router.get("/logs", response_class=PlainTextResponse)
def get_logs(service: Service, job: FoundJob, offset: Annotated[int, Query(ge=0, lt=2**40)] = 0) -> Response:
    """Returns up to 1 MiB of the log from a byte offset. `X-Next-Offset` gives the next offset."""
    content, path = b"", service.settings.job_folder(job.id).log
    if path.exists():
        with path.open("rb") as stream:
            stream.seek(offset)
            content = stream.read(MAX_LOG_BYTES)
    content = content[: content.rfind(b"\n") + 1] or content
    return PlainTextResponse(content, headers={"X-Next-Offset": str(offset + len(content))})


@router.get("/artifacts")
def list_artifacts(service: Service, job: FoundJob) -> dict[str, list[str]]:
    return {"items": list(_artifacts(service, job))}


@router.get("/artifacts/{path:path}", response_class=FileResponse)
def get_artifact(service: Service, job: FoundJob, path: str) -> Response:
    artifacts = _artifacts(service, job)
    if path not in artifacts:
        raise HTTPException(
            404,
            f"there is no artifact '{path}'; there are {', '.join(list(artifacts)[:20]) or 'none yet'}",
        )
    return FileResponse(artifacts[path], headers={"Content-Security-Policy": "sandbox"})


@sweep_router.get("/table", responses={200: {"content": {each.media_type: {} for each in FORMATS.values()}}})
def get_table(
    service: Service, job: FoundJob, format: Literal["json", "csv", "markdown", "latex"] = "json"
) -> Response:
    """Returns the sweep's table, with the trials that have ended so far."""
    table = build_table(Sweep(**job.document), SweepFolder(service.settings.job_folder(job.id).path))
    return Response(FORMATS[format].write(table), media_type=FORMATS[format].media_type)


def _artifacts(service: Context, job: JobRow) -> dict[str, Path]:
    """A request only picks from this list, so no spelling of a path can reach another file."""
    folder = service.settings.job_folder(job.id)
    return {
        path.relative_to(folder.path).as_posix(): path
        for path in KINDS[job.kind].artifacts(folder)
        if path.is_file() and path.resolve().is_relative_to(folder.path.resolve())
    }
