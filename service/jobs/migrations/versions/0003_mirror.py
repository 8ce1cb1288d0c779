"""Artifacts reach MLflow apart from metrics, and a job shows why MLflow lacks a part of it."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("uploaded_offset", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("mlflow_error", sa.Text))
    op.add_column("jobs", sa.Column("delete_refused", sa.Boolean, nullable=False, server_default=sa.false()))
    op.execute("UPDATE jobs SET uploaded_offset = mirrored_offset")
