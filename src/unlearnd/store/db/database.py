"""Opens connections and transactions, on SQLite or PostgreSQL."""

import errno
import hashlib
import math
import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Literal

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Double,
    Engine,
    cast,
    create_engine,
    event,
    exc,
    func,
    make_url,
    select,
)
from sqlalchemy.orm import Session, sessionmaker

from unlearnd.contracts.errors import InvalidInput, Unavailable
from unlearnd.store import space

_SQLITE_PRAGMAS = (
    "busy_timeout=30000",
    "journal_mode=WAL",
    "synchronous=FULL",
    "foreign_keys=ON",
    "secure_delete=ON",
    "cache_spill=16384",  # in pages; a large transaction would write some of them many times
)
# A connection whose other end vanished must fail, not hang.
_POSTGRESQL_OPTIONS = {"connect_timeout": 5, "keepalives_idle": 30, "tcp_user_timeout": 30_000}
# A lost connection, a deadlock, too many connections, a server that stops or starts.
_TRANSIENT_SQLSTATES = ("08", "40", "53300", "57P")
_SHORTEST_IDLE_SECONDS = 5
_FULL_DISK_CODES = ("53100", "SQLITE_FULL")
_FULL_FOR_SECONDS = 10
_MANY_PAGES = 2500

VACUUM = "VACUUM (ANALYZE) jobs, files, datasets, models"
# Whatever keeps old rows from being vacuumed. The query's own snapshot counts too: it is as old as
# the oldest writer in any database, and so would every new one be.
_HAS_OLDER_SNAPSHOT = """
    SELECT EXISTS (
        SELECT FROM (
            SELECT backend_xmin FROM pg_stat_activity
            WHERE datname = current_database() OR datname IS NULL
            UNION ALL SELECT xmin FROM pg_replication_slots
        ) AS snapshots (oldest) WHERE age(oldest) > age(%s::text::xid)
    )"""
Wiping = Literal["done", "busy", "skipped"]


class Database:
    """A connection pool that raises `Unavailable` for transient failures."""

    def __init__(self, location: str | Path, *, lease_seconds: float = 30) -> None:
        self.engine = _engine(location)
        self._full_at = -math.inf
        reading = self.engine
        if self.engine.dialect.name == "sqlite":
            event.listen(self.engine, "connect", _configure_sqlite)
            event.listen(self.engine, "begin", _begin_sqlite)
        else:
            self._idle_milliseconds = int(1000 * max(lease_seconds, _SHORTEST_IDLE_SECONDS))
            event.listen(self.engine, "begin", self._begin_postgresql)
            # A read sees one moment, as it does on SQLite.
            reading = self.engine.execution_options(isolation_level="REPEATABLE READ")
        self._reads = sessionmaker(reading, expire_on_commit=False)
        self._writes = sessionmaker(
            self.engine.execution_options(writes=True), expire_on_commit=False
        )

    def read(self) -> AbstractContextManager[Session]:
        """Opens a session that sees one snapshot of the database."""
        return self._with_clear_errors(self._reads())

    def write(self) -> AbstractContextManager[Session]:
        """Opens a transaction, which commits when the block ends."""
        return self._with_clear_errors(self._writes.begin())

    def migrate(self) -> str:
        """Upgrades the schema to this release's revision, and returns that revision."""
        config = _alembic_config()
        with self.write() as session:
            lock(session, "migrate")
            _refuse_if_newer(_revision(session))
            config.attributes["connection"] = session.connection()
            command.upgrade(config, "head")
        return _known_revisions()[0]

    def check_schema(self) -> None:
        """Raises `Unavailable` unless the schema is at this release's revision."""
        with self.read() as session:
            found = _revision(session)
        _refuse_if_newer(found)
        if found != (needed := _known_revisions()[0]):
            raise Unavailable(
                f"The database's schema is at revision {found or 'none'}, and this release needs "
                f"{needed}. Run `unlearnd migrate`."
            )

    def check_room(self) -> None:
        """Raises `Unavailable` if SQLite's disk is full, or a write has just met a full one."""
        if self.engine.dialect.name == "sqlite":
            space.require_room(Path(str(self.engine.url.database)).parent, "the database")
        if time.monotonic() - self._full_at < _FULL_FOR_SECONDS:
            raise space.full_disk("the database")

    def next_transaction(self) -> int:
        """Returns a number above that of every transaction that has committed. 0 on SQLite."""
        if self.engine.dialect.name == "sqlite":
            return 0
        with self.read() as session:
            number = func.txid_snapshot_xmax(func.txid_current_snapshot())
            return int(session.scalars(select(number)).one())

    def wipe_free_space(self, before: int) -> Wiping:
        """Erases values that were deleted `before` a `next_transaction` from the database's files.

        It is `busy` while an older snapshot can still read them: try again.
        PostgreSQL can only be told to reuse their space, and only by the tables' owner.
        """
        try:
            with self.engine.connect() as connection:
                driver: Any = connection.connection.driver_connection
                connection.detach()  # what follows runs in no transaction, and changes settings
                is_sqlite = self.engine.dialect.name == "sqlite"
                return _wipe_sqlite(driver) if is_sqlite else _wipe_postgresql(driver, before)
        except (exc.OperationalError, self.engine.dialect.loaded_dbapi.OperationalError) as error:
            if (code := _code_of(getattr(error, "orig", error))) in _FULL_DISK_CODES:
                raise OSError(errno.ENOSPC, "The database's disk is full") from error
            if code.startswith("SQLITE_") and not code.startswith("SQLITE_BUSY"):
                raise
            return "busy"

    @contextmanager
    def _with_clear_errors(self, opened: AbstractContextManager[Session]) -> Iterator[Session]:
        """Raises `Unavailable` for transient errors, and `OSError` for a full disk."""
        try:
            with opened as session:
                yield session
        except exc.TimeoutError as error:
            raise Unavailable("The database is overloaded. Try again shortly.") from error
        except exc.DBAPIError as error:
            if (code := _code_of(error.orig)) in _FULL_DISK_CODES:
                self._full_at = time.monotonic()
                raise OSError(errno.ENOSPC, "The database's disk is full") from error
            not_connected = isinstance(error, exc.OperationalError) and not code
            transient = code.startswith((*_TRANSIENT_SQLSTATES, "SQLITE_BUSY"))
            if error.connection_invalidated or not_connected or transient:
                raise Unavailable(
                    "The database is not answering. Try again shortly; if it lasts, check the "
                    "server and UNLEARND_DATABASE_URL."
                ) from error
            raise

    def _begin_postgresql(self, connection: Connection) -> None:
        # A process that freezes while it writes must not keep its locks past its lease.
        if connection.get_execution_options().get("writes"):
            connection.exec_driver_sql(
                f"SET LOCAL idle_in_transaction_session_timeout = {self._idle_milliseconds}"
            )


