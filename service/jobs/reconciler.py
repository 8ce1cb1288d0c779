"""Brings Ray in line with the job table, and the job table in line with what happened.

Any number of controllers may do so at once: each change is conditional on what its controller saw.
"""

import logging
import shutil
import time
from dataclasses import dataclass

import httpx
from sqlalchemy import delete, select

from dpl_core.disk import exists
from dpl_core.store.pins import unpin
from service.jobs.attempts import Follower
from service.jobs.cluster import Cluster, trouble
from service.jobs.database import Database
from service.jobs.scheduler import Scheduler
from service.jobs.tables import DELETED, AttemptRow, JobRow, TransitionRow
from service.kinds import KINDS
from service.metrics import RECONCILED_AT
from service.settings import Settings

logger = logging.getLogger(__name__)


@dataclass
class Reconciler:
    database: Database
    cluster: Cluster
    settings: Settings
    ray_answers: bool = True

    def __post_init__(self) -> None:
        self.scheduler = Scheduler(self.database, self.cluster, self.settings)
        self.follower = Follower(self.database, self.cluster, self.settings)

    def tick(self) -> None:
        try:
            try:
                self.scheduler.tick()
            finally:
                self.follower.tick()
            self.ray_answers = True
            RECONCILED_AT.set(time.time())
        except httpx.HTTPError as error:
            if self.ray_answers:
                logger.warning("The Ray cluster %s: %s", trouble(error), error)
            self.ray_answers = False
        self._remove_deleted()

    def _remove_deleted(self) -> None:
        """A deleted job's files and rows stay until the mirror has seen that MLflow has it all."""
        unended = select(AttemptRow.job_id).where(AttemptRow.ended_at.is_(None))
        with self.database() as session:
            jobs = session.scalars(select(JobRow).where(DELETED, JobRow.id.not_in(unended))).all()
        for job in jobs:
            folder = self.settings.job_folder(job.id)
            if job.mirrored_version != job.version:
                # A full disk may be why MLflow is behind, so `dpl gc` must not wait for it.
                for each in (folder.path, *KINDS[job.kind].trial_folders(folder)):
                    unpin(self.settings.store, each)
                continue
            shutil.rmtree(folder.path, ignore_errors=True)
            if not exists(folder.path):
                with self.database.begin() as session:
                    for table in (AttemptRow, TransitionRow):
                        session.execute(delete(table).where(table.job_id == job.id))
                    session.execute(delete(JobRow).where(JobRow.id == job.id))
