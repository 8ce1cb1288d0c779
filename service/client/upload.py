"""Sends a job's local files to the service, which asks only for the content that it lacks."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from io import BufferedReader
from pathlib import Path

from dpl_core.disk import is_file
from dpl_core.errors import PATH_ERRORS, InputError, WorkError
from dpl_core.spec.documents import Document
from service.client.connection import SLOW_ANSWER, Connection, Progress, for_each_file
from service.kinds import Kind
from service.kinds.local_files import is_local
from service.uploads import UploadedFile, require_within_limits

MAX_ROUNDS = 5  # One round is enough, unless `dpl gc` frees the files while they are sent.


def upload_files(
    connection: Connection, kind: Kind, document: Document, progress: Progress | None
) -> Document:
    """Uploads the files that a document reads, and returns it with their paths on the service."""
    local = {path: _without_climbing(Path(path)) for path in kind.paths(document) if is_local(Path(path))}
    document = kind.with_paths(document, lambda path: str(local.get(path, path)))
    if not (files := set(map(_without_climbing, kind.local_files(document)))):
        return document
    connection.request("GET", kind.route, params={"limit": 1})  # A wrong address or token shows at once.
    # Each file keeps its whole path, since annotations find their images by the names of folders too.
    folder = _send(connection, {str(file).lstrip("/"): file for file in sorted(files)}, progress)
    moved = {str(path): f"{folder}/{str(path).lstrip('/')}" for path in local.values()}
    return kind.with_paths(document, lambda path: moved.get(path, path))


def absent_paths(kind: Kind, document: Document) -> list[str]:
    """Returns the paths that this machine lacks, which an upload leaves for the service to find."""
    return [path for path in kind.paths(document) if Path(path).is_absolute() and not is_local(Path(path))]


def _send(connection: Connection, files: dict[str, Path], progress: Progress | None) -> str:
    """Offers the files, and sends what is missing, until the service answers with their folder."""
    require_within_limits({name: _size(file) for name, file in files.items()})
    manifest = dict(zip(files, for_each_file("Reading", _described, files.values(), progress), strict=True))
    names = {file["sha256"]: name for name, file in manifest.items()}
    offer = partial(connection.request, "POST", "/v1/uploads", json={"files": manifest}, timeout=SLOW_ANSWER)

    def send(sha256: str) -> None:
        connection.patiently(partial(_put, connection, files[names[sha256]], sha256))

    for _ in range(MAX_ROUNDS):
        answer = connection.patiently(offer).json()
        if answer["folder"]:
            return answer["folder"]
        megabytes = sum(manifest[names[sha256]]["size"] for sha256 in answer["missing"]) / 1e6
        for_each_file(f"Uploading {megabytes:,.1f} MB", send, answer["missing"], progress)
    raise WorkError("the service keeps losing the uploaded files; is `dpl gc` running there again and again?")


def _put(connection: Connection, file: Path, sha256: str) -> None:
    try:
        with _opened(file) as stream:
            connection.request("PUT", f"/v1/uploads/{sha256}", content=stream, timeout=SLOW_ANSWER)
    except Exception:  # A file that changes shows as a wrong digest, a wrong length or a broken connection.
        if _described(file)["sha256"] == sha256:
            raise
        raise InputError(
            f"{file} changed during the upload; submit again, which sends only the rest"
        ) from None


def _described(file: Path) -> UploadedFile:
    with _opened(file) as stream:
        return {"sha256": hashlib.file_digest(stream, "sha256").hexdigest(), "size": stream.tell()}


def _size(file: Path) -> int:
    if not is_file(file):
        raise InputError(f"{file} is not a file, or is a link to nothing; mend or remove it")
    return file.stat().st_size


@contextmanager
def _opened(file: Path) -> Iterator[BufferedReader]:
    try:
        with file.open("rb") as stream:
            yield stream
    except PATH_ERRORS as error:
        raise InputError(f"{file}: {error.strerror}; make it readable, and submit again") from None


def _without_climbing(path: Path) -> Path:
    """Removes each `..` as the system reads it. Links below the last one keep their own names."""
    if ".." not in path.parts:
        return path
    after = len(path.parts) - path.parts[::-1].index("..")
    return Path(*path.parts[:after]).resolve().joinpath(*path.parts[after:])
