"""Writes a list of jobs as JSON, in about the time that one job's status takes.

Most of a job's view comes from its files, and cannot change once the job is at rest. That part is rendered
once, and kept in memory and in the job's folder. A list joins it to the few fields that come from SQL.
"""

import hashlib
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cachetools import LRUCache
from pydantic_core import to_json
from sqlalchemy import Row, select

from dpl_core.disk import exists
from dpl_core.store.files import replacing
from service.api.context import Context
from service.api.schemas import JobView, job_view, live_fields
from service.jobs.tables import ENDED, JobRow, State

# What `live_fields` and this module read of a job.
SLIM_JOBS = select(
    *(JobRow.number, JobRow.id, JobRow.kind, JobRow.owner, JobRow.state, JobRow.version, JobRow.updated_at),
    *(JobRow.waiting_for, JobRow.mirrored_version),
    *(JobRow.mlflow_experiment_id, JobRow.mlflow_run_id, JobRow.mlflow_error),
)
SHAPE = hashlib.sha256(to_json(JobView.model_json_schema())).hexdigest()[:8]  # An upgrade may change it.
MEMORY_BYTES = 32 * 2**20

_kept: LRUCache[str, bytes] = LRUCache(MEMORY_BYTES, getsizeof=len)
_lock = threading.Lock()


def page_json(service: Context, rows: Sequence[Row[Any]], next_cursor: str | None) -> bytes:
    """Returns a `JobPage` of rows from `SLIM_JOBS`."""
    items = {row.number: _recalled(service, row) for row in rows}
    if missing := [number for number, item in items.items() if not item]:
        with service.database() as session:
            jobs = session.scalars(select(JobRow).where(JobRow.number.in_(missing))).all()
        items |= {job.number: _rendered(service, job) for job in jobs}
    return b'{"items":[%b],"next_cursor":%b}' % (
        b",".join(filter(None, items.values())),
        to_json(next_cursor),
    )


def _recalled(service: Context, row: Row[Any]) -> bytes | None:
    file = _file(service, row)
    with _lock:
        rest = _kept.get(file)
    if not rest and row.state in ENDED:
        with suppress(FileNotFoundError), open(file, "rb", buffering=0) as stream:  # noqa: PTH123
            _remember(file, rest := stream.readall())
    return _joined(live_fields(service, row), rest) if rest else None


def _rendered(service: Context, job: JobRow) -> bytes:
    view, live, file = job_view(service, job), live_fields(service, job), _file(service, job)
    rest = view.model_dump_json(exclude=set(live), by_alias=True).encode()
    # A stopped attempt may write a little longer, which the mirror waits for.
    has_ended = job.state in ENDED and job.mirrored_version == job.version
    if has_ended and (view.result or job.state != State.SUCCEEDED):
        _remember(file, rest)
        if exists(Path(file).parent):
            with suppress(OSError), replacing(Path(file)) as draft:  # A full disk must not break the list.
                draft.write_bytes(rest)
    elif job.state == State.QUEUED and not job.attempts:
        _remember(file, rest)
    return _joined(live, rest)


def _file(service: Context, job: JobRow | Row[Any]) -> str:
    """Returns the cached view's path, as text: a `Path` for each job would dominate a list's time."""
    return f"{service.jobs_folder}/{job.id}/.listed-{SHAPE}-{job.version}-{job.updated_at:.3f}.json"


def _remember(file: str, rest: bytes) -> None:
    if len(rest) <= MEMORY_BYTES:
        with _lock:
            _kept[file] = rest


def _joined(live: dict[str, Any], rest: bytes) -> bytes:
    return b"%b,%b" % (to_json(live)[:-1], rest[1:])
