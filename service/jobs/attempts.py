"""Submits each attempt to Ray, where `workers.driver` runs it, and follows it until it has ended."""

import shutil
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import httpx
from sqlalchemy import select, update

from dpl_core.background import IdleTimer
from dpl_core.disk import exists
from dpl_core.store.leases import RENEWAL_SECONDS
from service.jobs import transitions
from service.jobs.cluster import ACTIVE, Cluster, trouble
from service.jobs.database import Database
from service.jobs.outcomes import conclude, error_from_ray, outcome_of
from service.jobs.tables import AttemptRow
from service.settings import Settings
from workers.attempt import AttemptFolder, Placement

GRACE_SECONDS = 20  # For an attempt without its lease to write a checkpoint and release its workers.
PENDING_SECONDS = 10  # Ray starts a driver sooner than this when all is well.
LIVELY_SECONDS = 1.5 * RENEWAL_SECONDS  # Ray is not asked about an attempt that renewed its lease since.


def open_attempts(database: Database) -> list[AttemptRow]:
    """Returns the attempts whose resources are still reserved, oldest first."""
    query = select(AttemptRow).where(AttemptRow.ended_at.is_(None)).order_by(AttemptRow.started_at)
    with database() as session:
        return list(session.scalars(query))


def reservation_of(attempt: AttemptRow, settings: Settings) -> Placement:
    """Returns what is reserved for an attempt, with any second set of workers that it was granted."""
    placement, folder = Placement(**attempt.placement), settings.attempt_folder(attempt.job_id, attempt.id)
    return placement.doubled() if exists(folder.grant) else placement


@dataclass(frozen=True)
class Timers:
    """How long an attempt's lease, its status on Ray and Ray's health have each stayed the same."""

    lease: IdleTimer = field(default_factory=IdleTimer)
    status: IdleTimer = field(default_factory=IdleTimer)
    trouble: IdleTimer = field(default_factory=IdleTimer)


@dataclass(frozen=True)
class Follower:
    database: Database
    cluster: Cluster
    settings: Settings
    timers: dict[str, Timers] = field(default_factory=lambda: defaultdict(Timers))

    def tick(self) -> None:
        attempts = open_attempts(self.database)
        for attempt in attempts:  # First, since this stops an attempt even when Ray does not answer.
            if not attempt.is_current:
                self._folder(attempt).lease.revoke()
        for gone in self.timers.keys() - {attempt.id for attempt in attempts}:
            del self.timers[gone]
        unreachable: httpx.TransportError | None = None
        for attempt in attempts:
            timers, renewed = self.timers[attempt.id], self._folder(attempt).lease.renewed_at()
            unrenewed = timers.lease.seconds(renewed)
            if attempt.is_current and renewed and unrenewed < LIVELY_SECONDS:
                transitions.set_waiting(self.database, attempt.job, None)
            elif unreachable:  # Asking again for each attempt would cost a timeout each.
                self._follow_without_ray(attempt, unrenewed, unreachable)
            else:
                try:
                    self._follow(attempt, unrenewed)
                    timers.trouble.seconds(False)
                except httpx.HTTPError as error:
                    unreachable = error if isinstance(error, httpx.TransportError) else None
                    self._follow_without_ray(attempt, unrenewed, error)
        if unreachable:
            raise unreachable

    def _follow(self, attempt: AttemptRow, unrenewed: float) -> None:
        """Asks Ray about an attempt, and then stops it, submits it, concludes it or leaves it to run."""
        on_ray = self.cluster.look_up(attempt.id)
        status = on_ray["status"] if on_ray else None
        silence = min(unrenewed, self.timers[attempt.id].status.seconds(status))
        patience = self.settings.stall_seconds if status == "PENDING" else self.settings.heartbeat_seconds
        if not attempt.is_current:
            silent = silence > self.settings.heartbeat_seconds
            self._wind_down(attempt, active=status in ACTIVE, silent=silent)
        elif status is None and not attempt.submitted:
            self.cluster.submit(attempt.id, self._folder(attempt).file)
            self._update(attempt, submitted=True)
        elif status not in ACTIVE or silence > patience:
            events = self.settings.job_folder(attempt.job_id).events
            conclude(self.database, attempt, error_from_ray(on_ray), events)
        else:
            late = status == "PENDING" and silence > PENDING_SECONDS
            transitions.set_waiting(self.database, attempt.job, "Ray to start its driver" if late else None)

    def _follow_without_ray(self, attempt: AttemptRow, unrenewed: float, error: httpx.HTTPError) -> None:
        """Judges an attempt by its own files, while Ray gives no useful answer."""
        silence = min(unrenewed, self.timers[attempt.id].trouble.seconds(True))
        silent = silence > self.settings.heartbeat_seconds
        events = self.settings.job_folder(attempt.job_id).events
        if not attempt.is_current:
            if silent:
                self._close(attempt)
        elif silent or outcome_of(attempt, events):
            presumed = {"kind": "interruption", "message": f"the Ray cluster {trouble(error)}"}
            conclude(self.database, attempt, presumed, events)
        else:
            transitions.set_waiting(self.database, attempt.job, f"the Ray cluster, which {trouble(error)}")

    def _wind_down(self, attempt: AttemptRow, *, active: bool, silent: bool) -> None:
        """Closes an unwanted attempt once it has stopped, or is silent: Ray may call a dead one RUNNING."""
        if active and (silent or time.time() > attempt.job.updated_at + GRACE_SECONDS):
            with suppress(httpx.HTTPError):
                self.cluster.stop(attempt.id)
        if silent or not active:
            self._close(attempt)

    def _close(self, attempt: AttemptRow) -> None:
        shutil.rmtree(self._folder(attempt).path, ignore_errors=True)
        self._update(attempt, ended_at=time.time())

    def _folder(self, attempt: AttemptRow) -> AttemptFolder:
        return self.settings.attempt_folder(attempt.job_id, attempt.id)

    def _update(self, attempt: AttemptRow, **values: Any) -> None:
        with self.database.begin() as session:
            session.execute(update(AttemptRow).where(AttemptRow.id == attempt.id).values(values))
