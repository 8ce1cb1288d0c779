"""Keeps MLflow up to date with the jobs, apart from the training, which never waits for it."""

import logging
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from filelock import FileLock, Timeout
from sqlalchemy import select, update

from dpl_core.sweeps.folder import SweepFolder
from service.jobs.database import Database
from service.jobs.tables import UNMIRRORED, JobRow, State
from service.settings import Settings
from workers.tracking.job import JobMirror
from workers.tracking.runs import is_gone, open_run, set_state
from workers.tracking.sweep import SweepMirror

logger = logging.getLogger(__name__)

EVENTS_AT_ONCE = 500
TICKS_A_BATCH = 10  # A change of state goes at once. Metrics wait, since a batch costs no more than one.


@dataclass
class Mirror:
    database: Database
    client: Any  # An MlflowClient.
    settings: Settings
    runs: dict[str, JobMirror | SweepMirror] = field(default_factory=dict)
    failing: set[str] = field(default_factory=set)
    ticks: int = 0

    def tick(self) -> None:
        """One controller at a time, since two would each make a run for a new job."""
        with suppress(Timeout), FileLock(self.settings.home / "mirror.lock", timeout=0):
            self._mirror_all()

    def _mirror_all(self) -> None:
        self.ticks += 1
        with self.database() as session:
            jobs = set(session.scalars(select(JobRow).where(UNMIRRORED)))
            if self.ticks % TICKS_A_BATCH == 0:
                jobs.update(session.scalars(select(JobRow).where(JobRow.state == State.RUNNING)))
        for job in sorted(jobs, key=lambda job: job.number):
            try:
                self._catch_up(job)
                self.failing.discard(job.id)
            except Exception as error:  # One job's trouble must not hold up the others.
                if is_gone(error):
                    self._record(job, mirrored_version=job.version)
                elif job.id not in self.failing:
                    logger.warning("Job %s will reach MLflow later: %s", job.id, error)
                    self.failing.add(job.id)

    def _catch_up(self, job: JobRow) -> None:
        if job.kind == "plan":  # It has no run.
            self._record(job, mirrored_version=job.version)
            return
        run = self.runs[job.id] = self.runs.get(job.id) or self._open(job)
        events = run.folder.events.read(job.mirrored_offset)
        while batch := list(islice(events, EVENTS_AT_ONCE)):
            run.mirror([event for _, event in batch])
            self._record(job, mirrored_offset=batch[-1][0])
        if job.mirrored_version != job.version:
            set_state(
                self.client,
                run.experiment_id,
                run.run_id,
                job.state,
                job.error["message"] if job.error else None,
            )
            self._record(job, mirrored_version=job.version)
        if job.state != State.RUNNING:
            del self.runs[job.id]

    def _open(self, job: JobRow) -> JobMirror | SweepMirror:
        experiment_id, run_id = job.mlflow_experiment_id, job.mlflow_run_id
        if not (experiment_id and run_id):
            experiment_id, run_id = open_run(self.client, job.id, job.document, job.created_at)
            self._record(job, mlflow_experiment_id=experiment_id, mlflow_run_id=run_id)
        folder = self.settings.job_folder(job.id)
        if job.kind == "sweep":
            return SweepMirror(self.client, experiment_id, run_id, SweepFolder(folder.path))
        return JobMirror(self.client, experiment_id, run_id, job.document, folder, self.settings.store)

    def _record(self, job: JobRow, **values: Any) -> None:
        with self.database.begin() as session:
            session.execute(update(JobRow).where(JobRow.id == job.id).values(values))
