"""Opening the database and bringing it up to date."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Engine, create_engine, event, exc, make_url, select
from sqlalchemy.orm import Session, sessionmaker

from dpl_core.errors import InputError, WorkError
from service.jobs.tables import HomeRow

Database = sessionmaker[Session]

OUTAGES = (exc.OperationalError, exc.InterfaceError, exc.TimeoutError)
MIGRATION_LOCK = 0x64706C  # Any number that all controllers agree on.
# Without these, a request would wait for minutes on a server that has gone from the network.
POSTGRESQL_TIMEOUTS = {"connect_timeout": "5", "tcp_user_timeout": "10000", "keepalives_idle": "10"}


def open_database(url: str, revision: str = "head") -> Database:
    engine = _engine(url)
    name = engine.url.set(query={}).render_as_string(hide_password=True)
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    try:
        with engine.begin() as connection:
            if engine.dialect.name == "sqlite":
                connection.exec_driver_sql("BEGIN IMMEDIATE")  # Its driver would commit each table alone.
            else:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({MIGRATION_LOCK})")
            config.attributes["connection"] = connection
            command.upgrade(config, revision)
    except exc.DBAPIError as error:
        raise WorkError(f"the database at {name} cannot be opened: {error.orig}") from None
    except CommandError:
        raise WorkError(f"the database at {name} is from a later version; upgrade dpl-service") from None
    return sessionmaker(engine, expire_on_commit=False)


def require_own_home(database: Database, home_id: str, id_file: Path) -> None:
    """Refuses a database of another home, whose running jobs would look dead here and be started again."""
    with suppress(exc.IntegrityError), database.begin() as session:
        session.add(HomeRow(number=1, id=home_id))
    with database() as session:
        recorded = session.scalars(select(HomeRow.id)).one()
    if recorded != home_id:
        raise InputError(
            "DPL_DATABASE_URL: this database's jobs are in another DPL_HOME, which all its controllers must "
            f"share. If that one is lost, write {recorded} into {id_file}"
        )


def _engine(text: str) -> Engine:
    try:
        url = make_url(text)
        if "@" in (url.host or ""):  # The rest of a password, which errors would show as the host.
            raise ValueError
        if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
            url = url.set(drivername="postgresql+psycopg", query=POSTGRESQL_TIMEOUTS | dict(url.query))
        elif url.get_backend_name() not in ("sqlite", "postgresql"):
            raise ValueError
        engine = create_engine(url, pool_pre_ping=True, hide_parameters=True)
    except (exc.ArgumentError, ImportError, ValueError):
        raise InputError(
            "DPL_DATABASE_URL: write it as postgresql://USER:PASSWORD@HOST/NAME or sqlite:////PATH, "
            "with any special characters percent-encoded"
        ) from None
    if engine.dialect.name == "sqlite":
        event.listen(engine, "connect", _configure_sqlite)
    return engine


def _configure_sqlite(connection: Any, _: Any) -> None:
    for pragma in ("busy_timeout = 30000", "journal_mode = WAL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")
