import json

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select, text

from dpl_core.errors import InputError, WorkError
from service.embedded.processes import free_port
from service.jobs import transitions
from service.jobs.database import open_database, require_own_home
from service.jobs.search import newest
from service.jobs.tables import JobRow, Table
from service.settings import load_settings


def test_the_migrations_give_the_tables_that_the_code_expects(context):
    with context.database() as session:
        # Each database indexes names in a way of its own, which the tables' classes cannot describe.
        options = {"include_name": lambda name, *_: not (name or "").startswith("name_trigrams")}
        migrated = MigrationContext.configure(session.connection(), opts=options)
        assert compare_metadata(migrated, Table.metadata) == []


@pytest.mark.parametrize("revision", ["0001", "0002"])
def test_a_job_stored_under_an_earlier_migration_is_kept(database_url, revision):
    columns = "id, kind, document, state, version, created_at, updated_at, attempts, log_offset"
    insert = f"""INSERT INTO jobs ({columns}, mirrored_version, mirrored_offset)
                 VALUES ('old', 'job', :document, 'failed', 3, 1.5, 2.5, 1, 0, 3, 70)"""
    with open_database(database_url, revision).begin() as session:
        session.execute(text(insert), {"document": json.dumps({"name": "Kept"})})
    with open_database(database_url)() as session:
        job = session.scalars(select(JobRow).where(~JobRow.deleted)).one()
        assert newest(session, select(JobRow.owner, JobRow.priority), "kEPT", None, 5) == [("admin", 0)]
    assert (job.document, job.state, job.version, job.interruptions) == ({"name": "Kept"}, "failed", 3, 0)
    assert (job.uploaded_offset, job.mlflow_error, job.delete_refused) == (70, None, False)


@pytest.mark.slow
def test_a_role_that_may_not_add_extensions_can_migrate_and_search(postgres):
    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE ROLE modest; GRANT ALL ON SCHEMA public TO modest")
    database = open_database(f"{url}?options=-crole%3Dmodest")
    job = transitions.create(database, "job", {"name": "dusk"}, None, 8)
    with database() as session:
        assert newest(session, select(JobRow.id), "usk", None, 5) == [(job.id,)]
        assert session.scalar(text("SELECT count(*) FROM pg_extension WHERE extname = 'pg_trgm'")) == 0


def test_a_database_refuses_a_controller_with_another_home(context, tmp_path):
    for _ in range(2):
        require_own_home(context.database, "first", tmp_path / "id")
    with pytest.raises(InputError, match="another DPL_HOME"):
        require_own_home(context.database, "second", tmp_path / "id")


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://dpl:hunter2@127.0.0.1:{port}/dpl",
        "postgres://dpl@127.0.0.1:{port}/dpl?password=hunter2",
        "postgresql://dpl:x@hunter2@127.0.0.1:{port}/dpl",
        "postgresql://dpl:hunter2/dpl",
        "dpl:hunter2@127.0.0.1",
    ],
)
def test_an_error_never_shows_the_password(url):
    with pytest.raises((InputError, WorkError)) as refusal:
        open_database(url.format(port=free_port()))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("name", ["mlflow_url", "ray_url"])
def test_an_address_that_jobs_would_show_cannot_hold_a_login(name):
    with pytest.raises(InputError, match="leave the login out") as refusal:
        load_settings(**{name: "http://me:hunter2@127.0.0.1"})
    assert "hunter2" not in str(refusal.value)
