"""Data folders of every past schema open, and carry on where they stopped."""

import hashlib
import json
import tarfile

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from tests.store.freeze import FROZEN
from tests.support.server import Server
from unlearnd.client import Client
from unlearnd.store.db.database import Database
from unlearnd.store.db.tables import Base


def test_the_present_schema_has_been_frozen(tmp_path):
    revision = Database(tmp_path / "db").migrate()
    assert (FROZEN / f"{revision}.tar.xz").exists(), "run: python -m tests.store.freeze"


@pytest.mark.parametrize("archive", sorted(FROZEN.glob("*.tar.xz")), ids=lambda path: path.name)
def test_a_frozen_folder_keeps_its_results_and_finishes_its_open_request(archive, tmp_path):
    with tarfile.open(archive) as frozen:
        frozen.extractall(tmp_path, filter="data")
    folder = tmp_path / "data"
    contents = json.loads((folder / "contents.json").read_text())

    with Server(folder) as server, Client(server.url, contents["key"]) as client:
        done, resumed = client.job(contents["done"]), client.wait(contents["open"], timeout=120)

        checkpoint = client.download(done, tmp_path / "model.safetensors").read_bytes()
        report = client.report(done)
        assert hashlib.sha256(checkpoint).hexdigest() == report.provenance.output_sha256
        assert (report.verdict, report.forget.rows) == ("passed", 50)
        assert (resumed.status, resumed.version) == ("succeeded", 3)
        assert client.report(resumed).forget.cumulative_rows == 53
        assert len(client.model(contents["model"]).versions) == 3

        assert client.verify_audit_log(client.certificate(resumed)).intact
        assert list(client.audit_log())[-1].action == "project.created"
        assert [found.job for found in client.lookup(subject="p0")] == [resumed.id, done.id]
        assert client.wait(client.purge(contents["model"])).status == "succeeded"
        assert client.dataset(client.model(contents["model"]).dataset).rows.train == 147

        for model in contents.get("strategies", []):
            job = client.wait(client.unlearn(model, {"subjects": ["p9"]}))
            use = client.report(job).strategy
            assert (use.status, use.damaged_states) == ("kept", [])
        if model := contents.get("recorded"):
            job = client.unlearn(model, {"subjects": ["p9"]}, algorithm="amnesiac_subtract")
            assert client.wait(job).status == "succeeded"

    # Fails where a released migration was edited, in place of adding one.
    with Database(folder / "unlearnd.sqlite3").engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
