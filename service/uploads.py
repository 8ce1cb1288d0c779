"""Keeps uploaded files by their content, under DPL_HOME/uploads.

A blob is one file's bytes, named by their SHA-256. A tree is one upload's folder, in which each file links
to its blob. A job pins the trees that it names by a record in its own folder, so `dpl gc` needs no database.
"""

import errno
import hashlib
import json
import os
import re
import shutil
import stat
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypedDict

from filelock import BaseFileLock, FileLock
from pydantic import Field

from dpl_core.disk import exists, is_dir, matching
from dpl_core.errors import InputError
from dpl_core.store.files import read_json, replacing, write_json
from dpl_core.store.folders import JobFolder

MAX_FILES = 200_000
MAX_FILE_BYTES = 16 * 10**9
MAX_BYTES = 10**12
MAX_NAME_BYTES = 800
MAX_MANIFEST_BYTES = 64 * 2**20
SPARE_BYTES = 10**9  # No upload takes the last of the disk, which running jobs and the database need.
OFFER_SECONDS = 600  # `dpl gc` leaves a tree this long for the job that is about to name it.
DRAFT_SECONDS = 3600  # A half-written blob that has not grown for this long was abandoned.
PIN_FILE = ".uploads.json"
SHA256 = r"^[0-9a-f]{64}$"


class UploadedFile(TypedDict):
    """The SHA-256 of a file's content, and its size in bytes."""

    sha256: Annotated[str, Field(pattern=SHA256)]
    size: Annotated[int, Field(ge=0)]


Manifest = Mapping[str, UploadedFile]  # Each key is a file's path within the upload.


def require_within_limits(sizes: Mapping[str, int]) -> None:
    """Refuses an upload, given each file's size by its name, that is too large or could leave its folder."""
    remedy = "put the data under one of the service's data roots"
    if len(sizes) > MAX_FILES:
        raise InputError(f"an upload has at most {MAX_FILES:,} files, and this has {len(sizes):,}; {remedy}")
    if (total := sum(sizes.values())) > MAX_BYTES:
        raise InputError(f"an upload has at most {MAX_BYTES:,} bytes, and this has {total:,}; {remedy}")
    for name, size in sizes.items():
        require_relative(name)
        require_file_size(name, size)


def require_file_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{name}: an uploaded file has at most {MAX_FILE_BYTES:,} bytes; "
            "put it under one of the service's data roots"
        )


def require_relative(name: str) -> None:
    """Refuses a name that is not a plain path to a file below some folder."""
    if re.search(r"[\0\ud800-\udfff]", name):
        raise InputError(f"{name[:200]!a}: this name is not UTF-8 text; rename the file")
    if len(name.encode()) > MAX_NAME_BYTES or any(len(part.encode()) > 255 for part in name.split("/")):
        raise InputError(f"{name[:200]}: a path has at most {MAX_NAME_BYTES} bytes, and each part 255")
    if {"", ".", ".."} & set(name.split("/")):
        raise InputError(f"'{name}' is not a path inside the folder; write it like day/images/1.png")


