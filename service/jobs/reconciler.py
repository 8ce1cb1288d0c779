"""Brings Ray in line with the job table, and the job table in line with what happened."""

import logging
import time
from dataclasses import dataclass
from typing import Any

import httpx
from sqlalchemy import select, update

from dpl_core.plan.spec import Resources
from dpl_core.store.files import write_json
from dpl_core.sweeps.spec import Sweep
from service.jobs import transitions
from service.jobs.cluster import ACTIVE, Cluster
from service.jobs.database import Database
from service.jobs.placement import contention, place, place_sweep, shortfall
from service.jobs.tables import AttemptRow, JobRow, State
from service.settings import Settings
from workers.attempt import OUTCOME, Attempt, Placement

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reconciler:
    database: Database
    cluster: Cluster
    settings: Settings

    def tick(self) -> None:
        try:
            self._schedule()
            for attempt in self._open_attempts():
                self._follow(attempt)
        except httpx.HTTPError as error:
            logger.warning("The Ray cluster does not answer: %s", error)
            self._set_waiting("the Ray cluster, which does not answer")

    def _open_attempts(self) -> list[AttemptRow]:
        with self.database() as session:
            return list(session.scalars(select(AttemptRow).where(AttemptRow.ended_at.is_(None))))

    def _schedule(self) -> None:
        """First come, first served: a waiting job's claim keeps later ones from starving it."""
        with self.database() as session:
            queue = session.scalars(
                select(JobRow).where(JobRow.state == State.QUEUED).order_by(JobRow.number)
            ).all()
        if not queue:
            return
        nodes, attempts = self.cluster.nodes(), self._open_attempts()
        claims = [Placement(**attempt.placement) for attempt in attempts]
        for job in queue:
            if job.kind == "sweep":
                placement = place_sweep(Sweep(**job.document), nodes)
            else:
                placement = place(Resources(**job.document["resources"]), nodes)
            if lacking := shortfall(placement, nodes):
                self._cannot_fit(job, lacking, for_good=self.cluster.embedded and bool(nodes))
            elif any(attempt.job_id == job.id for attempt in attempts):
                self._set_waiting("its previous attempt to stop", job)
            else:
                if busy := contention(placement, nodes, claims):
                    self._set_waiting(busy, job)
                else:
                    with self.database.begin() as session:
                        transitions.start(
                            session, job, placement, self.settings.job_folder(job.id).events.size()
                        )
                claims.append(placement)

    def _cannot_fit(self, job: JobRow, lacking: str, *, for_good: bool) -> None:
        if not for_good:  # Another node may join.
            self._set_waiting(lacking, job)
            return
        message = f"resources: the job needs {lacking}. Ask for less, or for 'device: auto'."
        with self.database.begin() as session:
            transitions.move(session, job, State.FAILED, message, error={"kind": "input", "message": message})

    def _set_waiting(self, reason: str, job: JobRow | None = None) -> None:
        if job and job.waiting_for == reason:
            return
        queued = update(JobRow).where(JobRow.state == State.QUEUED).values(waiting_for=reason)
        with self.database.begin() as session:
            session.execute(queued.where(JobRow.id == job.id) if job else queued)

    def _follow(self, attempt: AttemptRow) -> None:
        on_ray = self.cluster.look_up(attempt.id)
        is_current = attempt.job.version == attempt.job_version
        if on_ray and on_ray["status"] in ACTIVE:
            if not is_current:
                self.cluster.stop(attempt.id)
        elif is_current and on_ray is None and not attempt.submitted:
            self._submit(attempt)
        else:
            with self.database.begin() as session:
                session.execute(
                    update(AttemptRow).where(AttemptRow.id == attempt.id).values(ended_at=time.time())
                )
                if is_current:
                    state, reason, error = self._ending(attempt, on_ray)
                    transitions.move(session, attempt.job, state, reason, error=error)

    def _submit(self, row: AttemptRow) -> None:
        folder = self.settings.job_folder(row.job_id).path
        attempt = Attempt(
            id=row.id,
            kind=row.job.kind,
            document=row.job.document,
            placement=Placement(**row.placement),
            folder=folder,
            store=self.settings.store.root,
            data_roots=self.settings.data_root,
            single_machine=self.cluster.embedded,
        )
        file = folder / ".attempts" / f"{row.id}.json"
        write_json(file, attempt.model_dump(mode="json"))
        self.cluster.submit(row.id, file)
        with self.database.begin() as session:
            session.execute(update(AttemptRow).where(AttemptRow.id == row.id).values(submitted=True))

    def _ending(
        self, attempt: AttemptRow, on_ray: dict[str, Any] | None
    ) -> tuple[State, str, dict[str, str] | None]:
        """The driver's own word comes before Ray's, which only knows an exit code."""
        outcome = self.settings.job_folder(attempt.job_id).events.latest(OUTCOME, attempt.job.log_offset)
        if outcome and outcome["error"] is None:
            return State.SUCCEEDED, "finished", None
        if on_ray is None:
            return State.QUEUED, "the cluster was restarted; the job goes on from its last checkpoint", None
        message = f"the job's process died; resume the job to go on. Ray says: {on_ray['message']}"
        error = outcome["error"] if outcome else {"kind": "work", "message": message}
        return State.FAILED, error["message"], error
