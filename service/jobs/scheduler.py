"""Starts queued jobs as the cluster has room for them."""

import shutil
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import select, update

from dpl_core.plan.spec import Resources
from dpl_core.store.files import write_json
from dpl_core.sweeps.spec import Sweep
from service.jobs import transitions
from service.jobs.attempts import held_by, open_attempts
from service.jobs.cluster import Cluster, Node
from service.jobs.database import Database
from service.jobs.placement import contention, place, place_sweep, shortfall
from service.jobs.tables import AttemptRow, JobRow, State
from service.settings import Settings
from workers.attempt import Attempt, Placement


@dataclass(frozen=True)
class Scheduler:
    database: Database
    cluster: Cluster
    settings: Settings

    def tick(self) -> None:
        """First come, first served: a waiting job's claim keeps later ones from starving it."""
        queued = select(JobRow).where(JobRow.state == State.QUEUED).order_by(JobRow.number)
        with self.database() as session:
            queue = session.scalars(queued).all()
        attempts = open_attempts(self.database)
        asking = [
            each for each in attempts if self.settings.attempt_folder(each.job_id, each.id).request.exists()
        ]
        if not (queue or asking):
            return
        nodes = self.settings.autoscaled_nodes() or self.cluster.nodes()
        claims = [held_by(attempt, self.settings) for attempt in attempts]
        unfinished = {attempt.job_id for attempt in attempts}
        for job in queue:
            placement = _placement(job, nodes)
            if lacking := shortfall(placement, nodes):
                self._cannot_fit(job, lacking, for_good=self.cluster.embedded and bool(nodes))
            elif job.id in unfinished:
                self.set_waiting("its previous attempt to stop", job)
            else:
                if busy := contention(placement, nodes, claims):
                    self.set_waiting(busy, job)
                else:
                    self._start(job, placement, nodes)
                claims.append(placement)
        for attempt in asking:
            self._answer(attempt, nodes, claims)

    def set_waiting(self, reason: str, job: JobRow | None = None) -> None:
        if job and job.waiting_for == reason:
            return
        queued = update(JobRow).where(
            JobRow.state == State.QUEUED, JobRow.waiting_for.is_distinct_from(reason)
        )
        with self.database.begin() as session:
            session.execute((queued.where(JobRow.id == job.id) if job else queued).values(waiting_for=reason))

    def _cannot_fit(self, job: JobRow, lacking: str, *, for_good: bool) -> None:
        if not for_good:  # Another node may join.
            self.set_waiting(lacking, job)
            return
        message = f"resources: the job needs {lacking}. Ask for less, or for 'device: auto'."
        with self.database.begin() as session:
            transitions.fail(session, job, "input", message)

    def _start(self, job: JobRow, placement: Placement, nodes: Sequence[Node]) -> None:
        """The lease comes before the record, so that nobody can write it after it is revoked."""
        attempt = self._attempt(job, placement, nodes)
        try:
            write_json(attempt.own.lease, attempt.model_dump(mode="json"))
        except OSError as error:
            self.set_waiting(f"DPL_HOME, which cannot be written: {error.strerror}", job)
            return
        with self.database.begin() as session:
            started = transitions.start(session, job, attempt.id, placement, attempt.job_folder.events.size())
        if not started:
            shutil.rmtree(attempt.own.path, ignore_errors=True)

    def _attempt(self, job: JobRow, placement: Placement, nodes: Sequence[Node]) -> Attempt:
        settings, attempt_id = self.settings, f"dpl-{job.id}-{job.attempts + 1}-{uuid.uuid4().hex[:6]}"
        wants_two = job.kind == "job" and Resources(**job.document["resources"]).side_by_side
        return Attempt(
            id=attempt_id,
            kind=job.kind,
            document=job.document,
            placement=placement,
            folder=settings.job_folder(job.id).path,
            own=settings.attempt_folder(job.id, attempt_id),
            store=settings.store.root,
            data_roots=settings.data_root,
            single_machine=self.cluster.embedded,
            side_by_side=wants_two
            and placement.device != "mps"
            and not shortfall(placement.doubled(), nodes),
            heartbeat_seconds=settings.heartbeat_seconds,
            stall_seconds=settings.stall_seconds,
        )

    def _answer(self, attempt: AttemptRow, nodes: Sequence[Node], claims: list[Placement]) -> None:
        """A second set of workers gets only what no running or queued job needs."""
        folder, wanted = (
            self.settings.attempt_folder(attempt.job_id, attempt.id),
            Placement(**attempt.placement),
        )
        with suppress(FileNotFoundError):  # Another controller has answered.
            if contention(wanted, nodes, claims):
                folder.request.unlink()
            else:
                claims.append(wanted)
                folder.request.rename(folder.grant)


def _placement(job: JobRow, nodes: Sequence[Node]) -> Placement:
    sweep = Sweep(**job.document) if job.kind == "sweep" else None
    resources = Resources(**(sweep.job if sweep else job.document)["resources"])
    if job.placement and job.placement["device"] == "cuda":  # Its GPUs may yet be replaced.
        resources = resources.model_copy(update={"device": "cuda"})
    one = place(resources, nodes)
    if job.kind == "plan":
        return one.model_copy(update={"workers": 1})
    return place_sweep(sweep, one, nodes) if sweep else one
