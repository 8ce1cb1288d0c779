"""Retries, deletion, the home's id, and indexes for a long history of jobs."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("setbacks", sa.Integer, nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("furthest", sa.Double, nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("deleted", sa.Boolean, nullable=False, server_default=sa.false()))
    op.drop_index("ix_jobs_state", "jobs")
    op.create_index("ix_jobs_by_kind", "jobs", ["kind", "number"])
    op.create_index("ix_jobs_by_state", "jobs", ["state", "kind", "number"])
    for name, condition in {"unmirrored": "mirrored_version != version", "deleted": "deleted"}.items():
        where = sa.text(condition)
        op.create_index(f"ix_jobs_{name}", "jobs", ["number"], sqlite_where=where, postgresql_where=where)
    op.create_table(
        "home",
        sa.Column("number", sa.Integer, autoincrement=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("number", name="pk_home"),
    )
