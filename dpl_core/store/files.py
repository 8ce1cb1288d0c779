"""Writes that a crash cannot leave half done."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dpl_core.disk import is_dir, is_file
from dpl_core.store.downloads import on_disk


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a private path to write a file or folder at, and renames it to `path` when all is written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield draft
        flush(draft)
        if is_dir(draft) and is_dir(path):
            shutil.rmtree(path)
        draft.replace(path)
    finally:
        shutil.rmtree(draft) if is_dir(draft) else draft.unlink(missing_ok=True)


def flush(path: Path) -> None:
    """Forces files to disk. Otherwise a power cut can keep a rename and lose the bytes behind it."""
    for file in path.iterdir() if is_dir(path) else [path]:
        with file.open("rb") as stream:
            os.fsync(stream.fileno())


def write_json(path: Path, document: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(document, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def size_of(path: Path) -> int:
    size = 0
    for file in (path, *path.rglob("*")):
        with suppress(FileNotFoundError):
            size += file.stat().st_size * is_file(file)
    return size


def file_digest(path: Path) -> str:
    with on_disk(path).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
