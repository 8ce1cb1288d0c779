"""Jobs, their transitions and their attempts."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "jobs",
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("id", sa.String(32), nullable=False),
        sa.Column("kind", sa.String(16), nullable=False),
        sa.Column("idempotency_key", sa.String(255)),
        sa.Column("document", sa.JSON, nullable=False),
        sa.Column("state", sa.String(16), nullable=False, index=True),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("updated_at", sa.Double, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("placement", sa.JSON),
        sa.Column("log_offset", sa.BigInteger, nullable=False),
        sa.Column("waiting_for", sa.Text),
        sa.Column("error", sa.JSON),
        sa.Column("mlflow_experiment_id", sa.String(64)),
        sa.Column("mlflow_run_id", sa.String(64)),
        sa.Column("mirrored_version", sa.Integer, nullable=False),
        sa.Column("mirrored_offset", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("number", name="pk_jobs"),
        sa.UniqueConstraint("id", name="uq_jobs_id"),
        sa.UniqueConstraint("idempotency_key", name="uq_jobs_idempotency_key"),
    )
    op.create_table(
        "transitions",
        sa.Column("job_id", sa.String(32), sa.ForeignKey("jobs.id", name="fk_transitions_job_id")),
        sa.Column("version", sa.Integer),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("state", sa.String(16), nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("job_id", "version", name="pk_transitions"),
    )
    op.create_table(
        "attempts",
        sa.Column("id", sa.String(64)),
        sa.Column("job_id", sa.String(32), nullable=False, index=True),
        sa.Column("job_version", sa.Integer, nullable=False),
        sa.Column("placement", sa.JSON, nullable=False),
        sa.Column("submitted", sa.Boolean, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("ended_at", sa.Double, index=True),
        sa.PrimaryKeyConstraint("id", name="pk_attempts"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_attempts_job_id"),
    )
