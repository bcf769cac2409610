"""Connections and transactions."""

import sqlite3
from contextlib import AbstractContextManager
from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.orm import Session, sessionmaker

_SQLITE_PRAGMAS = ("busy_timeout=30000", "journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON")


class Database:
    def __init__(self, location: str | Path) -> None:
        url = (
            URL.create("sqlite", database=str(location)) if isinstance(location, Path) else location
        )
        # Parameters hold users' rules, and errors end up in logs.
        self.engine = create_engine(url, hide_parameters=True, max_overflow=50)
        if self.engine.dialect.name == "sqlite":
            event.listen(self.engine, "connect", _configure_sqlite)
            event.listen(self.engine, "begin", _begin_sqlite)
        self._writing = self.engine.execution_options(writes=True)
        self._reads = sessionmaker(self.engine, expire_on_commit=False)
        self._writes = sessionmaker(self._writing, expire_on_commit=False)

    def read(self) -> AbstractContextManager[Session]:
        return self._reads()

    def write(self) -> AbstractContextManager[Session]:
        """One transaction, committed when the block ends."""
        return self._writes.begin()

    def migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", "unlearnd_migrations:.")
        with self._writing.begin() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # `_begin_sqlite` starts transactions, not the driver
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    # A transaction that reads first and writes later fails at once if another wrote in between.
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
