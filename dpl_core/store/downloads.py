"""This node's copies of objects in buckets. They are named by version, so any may be deleted at any time."""

import hashlib
import logging
import math
import os
import random
import threading
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from dpl_core.background import pipelined
from dpl_core.errors import BucketError, InputError, is_transient
from dpl_core.spec import s3
from dpl_core.spec.buckets import BucketPath
from dpl_core.store.eviction import evict

logger = logging.getLogger(__name__)

DEFAULT_GB = 20
IN_USE_SECONDS = 30  # A copy stays this long, so that whoever asked for it can open it.
WARMED_SHARE = 0.9  # Warming stops short of the cap, or it would evict what it has just fetched.
WARMING_THREADS = 8

_unchecked_bytes = 0  # Room is made for many files at once, since that lists the whole cache.


def on_disk(path: Path) -> Path:
    """Returns a local file with the content of `path`, which is `path` itself unless it lies in a bucket."""
    if not isinstance(path, BucketPath) or (version := path.version()) is None:
        return path
    copy = _copy_of(path, version)
    with suppress(OSError):
        os.utime(copy)
        return copy
    try:
        return _download(path, version.size)
    except OSError as error:
        if is_transient(error) or error.filename == str(path):
            raise
        raise BucketError(  # As an `OSError`, it would be taken for a fault of the object.
            f"the cache of buckets in {_folder()} cannot be written ({error.strerror}). "
            "Set DPL_CACHE_DIR to a folder with room, or lower DPL_CACHE_GB, and resume the job."
        ) from None


def warm(paths: Iterable[Path]) -> threading.Thread:
    """Starts to fetch in the background as many of these files as the cache holds."""
    thread = threading.Thread(target=_warm, args=[paths], daemon=True)
    thread.start()
    return thread


def cache_variables() -> dict[str, str]:
    """Returns the operator's settings of the cache, for a child process with another home and folder."""
    values = {"DPL_CACHE_DIR": str(_folder().parent), "DPL_CACHE_GB": str(_cap() / 1e9)}
    return {name: value for name, value in values.items() if os.environ.get(name)}


def _folder() -> Path:
    return Path(os.environ.get("DPL_CACHE_DIR") or user_cache_path("dpl")).expanduser().absolute() / "buckets"


def _cap() -> int:
    with suppress(ValueError):
        if 0 < (gigabytes := float(os.environ.get("DPL_CACHE_GB") or DEFAULT_GB)) < math.inf:
            return round(gigabytes * 1e9)
    raise InputError("DPL_CACHE_GB: give a number above 0, such as 20")


def _copy_of(path: BucketPath, version: s3.Object) -> Path:
    name = hashlib.sha256(f"{path} {version.size} {version.etag}".encode()).hexdigest()[:32]
    return _folder() / f"{name}{path.suffix[:16]}"  # Loaders of weights go by the extension.


def _download(path: BucketPath, size: int) -> Path:
    global _unchecked_bytes
    folder = _folder()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if _unchecked_bytes < size:
        _unchecked_bytes = max(size, _cap() // 100)
        evict(folder.iterdir(), _cap() - _unchecked_bytes, IN_USE_SECONDS)
    _unchecked_bytes -= size
    draft = folder / f".{uuid.uuid4().hex}"
    try:
        with draft.open("wb") as stream:
            version = s3.download(path.bucket, path.key, stream)
            os.fsync(stream.fileno())  # Otherwise a power cut can leave an empty copy under the right name.
        return draft.replace(_copy_of(path, version))
    finally:
        draft.unlink(missing_ok=True)


def _warm(paths: Iterable[Path]) -> None:
    try:
        wanted, room = [], WARMED_SHARE * _cap()
        for path in dict.fromkeys(path for path in paths if isinstance(path, BucketPath)):
            if (room := room - path.stat().st_size) < 0:
                break
            wanted.append(path)
        random.Random().shuffle(wanted)  # The workers of one node then fetch different files.
        list(pipelined(on_disk, wanted, WARMING_THREADS))
    except Exception as error:  # Whoever reads the file will meet the error too, and report it.
        logger.debug("Stopped warming the cache of buckets: %s", error)
