"""Opening the database and bringing it up to date."""

from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import create_engine, event
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.orm import Session, sessionmaker

from dpl_core.errors import InputError, WorkError

Database = sessionmaker[Session]


def open_database(url: str) -> Database:
    try:
        engine = create_engine(url, pool_pre_ping=True, hide_parameters=True)
    except (ArgumentError, ImportError, ValueError) as error:
        raise InputError(
            f"DPL_DATABASE_URL is no SQLAlchemy URL with an installed driver ({type(error).__name__})"
        ) from None
    if engine.dialect.name == "sqlite":
        event.listen(engine, "connect", _configure_sqlite)
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    try:
        with engine.begin() as connection:
            if engine.dialect.name == "sqlite":
                connection.exec_driver_sql("BEGIN IMMEDIATE")  # Its driver would commit each table alone.
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    except DBAPIError as error:
        raise WorkError(f"the database at {engine.url} cannot be opened: {error.orig}") from None
    except CommandError:
        raise WorkError(
            f"the database at {engine.url} is from a later version; upgrade dpl-service"
        ) from None
    return sessionmaker(engine, expire_on_commit=False)


def _configure_sqlite(connection: Any, _: Any) -> None:
    for pragma in ("busy_timeout = 30000", "journal_mode = WAL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")
