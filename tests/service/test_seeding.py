"""The tests' projects have seeded secrets, and a project that the service makes has its own."""

import hashlib

import pytest
from sqlalchemy import text

from tests.support.in_process import InProcess
from tests.support.seeding import seed_of

pytestmark = pytest.mark.smoke


def secrets_in(database):
    with database.read() as session:
        return dict(session.execute(text("SELECT name, secret FROM projects")).all())


def test_on_a_running_service(server, project, request):
    stored = secrets_in(server.database)
    assert stored["default"] == hashlib.sha256(b"default").digest()
    assert stored[project.name] == hashlib.sha256(seed_of(request.node).encode()).digest()


def test_in_process_and_not_for_the_services_own_projects(tmp_path, monkeypatch):
    def new_service(folder):
        service = InProcess(tmp_path / folder, monkeypatch)
        service.http.post("/projects", json={"name": "own"}).raise_for_status()
        return secrets_in(service.store.database)

    first, second = new_service("first"), new_service("second")
    assert first["default"] == second["default"] == hashlib.sha256(b"default").digest()
    assert first["own"] != second["own"]
