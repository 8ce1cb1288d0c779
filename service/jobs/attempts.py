"""Follows each attempt on Ray, from its submission until it holds nothing."""

import shutil
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import httpx
from sqlalchemy import select, update

from dpl_core.store.heartbeats import BEAT_SECONDS, Silence, last_beat
from service.jobs.cluster import ACTIVE, Cluster
from service.jobs.database import Database
from service.jobs.endings import conclude
from service.jobs.tables import AttemptRow, State
from service.settings import Settings
from workers.attempt import AttemptFolder, Placement

GRACE_SECONDS = 20  # For a paused job to finish its step and write a checkpoint.
LIVELY_SECONDS = 1.5 * BEAT_SECONDS


def open_attempts(database: Database) -> list[AttemptRow]:
    with database() as session:
        return list(session.scalars(select(AttemptRow).where(AttemptRow.ended_at.is_(None))))


def held_by(attempt: AttemptRow, settings: Settings) -> Placement:
    placement, folder = Placement(**attempt.placement), settings.attempt_folder(attempt.job_id, attempt.id)
    return placement.doubled() if folder.grant.exists() else placement


@dataclass(frozen=True)
class SignsOfLife:
    beat: Silence = field(default_factory=Silence)
    status: Silence = field(default_factory=Silence)


@dataclass(frozen=True)
class Follower:
    database: Database
    cluster: Cluster
    settings: Settings
    signs: dict[str, SignsOfLife] = field(default_factory=lambda: defaultdict(SignsOfLife))

    def tick(self) -> None:
        attempts = open_attempts(self.database)
        for attempt in attempts:  # First, since this stops an attempt even when Ray does not answer.
            if not attempt.is_current:
                self._folder(attempt).lease.unlink(missing_ok=True)
        for gone in self.signs.keys() - {attempt.id for attempt in attempts}:
            del self.signs[gone]
        for attempt in attempts:
            with suppress(httpx.HTTPStatusError):  # Ray's trouble with one must not hold up the others.
                self._follow(attempt)

    def _follow(self, attempt: AttemptRow) -> None:
        signs, beat = self.signs[attempt.id], last_beat(self._folder(attempt).heartbeat)
        without_a_beat = signs.beat.seconds(beat)
        if attempt.is_current and beat and without_a_beat < LIVELY_SECONDS:
            return  # Ray has nothing to add.
        on_ray = self.cluster.look_up(attempt.id)
        status = on_ray["status"] if on_ray else None
        silent = min(without_a_beat, signs.status.seconds(status)) > self.settings.heartbeat_seconds
        if not attempt.is_current:
            self._wind_down(attempt, active=status in ACTIVE, silent=silent)
        elif status is None and not attempt.submitted:
            self.cluster.submit(attempt.id, self._folder(attempt).lease)
            self._update(attempt, submitted=True)
        elif status not in ACTIVE or (silent and status == "RUNNING"):
            with self.database.begin() as session:
                conclude(session, attempt, on_ray, self.settings.job_folder(attempt.job_id).events)

    def _wind_down(self, attempt: AttemptRow, *, active: bool, silent: bool) -> None:
        """Ray can say RUNNING for ever of a dead job, so silence ends an attempt as well."""
        job = attempt.job
        if active and (
            silent or job.state == State.CANCELLED or time.time() > job.updated_at + GRACE_SECONDS
        ):
            with suppress(httpx.HTTPError):
                self.cluster.stop(attempt.id)
        if silent or not active:
            shutil.rmtree(self._folder(attempt).path, ignore_errors=True)
            self._update(attempt, ended_at=time.time())

    def _folder(self, attempt: AttemptRow) -> AttemptFolder:
        return self.settings.attempt_folder(attempt.job_id, attempt.id)

    def _update(self, attempt: AttemptRow, **values: Any) -> None:
        with self.database.begin() as session:
            session.execute(update(AttemptRow).where(AttemptRow.id == attempt.id).values(values))
