"""Showing through the shared filesystem that a process lives. No two machines' clocks are compared."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from dpl_core.background import repeating

BEAT_SECONDS = 2.0


def beating(paths: Sequence[Path]) -> AbstractContextManager[None]:
    """Touches the files, which still works on a full disk."""

    def beat() -> None:
        for path in paths:
            with suppress(OSError):
                path.touch()

    beat()
    return repeating(beat, BEAT_SECONDS)


def last_beat(path: Path) -> int | None:
    try:
        with path.open("rb") as stream:  # Opening makes NFS ask its server, where `stat` would use a cache.
            return os.fstat(stream.fileno()).st_mtime_ns
    except FileNotFoundError:
        return None
