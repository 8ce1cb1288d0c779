"""The SQL tables. Times are seconds since the epoch. Each change needs a migration."""

from enum import StrEnum
from typing import Any

from sqlalchemy import JSON, BigInteger, Double, ForeignKey, Index, MetaData, String, Text, false, text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from service.people import ADMIN


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    PAUSED = "paused"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


ENDED = (State.SUCCEEDED, State.FAILED, State.CANCELLED)
# A query uses a partial index only if it repeats the very condition.
UNMIRRORED = text("mirrored_version != version")
DELETED = text("deleted")


class Table(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_name)s",
        }
    )
    type_annotation_map = {dict[str, Any]: JSON(none_as_null=True), float: Double}  # noqa: RUF012


class JobRow(Table):
    __tablename__ = "jobs"
    # So that no request or tick reads the jobs that have long ended. The columns after `number` let a list
    # apply its other filters without reading rows. Migration 0004 also indexes the trigrams of the names.
    __table_args__ = (
        Index("ix_jobs_by_kind", "kind", "number", "search_name"),
        Index("ix_jobs_by_state", "state", "kind", "number", "owner", "search_name"),
        Index("ix_jobs_by_owner", "owner", "kind", "number", "state", "search_name"),
        Index("ix_jobs_unmirrored", "number", sqlite_where=UNMIRRORED, postgresql_where=UNMIRRORED),
        Index("ix_jobs_deleted", "number", sqlite_where=DELETED, postgresql_where=DELETED),
    )

    number: Mapped[int] = mapped_column(primary_key=True)  # The order of submission.
    id: Mapped[str] = mapped_column(String(32), unique=True)
    kind: Mapped[str] = mapped_column(String(16))  # A key of `service.kinds.KINDS`.
    owner: Mapped[str] = mapped_column(String(64), server_default=ADMIN)
    search_name: Mapped[str] = mapped_column(Text, server_default="")  # The document's name, case-folded.
    priority: Mapped[int] = mapped_column(server_default="0")
    passes: Mapped[int] = mapped_column(server_default="0")  # How often equals have passed it in the queue.
    idempotency_key: Mapped[str | None] = mapped_column(String(255), unique=True)
    document: Mapped[dict[str, Any]]  # With a fixed preset filled in, so that later presets change nothing.
    state: Mapped[str] = mapped_column(String(16))
    version: Mapped[int]  # Counts the transitions.
    created_at: Mapped[float]
    updated_at: Mapped[float]
    attempts: Mapped[int] = mapped_column(default=0)
    placement: Mapped[dict[str, Any] | None]
    log_offset: Mapped[int] = mapped_column(BigInteger, default=0)  # Where the last attempt's events begin.
    waiting_for: Mapped[str | None] = mapped_column(Text)
    error: Mapped[dict[str, Any] | None]
    mlflow_experiment_id: Mapped[str | None] = mapped_column(String(64))
    mlflow_run_id: Mapped[str | None] = mapped_column(String(64))
    mlflow_error: Mapped[str | None] = mapped_column(Text)  # Why MLflow lacks a part of the job.
    mirrored_version: Mapped[int] = mapped_column(default=0)  # The last version that MLflow has in full.
    # How far into the event log MLflow has the metrics, and how far it has the artifacts.
    mirrored_offset: Mapped[int] = mapped_column(BigInteger, default=0)
    uploaded_offset: Mapped[int] = mapped_column(BigInteger, server_default="0")
    # These two are the job's `RetryBudget`.
    interruptions: Mapped[int] = mapped_column("setbacks", server_default="0")
    furthest: Mapped[float] = mapped_column(server_default="0")
    deleted: Mapped[bool] = mapped_column(server_default=false())  # Hidden, until its workers are gone.
    # A deletion was undone since MLflow lacks a part of the job. The next one does not wait for MLflow.
    delete_refused: Mapped[bool] = mapped_column(server_default=false())


class TransitionRow(Table):
    __tablename__ = "transitions"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    version: Mapped[int] = mapped_column(primary_key=True)
    time: Mapped[float]
    state: Mapped[str] = mapped_column(String(16))
    reason: Mapped[str] = mapped_column(Text)


class AttemptRow(Table):
    """One run of a job on Ray. Its resources are reserved until `ended_at`, even if the job has moved on."""

    __tablename__ = "attempts"

    id: Mapped[str] = mapped_column(String(64), primary_key=True)  # Also Ray's submission id.
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), index=True)
    job_version: Mapped[int]  # It is the job's current attempt until the job's version moves.
    placement: Mapped[dict[str, Any]]
    submitted: Mapped[bool] = mapped_column(default=False)
    started_at: Mapped[float]
    ended_at: Mapped[float | None] = mapped_column(index=True)

    job: Mapped[JobRow] = relationship(lazy="joined")

    @property
    def is_current(self) -> bool:
        return self.job.version == self.job_version


class HomeRow(Table):
    """The table's only row has the id of the `DPL_HOME` that contains these jobs' folders."""

    __tablename__ = "home"

    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    id: Mapped[str] = mapped_column(Text)
