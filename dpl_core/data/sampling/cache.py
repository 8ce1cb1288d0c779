"""Keeps decoded images and labels, at the working size, for the next epoch."""

from collections.abc import Callable, Hashable
from pathlib import Path

import numpy as np
from cachetools import LRUCache

MAX_BYTES = 512 * 2**20
# One for the process, since a job's trainings read the same files.
_ARRAYS: LRUCache[Hashable, np.ndarray] = LRUCache(MAX_BYTES, getsizeof=lambda array: array.nbytes)


def decoded(path: Path, reading: Hashable, decode: Callable[[], np.ndarray]) -> np.ndarray:
    """`reading` tells apart the ways to read one file. A file that has changed is read again."""
    try:
        status = path.stat()
    except OSError:
        return decode()  # The decoder raises the error that explains this.
    key = (path, reading, status.st_ino, status.st_mtime_ns, status.st_size)
    if (array := _ARRAYS.get(key)) is None:
        array = decode()
        array.flags.writeable = False
        if array.nbytes <= _ARRAYS.maxsize:
            _ARRAYS[key] = array
    return array
