"""A job has an owner, a priority and a name to search by. Earlier jobs belong to the administrator."""

import logging

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

jobs = sa.table("jobs", sa.column("number"), sa.column("document", sa.JSON), sa.column("search_name"))


def upgrade() -> None:
    op.add_column("jobs", sa.Column("owner", sa.String(64), nullable=False, server_default="admin"))
    op.add_column("jobs", sa.Column("priority", sa.Integer, nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("passes", sa.Integer, nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("search_name", sa.Text, nullable=False, server_default=""))
    _fill_names()
    op.drop_index("ix_jobs_by_kind", "jobs")
    op.drop_index("ix_jobs_by_state", "jobs")
    op.create_index("ix_jobs_by_kind", "jobs", ["kind", "number", "search_name"])
    op.create_index("ix_jobs_by_state", "jobs", ["state", "kind", "number", "owner", "search_name"])
    op.create_index("ix_jobs_by_owner", "jobs", ["owner", "kind", "number", "state", "search_name"])
    if op.get_bind().dialect.name == "sqlite":
        _index_names_in_sqlite()
    else:
        _index_names_in_postgresql()


def _fill_names() -> None:
    connection, last = op.get_bind(), -1
    oldest = sa.select(jobs.c.number, jobs.c.document).order_by(jobs.c.number).limit(1000)
    fill = jobs.update().where(jobs.c.number == sa.bindparam("row")).values(search_name=sa.bindparam("name"))
    while rows := connection.execute(oldest.where(jobs.c.number > last)).all():
        connection.execute(fill, [{"row": number, "name": each["name"].casefold()} for number, each in rows])
        last = rows[-1].number


def _index_names_in_sqlite() -> None:
    op.execute(
        "CREATE VIRTUAL TABLE name_trigrams USING fts5(search_name, content=jobs, content_rowid=number, "
        "tokenize='trigram case_sensitive 1')"
    )
    op.execute("INSERT INTO name_trigrams(name_trigrams) VALUES ('rebuild')")
    op.execute(
        "CREATE TRIGGER name_added AFTER INSERT ON jobs BEGIN "
        "INSERT INTO name_trigrams(rowid, search_name) VALUES (new.number, new.search_name); END"
    )
    op.execute(
        "CREATE TRIGGER name_removed AFTER DELETE ON jobs BEGIN "
        "INSERT INTO name_trigrams(name_trigrams, rowid, search_name) "
        "VALUES ('delete', old.number, old.search_name); END"
    )


def _index_names_in_postgresql() -> None:
    """A role that may not add the extension must still be able to upgrade."""
    try:
        with op.get_bind().begin_nested():
            op.execute("CREATE EXTENSION IF NOT EXISTS pg_trgm")
            op.execute(
                "CREATE INDEX name_trigrams ON jobs USING gin (search_name gin_trgm_ops) "
                "WITH (fastupdate = off)"
            )
    except sa.exc.DBAPIError as error:
        logging.getLogger("service").warning("Without pg_trgm, a search by name is slower: %s", error.orig)
