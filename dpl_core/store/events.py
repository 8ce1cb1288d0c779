"""A job's append-only event log: one JSON object a line, addressed by byte offset."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from dpl_core.store.leases import Lease, require_lease

Event = dict[str, Any]

TAIL_BYTES = (4 * 1024, 256 * 1024)  # How far `latest` looks back: first a little, then further.


@dataclass(frozen=True)
class EventLog:
    path: Path
    lease: Lease | None = None  # Of the attempt that writes. Without it, nothing more is appended.
    listener: Callable[[Event], None] | None = None

    def append(self, kind: str, **details: Any) -> None:
        require_lease(self.lease)
        event = {"type": kind, "time": time.time(), **details}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # An attempt's workers may be on several nodes, whose appends would overwrite each other on NFS.
        lock = FileLock(self.lease.path.with_name("events.lock")) if self.lease else nullcontext()
        with lock, self.path.open("ab", buffering=0) as stream:
            # The leading newline closes any line that a killed writer left unfinished.
            stream.write(f"\n{json.dumps(event, allow_nan=False)}\n".encode())
        if self.listener:
            self.listener(event)

    def report_progress(
        self, stage: str, fraction: float, step: int = 0, steps: int = 1, **details: Any
    ) -> None:
        """Appends a `progress` event for work outside the plan's stages, which has no ETA."""
        self.append(
            "progress", stage=stage, step=step, steps=steps, fraction=fraction, eta_seconds=None, **details
        )

    def read(self, offset: int = 0) -> Iterator[tuple[int, Event]]:
        """Yields each whole event after `offset`, with the offset at which to go on."""
        with suppress(FileNotFoundError), self.path.open("rb") as stream:
            stream.seek(offset)
            for line in stream:
                if not line.endswith(b"\n"):
                    return
                offset += len(line)
                try:
                    event = json.loads(line) if line.startswith(b'{"type"') else None
                except ValueError:
                    continue
                if event:
                    yield offset, event

    def latest(self, kind: str, since: int = 0) -> Event | None:
        """Returns the last event of a kind, if it lies near the end of the log and after `since`."""
        size = self.size()
        for start in sorted({max(since, size - tail) for tail in TAIL_BYTES}, reverse=True):
            if found := [event for _, event in self.read(start) if event["type"] == kind]:
                return found[-1]
        return None

    def size(self) -> int:
        """The log's length in bytes. NFS caches what `stat` says, but asks its server at each `open`."""
        with suppress(FileNotFoundError), self.path.open("rb") as stream:
            return stream.seek(0, os.SEEK_END)
        return 0
