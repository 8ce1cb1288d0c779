"""Starts queued jobs as the cluster has room for them, in the order that `service.jobs.queue` decides.

Starting a job writes its `Attempt` to a file, and records it in SQL. `service.jobs.attempts` then submits it
to Ray, which runs `workers/driver.py` on that file.
"""

import shutil
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import httpx
from sqlalchemy import select

from dpl_core.background import IdleTimer
from dpl_core.disk import exists
from service.jobs import transitions
from service.jobs.attempts import open_attempts, reservation_of
from service.jobs.cluster import Cluster, Node, trouble
from service.jobs.database import Database
from service.jobs.placement import contention, place_job, shortfall
from service.jobs.queue import Reservation, decide
from service.jobs.tables import AttemptRow, JobRow, State
from service.kinds import KINDS
from service.settings import Settings
from workers.attempt import Attempt, Placement
from workers.retries import RetryBudget

NODE_WAIT_HOURS = 24  # For a node to join a cluster that is too small for a job.
TURN_SECONDS = 3600  # A person whose jobs ended longer ago than this counts as not having had a turn.


@dataclass(frozen=True)
class Scheduler:
    database: Database
    cluster: Cluster
    settings: Settings
    waits: dict[str, IdleTimer] = field(default_factory=dict)  # How long each queued job's reason has lasted.

    def tick(self) -> None:
        queued = select(JobRow).where(JobRow.state == State.QUEUED).order_by(JobRow.number)
        with self.database() as session:
            queue = session.scalars(queued).all()
        attempts = open_attempts(self.database)
        asking = [
            each for each in attempts if exists(self.settings.attempt_folder(each.job_id, each.id).request)
        ]
        for gone in self.waits.keys() - {job.id for job in queue}:
            del self.waits[gone]
        if not (queue or asking):
            return
        try:
            alive = self.cluster.nodes()  # Also with DPL_AUTOSCALE, to start no job that Ray would not take.
        except httpx.HTTPError as error:
            for job in queue:
                self._wait(job, f"the Ray cluster, which {trouble(error)}", self.settings.stall_seconds)
            raise
        nodes = self.settings.autoscaled_nodes() or alive
        running = [
            Reservation(each.job_id, each.job.owner, reservation_of(each, self.settings)) for each in attempts
        ]
        waiting = list(self._wanted(queue, nodes, unfinished={attempt.job_id for attempt in attempts}))
        decision, jobs = decide(waiting, running, nodes, self._last_turns()), {job.id: job for job in queue}
        blocked = [job for job in queue if job.id in decision.reasons]
        for job in blocked:  # Waiting for one's turn has no limit.
            self.waits.pop(job.id, None)
        transitions.set_places(
            self.database, [(job, decision.reasons[job.id], decision.passes[job.id]) for job in blocked]
        )
        for each in decision.starts:
            self._start(jobs[each.job_id], each.placement, nodes)
        reservations = [each.placement for each in (*running, *waiting)]
        for attempt in asking:
            self._answer_request(attempt, nodes, reservations)

    def _wanted(
        self, queue: Sequence[JobRow], nodes: Sequence[Node], unfinished: set[str]
    ) -> Iterator[Reservation]:
        """Yields the jobs that wait only for their turn, and tells the others what else they wait for."""
        for job in queue:
            placement = place_job(job, nodes)
            if lacking := shortfall(placement, nodes):
                self._cannot_fit(job, lacking, for_good=self.cluster.embedded and bool(nodes))
            elif job.id in unfinished:
                self._wait(job, "its previous attempt to stop")
            else:
                yield Reservation(
                    job.id, job.owner, placement, job.priority, job.number, job.passes, self._retry_delay(job)
                )

    def _last_turns(self) -> dict[str, float]:
        """Returns when each person's latest attempt started."""
        recent = AttemptRow.ended_at.is_(None) | (AttemptRow.ended_at > time.time() - TURN_SECONDS)
        query = select(JobRow.owner, AttemptRow.started_at).join_from(AttemptRow, JobRow).where(recent)
        with self.database() as session:
            return dict(sorted((owner, started_at) for owner, started_at in session.execute(query)))

    def _wait(self, job: JobRow, reason: str, limit_seconds: float | None = None) -> None:
        """Shows why a job waits, and fails the job once it has waited longer than the limit, if any."""
        # The clock ignores the reason's text, so that Ray's alternating errors do not restart it.
        waited = self.waits.setdefault(job.id, IdleTimer()).seconds((job.version, limit_seconds))
        if limit_seconds is None or waited <= limit_seconds:
            transitions.set_waiting(self.database, job, reason)
            return
        message = f"it waited {limit_seconds:,.0f} s for {reason}. Once that is mended, resume the job."
        transitions.fail(self.database, job, "work", message)

    def _retry_delay(self, job: JobRow) -> str | None:
        """Says why an interrupted job may not start yet. It keeps its place in the queue meanwhile."""
        budget, heartbeat_seconds = RetryBudget(job.interruptions), self.settings.heartbeat_seconds
        delay = budget.delay_seconds(heartbeat_seconds)
        return budget.next_try(heartbeat_seconds) if delay and time.time() < job.updated_at + delay else None

    def _cannot_fit(self, job: JobRow, lacking: str, *, for_good: bool) -> None:
        if not for_good:  # Another node may join.
            self._wait(job, lacking, NODE_WAIT_HOURS * 3600)
            return
        message = f"resources: the job needs {lacking}. Ask for less, or for 'device: auto'."
        transitions.fail(self.database, job, "input", message)

    def _start(self, job: JobRow, placement: Placement, nodes: Sequence[Node]) -> None:
        """Grants the lease before it records the attempt, so that no grant can follow a revocation."""
        attempt = self._attempt(job, placement, nodes)
        try:
            attempt.prepare()
        except OSError as error:
            shutil.rmtree(attempt.own.path, ignore_errors=True)
            self._wait(
                job, f"DPL_HOME, which cannot be written: {error.strerror}", self.settings.stall_seconds
            )
            return
        if not transitions.start(self.database, job, attempt.id, placement, attempt.job_folder.events.size()):
            shutil.rmtree(attempt.own.path, ignore_errors=True)

    def _attempt(self, job: JobRow, placement: Placement, nodes: Sequence[Node]) -> Attempt:
        settings, attempt_id = self.settings, f"dpl-{job.id}-{job.attempts + 1}-{uuid.uuid4().hex[:6]}"
        document, data_roots = KINDS[job.kind].for_attempt(job.document, settings)
        return Attempt(
            id=attempt_id,
            entry_point=KINDS[job.kind].entry_point,
            document=document,
            placement=placement,
            folder=settings.job_folder(job.id).path,
            own=settings.attempt_folder(job.id, attempt_id),
            store=settings.store,
            data_roots=data_roots,
            owner=job.owner,
            single_machine=self.cluster.embedded,
            side_by_side=placement.device != "mps" and not shortfall(placement.doubled(), nodes),
            heartbeat_seconds=settings.heartbeat_seconds,
            stall_seconds=settings.stall_seconds,
        )

    def _answer_request(
        self, attempt: AttemptRow, nodes: Sequence[Node], reservations: list[Placement]
    ) -> None:
        """Grants an attempt's request for a second set of workers, if no other job needs the resources."""
        folder = self.settings.attempt_folder(attempt.job_id, attempt.id)
        wanted = Placement(**attempt.placement)
        with suppress(FileNotFoundError):  # Another controller has answered.
            if contention(wanted, nodes, reservations):
                folder.request.unlink()
            else:
                reservations.append(wanted)
                folder.request.rename(folder.grant)
