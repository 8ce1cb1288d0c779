"""The lease: the right of one owner to work on an attempt or a stage, for as long as it keeps renewing it.

A lease is a file on the shared filesystem. Its text names the owner, and its time is the last renewal. It
expires when a watcher has seen no renewal for a while, so no two machines' clocks are compared.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from dpl_core.background import repeating
from dpl_core.errors import StoppedError

RENEWAL_SECONDS = 2.0


@dataclass(frozen=True)
class Lease:
    """One owner's view of a lease, which it may or may not hold."""

    path: Path
    owner: str

    def acquire(self, *, expired: bool = False) -> bool:
        """Takes the lease and returns True, unless another owner holds it and it has not `expired`."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_name(".lock")):
            if is_free := expired or self._holder() in ("", self.owner):
                self.path.write_text(self.owner)
        return is_free

    def is_held(self) -> bool:
        return self._holder() == self.owner

    @contextmanager
    def renewing(self) -> Iterator[None]:
        """Renews the lease in the background, and gives it up at the end. Neither needs free disk space."""
        self._renew()
        try:
            with repeating(self._renew, RENEWAL_SECONDS):
                yield
        finally:
            if self.is_held():
                self.path.unlink(missing_ok=True)

    def revoke(self) -> None:
        """Takes the lease from its owner. Renewals still show, so a watcher sees when the owner has ended."""
        with suppress(FileNotFoundError):
            if self.is_held() and (renewed := self.renewed_at()) is not None:
                os.truncate(self.path, 0)
                os.utime(self.path, ns=(renewed, renewed))

    def renewed_at(self) -> int | None:
        """The time of the last renewal, by the file server's clock. None if the lease was given up."""
        with suppress(FileNotFoundError), self.path.open("rb") as stream:  # NFS would cache a `stat`.
            return os.fstat(stream.fileno()).st_mtime_ns
        return None

    def _renew(self) -> None:
        with suppress(OSError):
            os.utime(self.path)

    def _holder(self) -> str:
        with suppress(FileNotFoundError):
            return self.path.read_text()
        return ""


def require_lease(lease: Lease | None) -> None:
    """Stops an attempt whose lease is gone. `dpl run` has no attempts, and passes None."""
    if lease and not lease.is_held():
        raise StoppedError("the job was paused, cancelled or given to another attempt")
