"""Every way to tamper with the log's table is caught, and the place is named."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from alembic import command
from sqlalchemy import select, text
from sqlalchemy.orm import Session

from unlearnd.store.db import audit_log, keys
from unlearnd.store.db.database import _alembic_config
from unlearnd.store.db.tables import AuditEntry, Project


def append(database, project_id, **details):
    with database.write() as session:
        project = session.scalars(select(Project).filter_by(id=project_id)).one()
        return audit_log.record(session, "key_a", "test.made", project, **details)


def verify(database, project_id, *certified):
    with database.read() as session:
        return audit_log.verify(session, project_id, certified)


def execute(database, *statements):
    with database.write() as session:
        for statement in statements:
            session.execute(text(statement))


@pytest.fixture
def heads(database, project_id):
    return [append(database, project_id, n=n, text="é\N{PILE OF POO}", x=0.1) for n in range(6)]


def test_each_change_to_a_row_names_its_place(database, project_id, heads):
    with database.write() as session:
        other = keys.create_project(session, "other").id
    changes = {
        "actor": "'key_b'",
        "action": "'other'",
        "target": "'other'",
        "details": """'{"n": 9}'""",
        "created_at": "'2001-01-01 00:00:00.000000'",
        "number": "9",
        "previous": "hash",
        "hash": "previous",
        "project_id": f"'{other}'",
    }
    assert {*changes, "seq"} == set(AuditEntry.__table__.columns.keys())
    nonsense = [("details", "'{'"), ("created_at", "'x'"), ("number", "'x'"), ("actor", "x'ff'")]
    on_sqlite = database.engine.dialect.name == "sqlite"
    assert verify(database, project_id, *heads).intact

    for column, value in [*changes.items(), ("details", "'[]'"), *(nonsense if on_sqlite else [])]:
        with database.engine.connect() as connection, Session(connection) as session:  # rolled back
            session.execute(text(f"UPDATE audit_log SET {column} = {value} WHERE seq = 3"))
            found = audit_log.verify(session, project_id, [])
        assert (found.intact, found.broken_at, found.head) == (False, 3, heads[1]), column
        assert "Entry 3" in found.reason


@pytest.mark.parametrize(
    ("tampering", "place", "words"),
    [
        (["DELETE FROM audit_log WHERE seq = 1"], 1, "removed"),
        (["DELETE FROM audit_log WHERE seq = 4"], 4, "removed"),
        (
            [
                "UPDATE audit_log SET seq = -seq WHERE seq IN (2, 5)",
                "UPDATE audit_log SET seq = 7 + seq WHERE seq < 0",
            ],
            2,
            "moved",
        ),
        (["DELETE FROM audit_log WHERE seq > 4"], 5, "cut off"),
    ],
)
def test_removing_or_reordering_rows_names_the_place(
    database, project_id, heads, tampering, place, words
):
    execute(database, *tampering)
    found = verify(database, project_id)
    assert (found.intact, found.broken_at) == (False, place)
    assert words in found.reason


def test_only_a_certificate_catches_who_also_mends_the_chain(database, project_id, heads):
    execute(
        database,
        "DELETE FROM audit_log WHERE number > 3",
        f"UPDATE projects SET log_length = 3, log_head = '{heads[2].hash}'",
    )
    assert verify(database, project_id, heads[2]).intact
    cut = verify(database, project_id, heads[4])
    assert (cut.broken_at, "cut off" in cut.reason) == (4, True)

    for _ in range(3):
        append(database, project_id)
    rewritten = verify(database, project_id, heads[4])
    assert (rewritten.broken_at, "rewritten" in rewritten.reason) == (5, True)


def test_writers_at_once_make_one_chain_and_a_rollback_leaves_no_gap(database, project_id):
    def write(n):
        with suppress(ZeroDivisionError), database.write() as session:
            audit_log.record(session, "key_a", "test.made", session.scalars(select(Project)).one())
            if n % 4 == 0:
                raise ZeroDivisionError

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(write, range(80)))

    found = verify(database, project_id)
    assert (found.intact, found.entries) == (True, 60)


def test_the_entries_of_the_first_schema_are_chained(empty_database):
    config, at = _alembic_config(), "'2026-03-01 12:00:00.000000'"
    with empty_database.write() as session:
        config.attributes["connection"] = session.connection()
        command.upgrade(config, "0001")
    execute(
        empty_database,
        *(
            f"INSERT INTO projects (id, name, secret, created_at) VALUES ('{p}', '{p}', '', {at})"
            for p in "abc"
        ),
        *(
            "INSERT INTO audit_log (project_id, actor, action, target, details, created_at) "
            f"""VALUES ('{p}', 'service', 'job.failed', 'job_1', '{{"z": 1, "a": null}}', {at})"""
            for p in "aba"
        ),
    )

    empty_database.migrate()
    append(empty_database, "a")

    found = [verify(empty_database, project) for project in "abc"]
    assert [(f.intact, f.entries) for f in found] == [(True, 3), (True, 1), (True, 0)]
