"""Keeps a cache of files within its size."""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def evict(paths: Iterable[Path], down_to: int, in_use_seconds: float) -> bool:
    """Deletes the least recently used files until the rest fit in `down_to` bytes, and says if they do.

    Files that were used within the last `in_use_seconds` stay.
    """
    files = []
    for path in paths:
        with suppress(FileNotFoundError):
            status = path.stat()
            files.append((status.st_mtime, status.st_size, path))
    total = sum(size for _, size, _ in files)
    for used_at, size, path in sorted(files):
        if total <= down_to or time.time() - used_at < in_use_seconds:
            break
        path.unlink(missing_ok=True)
        total -= size
    return total <= down_to
