"""Health, readiness and Prometheus metrics."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import httpx
from fastapi import APIRouter, HTTPException
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from sqlalchemy import func, select

from service.api.context import Context, Service
from service.jobs.attempts import open_attempts, reservation_of
from service.jobs.database import OUTAGES
from service.jobs.tables import UNMIRRORED, JobRow, State
from service.kinds import KINDS
from service.metrics import REGISTRY

probes = APIRouter(tags=["health"])
router = APIRouter(tags=["health"])


@probes.get("/healthz")
async def alive() -> dict[str, str]:
    """Answers while the process lives, even when all its threads wait for the database."""
    return {"status": "ok"}


@probes.get("/readyz")
def ready(service: Service) -> dict[str, str]:
    """Checks that the database and Ray answer. It leaves out MLflow, since jobs run without it."""
    with service.database() as session:
        session.execute(select(1))
    try:
        service.cluster.nodes()
    except httpx.HTTPError:
        raise HTTPException(503, "the Ray cluster does not answer; jobs wait until it does") from None
    return {"status": "ok"}


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(service: Service) -> PlainTextResponse:
    content = generate_latest(REGISTRY) + generate_latest(_Readings(service))
    return PlainTextResponse(content, media_type="text/plain; version=0.0.4")


@dataclass(frozen=True)
class _Readings:
    service: Context

    def collect(self) -> Iterator[GaugeMetricFamily]:
        free = shutil.disk_usage(self.service.settings.home).free
        yield GaugeMetricFamily("dpl_home_free_bytes", "Room left in DPL_HOME", free)
        from_database = []
        with suppress(*OUTAGES):
            from_database = list(self._jobs())
        yield GaugeMetricFamily("dpl_database_up", "Whether the database answers", bool(from_database))
        yield from from_database

    def _jobs(self) -> Iterator[GaugeMetricFamily]:
        by_state = select(JobRow.state, JobRow.kind, func.count()).group_by(JobRow.state, JobRow.kind)
        with self.service.database() as session:
            counts = {(state, kind): count for state, kind, count in session.execute(by_state)}
            behind = session.scalars(select(func.count()).select_from(JobRow).where(UNMIRRORED)).one()
        jobs = GaugeMetricFamily("dpl_jobs", "Jobs and sweeps", labels=["kind", "state"])
        for kind in KINDS:
            for state in State:
                jobs.add_metric([kind, state], counts.get((state, kind), 0))
        yield jobs
        yield GaugeMetricFamily("dpl_jobs_behind_in_mlflow", "Jobs that have yet to reach MLflow", behind)
        attempts = open_attempts(self.service.database)
        struggling = sum(attempt.job.interruptions > 1 for attempt in attempts)
        yield GaugeMetricFamily("dpl_jobs_struggling", "Jobs interrupted again with no progress", struggling)
        totals = [reservation_of(attempt, self.service.settings).total() for attempt in attempts]
        held = GaugeMetricFamily(
            "dpl_resources_held", "Resources that running jobs have reserved", labels=["resource"]
        )
        for resource in ("CPU", "GPU"):
            held.add_metric([resource], sum(total[resource] for total in totals))
        yield held
