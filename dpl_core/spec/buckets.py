"""Paths in object storage, which can be listed and read as local ones are."""

import errno
import io
import os
import posixpath
import re
import stat
import zlib
from collections.abc import Generator
from pathlib import Path, PosixPath
from typing import Any, NamedTuple, Self

from dpl_core import disk
from dpl_core.spec import s3

# `Path` turns the two slashes into one, and a `BucketPath` that is passed to `Path` starts with a third.
_SPELLING = re.compile(r"/?s3:/+(.*)", re.IGNORECASE | re.DOTALL)
_listings: dict["BucketPath", dict[str, s3.Object | None]] = {}


class _Status(NamedTuple):
    """The fields of `os.stat_result` by which a change is noticed. The last three stand for the ETag."""

    st_mode: int
    st_size: int = 0
    st_ino: int = 0
    st_mtime_ns: int = 0
    st_ctime_ns: int = 0


class BucketPath(PosixPath):
    """A path that is spelt `s3://bucket/key`. Its parts are `/`, `s3:`, the bucket and the key's parts.

    `os` and other libraries cannot open it; give them `on_disk(path)`.
    """

    def __str__(self) -> str:
        return f"s3://{'/'.join(self.parts[2:])}"

    @property
    def bucket(self) -> str:
        return self.parts[2]

    @property
    def key(self) -> str:
        return "/".join(self.parts[3:])

    @property
    def _prefix(self) -> str:
        return self.key and f"{self.key}/"

    def version(self) -> s3.Object | None:
        """Returns the object as its folder was last listed, or None for a folder."""
        if not self.key or self in _listings:
            return None
        with s3.process_lock():  # Threads that read one folder list it once.
            if (listing := _listings.get(self.parent)) is None:
                # Credentials for a data root need not allow listing the folder above it.
                if s3.has_children(self.bucket, self._prefix):
                    return None
                listing = self.parent._list()
        if self.name not in listing:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        return listing[self.name]

    def _list(self) -> dict[str, s3.Object | None]:
        listing = s3.children(self.bucket, self._prefix)
        if listing:
            _listings[self] = listing
        return listing

    def iterdir(self) -> Generator[Self, None, None]:
        yield from (self / name for name in self._list())

    def stat(self, **_: Any) -> Any:
        if (found := self.version()) is None:
            return _Status(stat.S_IFDIR)
        return _Status(stat.S_IFREG, found.size, *[zlib.crc32(found.etag.encode())] * 3)

    def exists(self, **_: Any) -> bool:
        return disk.exists(self)

    def is_dir(self, **_: Any) -> bool:
        return disk.is_dir(self)

    def is_file(self, **_: Any) -> bool:
        return disk.is_file(self)

    def is_symlink(self) -> bool:
        return False

    def resolve(self, strict: bool = False) -> Self:
        return type(self)("/s3:", posixpath.normpath(posixpath.join("/", *self.parts[2:])).lstrip("/"))

    def open(self, mode: str = "r", buffering: int = -1, *arguments: Any, **options: Any) -> Any:
        """Reads the whole object into memory, which suits small files."""
        if mode not in ("r", "rb"):
            raise io.UnsupportedOperation(f"{self} can only be read")
        s3.download(self.bucket, self.key, content := io.BytesIO())
        content.seek(0)
        return content if mode == "rb" else io.TextIOWrapper(content, *arguments, **options)


def as_path(given: str | os.PathLike[str]) -> Path:
    """Returns a `BucketPath` for `s3://...`, even once `Path` has respelt it, and otherwise a local path."""
    if match := _SPELLING.fullmatch(os.fspath(given)):
        return BucketPath("/s3:", match[1]).resolve()
    return Path(given)


def forget_listings() -> None:
    """Makes this process see the buckets as they are now."""
    _listings.clear()
