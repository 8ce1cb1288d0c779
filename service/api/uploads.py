"""The routes that take a job's files from a machine that the service cannot see."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path as FilePath
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Path, Request
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.requests import ClientDisconnect

from dpl_core.errors import InputError
from service.api.context import Service
from service.api.errors import PROBLEM_RESPONSE
from service.uploads import MAX_MANIFEST_BYTES, SHA256, UploadedFile, Uploads

router = APIRouter(prefix="/v1/uploads", tags=["uploads"], responses={507: PROBLEM_RESPONSE})

MAX_PROBLEMS = 10
EXAMPLE = {
    "files": {
        "notes/hello.txt": {
            "sha256": "2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824",
            "size": 5,
        }
    }
}


class Upload(BaseModel):
    """The files that are to lie in one folder on the service."""

    model_config = ConfigDict(extra="forbid")

    files: dict[str, UploadedFile] = Field(min_length=1, description="Each file, by its path in the folder")


class UploadState(BaseModel):
    missing: list[str] = Field(description="The SHA-256 of each file that is still to be sent")
    folder: str | None = Field(description="The folder for a job's paths to name, once nothing is missing")


# No route declares its body to FastAPI, which would read all of it before the token is checked.
MANIFEST_BODY = {"application/json": {"schema": {"$ref": f"#/components/schemas/{Upload.__name__}"}}}
FILE_BODY = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


async def _declared_size(request: Request) -> int:
    """Returns the body's length. The HTTP server passes on no more bytes than that."""
    if "transfer-encoding" in request.headers:
        raise HTTPException(411, "send the body with a Content-Length, not in chunks")
    return int(request.headers.get("content-length", 0))


Size = Annotated[int, Depends(_declared_size)]


@router.post("", openapi_extra={"requestBody": {"required": True, "content": MANIFEST_BODY}})
async def offer_upload(service: Service, request: Request, size: Size) -> UploadState:
    """Says which of the files the service lacks. Send those, and ask again to get their folder."""
    if size > MAX_MANIFEST_BYTES:
        raise HTTPException(413, f"the list of files is larger than {MAX_MANIFEST_BYTES:,} bytes")
    with _transfer():
        upload = await run_in_threadpool(_parsed, await request.body())
        answer = await run_in_threadpool(Uploads.of(service.settings.home).offer, upload.files)
    if isinstance(answer, FilePath):
        return UploadState(missing=[], folder=str(answer))
    return UploadState(missing=answer, folder=None)


@router.put(
    "/{sha256}", status_code=204, openapi_extra={"requestBody": {"required": True, "content": FILE_BODY}}
)
async def upload_file(
    service: Service, request: Request, size: Size, sha256: Annotated[str, Path(pattern=SHA256)]
) -> None:
    """Stores one file, if its bytes have this SHA-256. A transfer that breaks leaves nothing behind."""
    with _transfer():
        receiving = Uploads.of(service.settings.home).receiving(sha256, size)
        async with contextmanager_in_threadpool(receiving) as write:
            async for chunk in request.stream():
                if chunk:
                    await run_in_threadpool(write, chunk)


def _parsed(body: bytes) -> Upload:
    try:
        return Upload.model_validate_json(body)
    except ValidationError as error:
        details = error.errors(include_input=False)[:MAX_PROBLEMS]
        raise InputError(
            *(f"{'.'.join(map(str, each['loc'])) or 'the body'}: {each['msg']}" for each in details)
        ) from None


@contextmanager
def _transfer() -> Iterator[None]:
    """Answers for a broken connection and for a full disk, neither of which is a bug."""
    try:
        yield
    except ClientDisconnect:
        raise HTTPException(400, "the connection broke; send the request again") from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        remedy = "Free some, for example with `dpl gc`, and upload again: what has been sent is kept."
        raise HTTPException(507, f"the service's disk lacks room ({error.strerror}). {remedy}") from None
