"""An attempt may write to its job's folder only for as long as its lease, a file, is there."""

from pathlib import Path

from dpl_core.errors import StoppedError


def require_lease(lease: Path | None) -> None:
    try:
        if lease:
            lease.open("rb").close()  # Opening makes NFS ask its server.
    except FileNotFoundError:
        raise StoppedError("the job was paused, cancelled or given to another attempt") from None
