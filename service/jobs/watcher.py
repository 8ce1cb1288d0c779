"""Looks for news on behalf of all open event streams at once, so that an idle stream costs almost nothing."""

import asyncio
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import select

from service.jobs.database import Database
from service.jobs.tables import JobRow
from service.settings import Settings

POLL_SECONDS = 0.5


class Mark(NamedTuple):
    """A job has new events only if its mark has changed."""

    version: int
    state: str
    log_bytes: int


@dataclass
class Watcher:
    database: Database
    settings: Settings
    wanted: set[str] = field(default_factory=set)
    next_look: asyncio.Task[dict[str, Mark]] | None = None

    async def next_mark(self, job_id: str) -> Mark | None:
        """Waits for the next look, which all callers share. Returns None for a job that has been deleted."""
        self.wanted.add(job_id)
        if not self.next_look:
            self.next_look = asyncio.create_task(self._look())
        return (await asyncio.shield(self.next_look)).get(job_id)

    async def _look(self) -> dict[str, Mark]:
        try:
            await asyncio.sleep(POLL_SECONDS)
        finally:
            wanted, self.wanted, self.next_look = self.wanted, set(), None
        return await asyncio.to_thread(self._marks, wanted)

    def _marks(self, ids: set[str]) -> dict[str, Mark]:
        query = select(JobRow.id, JobRow.version, JobRow.state).where(JobRow.id.in_(ids), ~JobRow.deleted)
        with self.database() as session:
            rows = session.execute(query).all()
        return {
            job_id: Mark(version, state, self.settings.job_folder(job_id).events.size())
            for job_id, version, state in rows
        }
