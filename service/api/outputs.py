"""The log and artifacts of every kind of job, and a sweep's table."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query
from fastapi.responses import FileResponse, PlainTextResponse, Response
from pydantic import BaseModel, Field

from dpl_core.disk import exists, is_dir, is_file
from dpl_core.spec.sweep import Sweep
from dpl_core.store.files import file_digest
from dpl_core.sweeps.folder import SweepFolder
from dpl_core.sweeps.formats import FORMATS
from dpl_core.sweeps.table import build_table
from service.api.context import Context, FoundJob, Service
from service.api.results import SweepTable
from service.jobs.tables import JobRow
from service.kinds import KINDS

router = APIRouter(prefix="/{id}")
sweep_router = APIRouter(prefix="/v1/sweeps/{id}", tags=["sweeps"])

MAX_LOG_BYTES = 2**20
BYTES = {"schema": {"type": "string", "format": "binary"}}
ANY_FILE = {"content": {"application/octet-stream": BYTES, "*/*": BYTES}}
ANY_TABLE = {"model": SweepTable, "content": {each.media_type: {} for each in FORMATS.values()}}


class Artifacts(BaseModel):
    items: list[str] = Field(description="Each file's path, relative to the job's folder")


class Checksum(BaseModel):
    sha256: str


@router.get("/logs", response_class=PlainTextResponse)
def get_logs(service: Service, job: FoundJob, offset: Annotated[int, Query(ge=0, lt=2**40)] = 0) -> Response:
    """Returns up to 1 MiB of the log from a byte offset. `X-Next-Offset` gives the next offset."""
    content, path = b"", service.settings.job_folder(job.id).log
    if exists(path):
        with path.open("rb") as stream:
            stream.seek(offset)
            content = stream.read(MAX_LOG_BYTES)
    content = content[: content.rfind(b"\n") + 1] or content
    return PlainTextResponse(content, headers={"X-Next-Offset": str(offset + len(content))})


@router.get("/artifacts")
def list_artifacts(service: Service, job: FoundJob) -> Artifacts:
    """Lists the files that the job has delivered so far."""
    return Artifacts(items=list(_names(service, job)))


@router.get("/artifacts/{path:path}", response_class=FileResponse, responses={200: ANY_FILE})
def get_artifact(service: Service, job: FoundJob, path: str) -> Response:
    """Returns one of the files that the job has delivered."""
    return FileResponse(_artifact(service, job, path), headers={"Content-Security-Policy": "sandbox"})


@router.get("/checksums/{path:path}")
def get_checksum(service: Service, job: FoundJob, path: str) -> Checksum:
    """Returns an artifact's SHA-256, by which a client can tell whether it has that file already."""
    return Checksum(sha256=file_digest(_artifact(service, job, path)))


@sweep_router.get("/table", responses={200: ANY_TABLE})
def get_table(
    service: Service, job: FoundJob, format: Literal["json", "csv", "markdown", "latex"] = "json"
) -> Response:
    """Returns the sweep's table, with the trials that have ended so far."""
    table = build_table(Sweep(**job.document), SweepFolder(service.settings.job_folder(job.id).path))
    return Response(FORMATS[format].write(table), media_type=FORMATS[format].media_type)


def _artifact(service: Context, job: JobRow, name: str) -> Path:
    """Finds one artifact without listing the others, of which a prediction has thousands."""
    folder = service.settings.job_folder(job.id)
    path = folder.path / name
    if (
        all(part and not part.startswith(".") for part in name.split("/"))
        and not set(KINDS[job.kind].artifacts(folder)).isdisjoint([path, *path.parents])
        and is_file(path)
        and _has_no_link(path, folder.path)
    ):
        return path
    some = ", ".join(islice(_names(service, job), 20)) or "none yet"
    raise HTTPException(404, f"there is no artifact '{name}'; there are {some}")


def _names(service: Context, job: JobRow) -> Iterator[str]:
    folder = service.settings.job_folder(job.id)
    for path in KINDS[job.kind].artifacts(folder):
        if _has_no_link(path, folder.path):
            yield from _files(path, path.relative_to(folder.path).as_posix())


def _files(path: Path, name: str) -> Iterator[str]:
    """Names a file, or those in a folder. Hidden ones are drafts, and a link could lead anywhere."""
    if is_file(path):
        yield name
    elif is_dir(path):
        for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
            if not (entry.name.startswith(".") or entry.is_symlink()):
                yield from _files(Path(entry), f"{name}/{entry.name}")


def _has_no_link(path: Path, folder: Path) -> bool:
    return Path(os.path.realpath(path)) == folder.resolve() / path.relative_to(folder)
