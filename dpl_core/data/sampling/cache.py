"""Keeps decoded images and labels, at the working size, for the next epoch."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

MAX_BYTES = 512 * 2**20


@dataclass
class DecodedFiles:
    """A least-recently-used cache of arrays, bounded so that memory does not grow with the data."""

    arrays: OrderedDict[Hashable, np.ndarray] = field(default_factory=OrderedDict)
    size: int = 0

    def read(self, path: Path, reading: Hashable, decode: Callable[[], np.ndarray]) -> np.ndarray:
        """`reading` tells apart the ways to read one file. A file that has changed is read again."""
        try:
            status = path.stat()
        except OSError:
            return decode()  # The decoder raises the error that explains this.
        key = (path, reading, status.st_ino, status.st_mtime_ns, status.st_size)
        if key in self.arrays:
            self.arrays.move_to_end(key)
            return self.arrays[key]
        array = self.arrays[key] = decode()
        array.flags.writeable = False
        self.size += array.nbytes
        while self.size > MAX_BYTES:
            self.size -= self.arrays.popitem(last=False)[1].nbytes
        return array


DECODED = DecodedFiles()  # One for the process, since a job's trainings read the same files.