def clock(session: Session) -> ColumnElement[float]:
    """Returns SQL for the database's Unix time, the one clock that all machines share."""
    if session.get_bind().dialect.name == "sqlite":
        return (func.julianday("now", type_=Double) - 2440587.5) * 86400.0
    return cast(func.extract("epoch", func.clock_timestamp()), Double)


def let_others_write() -> None:
    """Pauses between long writes. A writer that waits for SQLite asks every tenth of a second."""
    time.sleep(0.11)


def lock(session: Session, name: str, *, shared: bool = False) -> None:
    """Takes a named lock until the commit. SQLite needs none: it has one writer at a time."""
    if session.get_bind().dialect.name == "postgresql":
        number = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)
        take = func.pg_advisory_xact_lock_shared if shared else func.pg_advisory_xact_lock
        session.execute(select(take(number)))


def _engine(location: str | Path) -> Engine:
    try:
        url = make_url(
            URL.create("sqlite", database=str(location)) if isinstance(location, Path) else location
        )
    except (exc.ArgumentError, ValueError):
        url = URL.create("unreadable")  # the library's message would show the password
    # Parameters hold users' rules, and errors end up in logs.
    if url.get_backend_name() == "sqlite" and url.database:
        return create_engine(url, hide_parameters=True, max_overflow=50)
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise InvalidInput(
            "UNLEARND_DATABASE_URL must be postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE."
        )
    return create_engine(
        url.set(drivername="postgresql+psycopg"),
        connect_args=_postgresql_options(url),
        hide_parameters=True,
        pool_pre_ping=True,
        pool_size=10,
        max_overflow=5,
    )


def _postgresql_options(url: URL) -> dict[str, int | None]:
    """Returns our defaults for libpq, and psycopg's own option, which it does not take as text."""
    options: dict[str, int | None] = {
        name: value for name, value in _POSTGRESQL_OPTIONS.items() if name not in url.query
    }
    if "prepare_threshold" in url.query:
        threshold = str(url.query["prepare_threshold"]).lower()
        if threshold != "none" and not threshold.isdecimal():
            raise InvalidInput(
                "`prepare_threshold` in UNLEARND_DATABASE_URL must be None or a whole number."
            )
        options["prepare_threshold"] = None if threshold == "none" else int(threshold)
    return options


def _code_of(error: BaseException | None) -> str:
    return str(getattr(error, "sqlstate", None) or getattr(error, "sqlite_errorname", ""))


def _alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", "unlearnd_migrations:.")
    return config


@cache
def _known_revisions() -> list[str]:
    """Lists the schema revisions that this release knows, newest first."""
    return [s.revision for s in ScriptDirectory.from_config(_alembic_config()).walk_revisions()]


def _revision(session: Session) -> str | None:
    return MigrationContext.configure(session.connection()).get_current_revision()


def _refuse_if_newer(revision: str | None) -> None:
    if revision is not None and revision not in _known_revisions():
        raise Unavailable(
            f"The database's schema is at revision {revision}, which a later release made. "
            "Upgrade unlearnd, or restore a backup."
        )


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # `_begin_sqlite` starts transactions, not the driver
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    # A transaction that reads first and writes later fails at once if another wrote in between.
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")


def _wipe_sqlite(connection: sqlite3.Connection) -> Wiping:
    """Vacuums, and truncates the write-ahead log. That is `busy` while a reader still needs it."""

    def truncate_log() -> bool:
        connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()  # it holds up no writer
        return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

    connection.execute("PRAGMA busy_timeout=500")  # all writers wait while a checkpoint does
    if not truncate_log():  # each VACUUM would add a copy of the database to the log
        return "busy"
    is_large = connection.execute("PRAGMA page_count").fetchone()[0] > _MANY_PAGES
    pause = let_others_write if is_large else lambda: None
    pause()
    connection.execute("VACUUM")
    pause()
    is_truncated = truncate_log()
    pause()
    return "done" if is_truncated else "busy"


def _wipe_postgresql(connection: Any, before: int) -> Wiping:
    """Vacuums. For a table that the role may not vacuum, PostgreSQL only sends a warning."""
    severities: list[str] = []
    connection.autocommit = True
    connection.execute("SET client_min_messages = warning; SET statement_timeout = 0")
    if connection.execute(_HAS_OLDER_SNAPSHOT, [before % 2**32]).fetchone()[0]:
        return "busy"
    connection.add_notice_handler(lambda notice: severities.append(notice.severity_nonlocalized))
    connection.execute(VACUUM)
    return "skipped" if "WARNING" in severities else "done"