@dataclass(frozen=True)
class Uploads:
    root: Path

    @classmethod
    def of(cls, home: Path) -> "Uploads":
        return cls((home / "uploads").resolve())

    @property
    def blobs(self) -> Path:
        return self.root / "blobs"

    @property
    def trees(self) -> Path:
        return self.root / "trees"

    def blob(self, sha256: str) -> Path:
        return self.blobs / sha256[:2] / sha256

    def tree_of(self, path: str) -> Path | None:
        """Returns the tree that a job's path lies in, if it lies in one."""
        match = re.match(rf"{re.escape(str(self.trees))}/([0-9a-f]{{32}})(/|$)", path)
        return self.trees / match[1] if match else None

    def offer(self, manifest: Manifest) -> Path | list[str]:
        """Returns the manifest's tree or, while some of its files have not been sent, their digests."""
        require_within_limits({name: file["size"] for name, file in manifest.items()})
        links = sorted((name, file["sha256"]) for name, file in manifest.items())
        tree = self.trees / hashlib.sha256(json.dumps(links).encode()).hexdigest()[:32]
        with self._locked():
            if missing := {file["sha256"]: file["size"] for file in manifest.values() if not self._has(file)}:
                self._require_room(sum(missing.values()))
                return list(missing)
            if not exists(tree):
                self._link(tree, links)
            os.utime(tree)
        return tree

    @contextmanager
    def receiving(self, sha256: str, size: int) -> Iterator[Callable[[bytes], None]]:
        """Yields a function that takes a blob's bytes. The blob appears only if they have its digest."""
        require_file_size(sha256, size)
        digest = hashlib.sha256()
        with replacing(self.blob(sha256)) as draft, draft.open("wb") as stream:
            self._require_room(size)

            def write(chunk: bytes) -> None:
                digest.update(chunk)
                stream.write(chunk)

            yield write
            if digest.hexdigest() != sha256:
                raise InputError(f"the bytes sent have the SHA-256 {digest.hexdigest()}, not {sha256}")

    def pin(self, trees: Collection[Path], job: JobFolder) -> None:
        """Keeps the trees from `dpl gc` while the job's folder exists."""
        if trees:
            write_json(job.path / PIN_FILE, sorted(tree.name for tree in trees))
        for tree in trees:
            os.utime(tree, (0, 0))  # The offer has been taken up.

    def find_garbage(self, kept: Iterable[JobFolder]) -> list[Path]:
        """Lists the trees that none of the jobs pins, and then the blobs that no other tree links to."""
        trees = sorted(matching(self.trees, "*"))
        # The offers are read before the pins, since `pin` ends an offer only after it has written.
        needed = {tree.name for tree in trees if _is_recent(tree, OFFER_SECONDS)}
        for job in kept:
            with suppress(FileNotFoundError, NotADirectoryError):
                needed.update(read_json(job.path / PIN_FILE))
        linked = {name for tree in needed for name in _linked_blobs(self.trees / tree)}
        return [tree for tree in trees if tree.name not in needed] + [
            blob
            for blob in sorted(matching(self.blobs, "*/*"))
            if blob.name not in linked and not (blob.name.startswith(".") and _is_recent(blob, DRAFT_SECONDS))
        ]

    def remove_garbage(self, shown: Collection[Path], kept: Iterable[JobFolder]) -> list[Path]:
        """Removes, and returns, what was `shown` and is garbage still."""
        if not (confirmed := set(shown)):
            return []
        with self._locked():
            removed = [path for path in self.find_garbage(kept) if path in confirmed]
            for path in removed:
                if is_dir(path):  # Renamed first, so that a crash leaves no half of a tree under its name.
                    shutil.rmtree(path.rename(self._draft_tree()))
                else:
                    path.unlink(missing_ok=True)
        return removed

    def _has(self, file: UploadedFile) -> bool:
        with suppress(FileNotFoundError):
            return self.blob(file["sha256"]).stat().st_size == file["size"]
        return False

    def _link(self, tree: Path, links: Iterable[tuple[str, str]]) -> None:
        (draft := self._draft_tree()).mkdir(parents=True)
        try:
            for name, sha256 in links:
                (link := draft / name).parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(os.path.relpath(self.blob(sha256), link.parent))
            draft.rename(tree)
        except (FileExistsError, NotADirectoryError):
            raise InputError(f"{name}: another file has this name, or its folder's; rename one") from None
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _draft_tree(self) -> Path:
        return self.trees / f".{uuid.uuid4().hex}"

    def _require_room(self, size: int) -> None:
        if size > (room := max(0, shutil.disk_usage(self.root).free - SPARE_BYTES)):
            raise OSError(errno.ENOSPC, f"{size:,} bytes are to be sent, and there is room for {room:,}")

    def _locked(self) -> BaseFileLock:
        """Keeps `dpl gc` from removing a blob that a new tree is about to link to."""
        self.root.mkdir(parents=True, exist_ok=True)
        return FileLock(self.root / ".lock")


def _linked_blobs(folder: Path) -> Iterator[str]:
    for path in matching(folder, "*"):
        yield from [path.readlink().name] if stat.S_ISLNK(path.lstat().st_mode) else _linked_blobs(path)


def _is_recent(path: Path, seconds: float) -> bool:
    with suppress(FileNotFoundError):
        return time.time() - path.stat().st_mtime < seconds
    return False
