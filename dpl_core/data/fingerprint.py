"""Telling, without reading them, that a job's files are as they were."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from dpl_core.data.layouts import list_files, locate
from dpl_core.data.listing import Roots, list_pictures
from dpl_core.errors import InputError
from dpl_core.plan.spec import Job


def fingerprint(job: Job, roots: Roots) -> str | None:
    """Of the data blocks, and each file's name, size and times. None if some cannot be listed."""
    digest = hashlib.sha256(job.data_blocks().encode())
    try:
        for path in _files(job, roots):
            status = path.stat()
            digest.update(os.fsencode(f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\0"))
    except (InputError, OSError):
        return None
    return digest.hexdigest()


def _files(job: Job, roots: Roots) -> Iterator[Path]:
    listings = [list_pictures(job.target.audit_labels, roots)] if job.target.audit_labels else []
    for role, data in job.data().items():
        places = locate(data, roots)
        yield from filter(None, [places.table])
        listings += filter(None, list_files(places, roots, labelled=role != "target"))
    yield from (listing.folder / name for listing in listings for name in listing.names)
