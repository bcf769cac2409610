import pytest

from unlearnd.store.db import keys
from unlearnd.store.db.database import Database


@pytest.fixture(params=["sqlite", "postgresql"])
def empty_database(request, tmp_path):
    on_sqlite = request.param == "sqlite"
    database = Database(
        tmp_path / "db" if on_sqlite else request.getfixturevalue("postgres").new_database()
    )
    yield database
    database.engine.dispose()


@pytest.fixture
def database(empty_database):
    empty_database.migrate()
    return empty_database


@pytest.fixture
def project_id(database):
    with database.write() as session:
        return keys.create_project(session, "tests").id
