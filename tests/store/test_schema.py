import errno
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text

from tests.support.backing import free_port
from unlearnd.contracts.errors import InvalidInput, Unavailable
from unlearnd.store.db import keys
from unlearnd.store.db.database import Database, lock
from unlearnd.store.db.tables import Base


def test_migrations_give_the_declared_schema(database):
    with database.engine.connect() as connection:
        options = {"compare_type": True, "compare_server_default": True}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, Base.metadata) == []


def test_a_schema_that_is_behind_or_ahead_names_the_mend(empty_database):
    with pytest.raises(Unavailable, match="Run `unlearnd migrate`"):
        empty_database.check_schema()
    assert empty_database.migrate() == empty_database.migrate()
    empty_database.check_schema()

    with empty_database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    for step in (empty_database.check_schema, empty_database.migrate):
        with pytest.raises(Unavailable, match="Upgrade unlearnd"):
            step()


def test_processes_that_start_together_install_one_first_key(database):
    def install(secret):
        with database.write() as session:
            keys.install_first_key(session, secret)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(install, ["old"] * 4))
    install("new")

    with database.read() as session:
        assert keys.identify(session, "old") is None
        assert keys.identify(session, "new").is_operator
        assert session.scalar(text("SELECT count(*) FROM api_keys")) == 1


def test_a_database_that_is_away_is_unavailable():
    database = Database(f"postgresql://nobody@127.0.0.1:{free_port()}/none")
    with pytest.raises(Unavailable, match="UNLEARND_DATABASE_URL"):
        database.check_schema()


def test_a_full_database_is_a_full_disk(tmp_path):
    def fill(session):
        session.execute(text("PRAGMA max_page_count = 2"))
        session.execute(text("CREATE TABLE big AS SELECT zeroblob(100000)"))

    with pytest.raises(OSError, match="full") as raised, Database(tmp_path / "db").write() as s:
        fill(s)
    assert raised.value.errno == errno.ENOSPC


def test_a_writer_that_freezes_loses_its_locks(postgres):
    database = Database(postgres.new_database(), lease_seconds=1)

    def freeze_while_another_writes():
        with database.write() as frozen:
            lock(frozen, "contested")
            with database.write() as other:
                other.execute(text("SET LOCAL lock_timeout = '30s'"))
                lock(other, "contested")
            time.sleep(0.1)

    with pytest.raises(Unavailable):
        freeze_while_another_writes()


@pytest.mark.parametrize(("threshold", "prepares"), [("None", False), ("2", True)])
def test_the_url_can_turn_prepared_statements_off(postgres, threshold, prepares):
    database = Database(f"{postgres.new_database()}?prepare_threshold={threshold}")
    prepared = text("SELECT count(*) FROM pg_prepared_statements")
    with database.read() as session:
        counts = [session.scalar(prepared) for _ in range(9)]
    assert bool(counts[-1]) == prepares


def test_a_threshold_that_is_no_number_is_named():
    with pytest.raises(InvalidInput, match="None or a whole number"):
        Database("postgresql://nobody@127.0.0.1/none?prepare_threshold=off")
