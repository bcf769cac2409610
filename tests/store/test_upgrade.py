"""Data folders of every past schema open, and carry on where they stopped."""

import hashlib
import json
import sqlite3
import tarfile
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from tests.store.freeze import FROZEN, SCENES, train_two_weeks
from tests.support.server import Server, until
from unlearnd.client import Client
from unlearnd.proof.statement import Statement
from unlearnd.store.db.database import Database
from unlearnd.store.db.tables import Base


def frozen_from(scene):
    """Runs a test on each schema's folder of one of the scenes of `freeze.py`."""
    archives = sorted(FROZEN.glob(f"????{scene}.tar.xz"))
    return pytest.mark.parametrize("archive", archives, ids=lambda path: path.name)


@pytest.fixture
def contents(archive, tmp_path):
    """Unpacks the folder as `data`, and gives the ids of what it holds."""
    with tarfile.open(archive) as frozen:
        frozen.extractall(tmp_path, filter="data")
    with closing(sqlite3.connect(tmp_path / "data/unlearnd.sqlite3")) as db:
        assert db.execute("SELECT * FROM alembic_version").fetchall() == [(archive.name[:4],)]
    return json.loads((tmp_path / "data/contents.json").read_text())


def test_the_present_schema_has_been_frozen_and_no_folder_goes_untested(tmp_path):
    revision = Database(tmp_path / "db").migrate()
    names, endings = {path.name for path in FROZEN.iterdir()}, {f"{s}.tar.xz" for s in SCENES}
    assert {revision + ending for ending in endings} <= names, "run: python -m tests.store.freeze"
    assert {name[4:] for name in names} == endings


@pytest.mark.slow
@frozen_from("")
def test_a_frozen_folder_keeps_its_results_and_finishes_its_open_request(contents, tmp_path):
    folder = tmp_path / "data"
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


@pytest.mark.slow
@frozen_from("-pieces")
def test_frozen_pieces_give_the_certified_bytes_and_survive_a_purge(contents, tmp_path):
    assert any((tmp_path / "data").rglob("pieces/*/*/*"))
    with Server(tmp_path / "data") as server, Client(server.url, contents["key"]) as client:
        job = client.job(contents["job"])
        certified = Statement.unverified(client.certificate(job)).checkpoints
        assert certified.keys() == {"model.safetensors", "model.pt"}
        assert client.wait(client.purge(contents["model"])).status == "succeeded"
        for name, sha256 in certified.items():
            content = client.download(job, tmp_path / name, force=True).read_bytes()
            assert hashlib.sha256(content).hexdigest() == sha256
        later = client.wait(client.unlearn(contents["model"], {"subjects": ["p2"]}))
        assert later.status == "succeeded"


def check_one_of_each_job(client, jobs, forgotten_before):
    """Checks what became of the jobs of `freeze.one_of_each_job`. A person has four rows."""
    ids = [*jobs["batch"], *(id for name, id in jobs.items() if name != "batch")]
    ended = [client.wait(id, timeout=120) for id in ids]
    assert [(job.status, job.error) for job in ended] == [("succeeded", None)] * len(ids)
    assert [job.batch_id for job in ended[:2]] == [jobs["batch"][0]] * 2

    for id in [*jobs["batch"], jobs["deletion"]]:
        job, report = client.job(id), client.report(id)
        assert (job.deletion, report.guarantee, report.forget.rows) == ("applied", "exact", 4)
        assert client.verify_audit_log(client.certificate(id)).intact
        assert id in [found.job for found in client.lookup(subject=job.reference)]
    deletion = client.report(jobs["deletion"])
    assert (deletion.forget.cumulative_rows, deletion.provenance.seed) == (forgotten_before + 12, 3)

    for name in ("trial", "audit"):
        job = client.job(jobs[name])
        assert (job.deletion, job.version, client.report(job).forget.rows) == (None, None, 4)
    assert client.job(jobs["recipe"]).verdict == "passed"
    experiment = client.experiment_report(jobs["experiment"])
    assert experiment.protocol.forget_rows == 8
    assert "finetune" in {result.method for result in experiment.results}


@pytest.mark.slow
@frozen_from("-queue")
def test_a_frozen_folder_keeps_its_peoples_requests_and_runs_its_queue(contents, tmp_path):
    requests = contents["requests"]
    with Server(tmp_path / "data") as server, Client(server.url, contents["key"]) as client:
        assert len(list(server.client.webhooks())) == 1
        check_one_of_each_job(client, contents["ended"], forgotten_before=0)
        statuses = [client.request(requests[name]).status for name in ("purged", "done", "open")]
        assert statuses == ["done", "done", "open"]
        assert client.request(requests["withdrawn"]).status == "withdrawn"

        until(lambda: client.job(contents["endless"]).status == "running")
        client.cancel(contents["endless"])

        check_one_of_each_job(client, contents["queued"], forgotten_before=12)
        assert len(client.purge_report(contents["queued"]["purge"]).requests) == 6
        assert client.wait_for_request(requests["open"], timeout=120).status == "done"
        for name in ("purged", "done", "open"):
            assert client.verify_audit_log(client.certificate(requests[name])).intact
        outcomes = [client.person(f"p{n}", population="patients").outcome for n in range(1, 5)]
        assert outcomes == ["removed", "removed", "not_requested", "removed"]

        layered, sisa, plain = (
            client.report(next(j for j in client.jobs(id) if j.verdict)) for id in contents["bound"]
        )
        assert (plain.forget.rows, plain.forget.cumulative_rows) == (4, 12)
        for report in (layered, sisa):
            assert (report.strategy.status, report.strategy.damaged_states) == ("kept", [])
        assert len(sisa.strategy.retrained) == 1  # the other shards' states still match


@pytest.mark.slow
@frozen_from("-warm")
def test_a_request_that_was_closed_untruly_is_made_true(archive, contents, tmp_path):
    with Server(tmp_path / "data") as server, Client(server.url, contents["key"]) as client:
        for job in client.jobs(contents["model"]):
            client.wait(job, timeout=120)
        request = client.wait_for_request(contents["request"], timeout=120)

        never_had_them = train_two_weeks(client, tmp_path, contents["datasets"])
        head, wanted = (
            client.download(model, tmp_path / name).read_bytes()
            for model, name in (
                (client.model(contents["model"]), "a.safetensors"),
                (never_had_them, "b.safetensors"),
            )
        )
        assert (request.status, head == wanted) == ("done", True)
        *later, first = client.certificates(request)
        assert (first.payload, len(later)) == (contents["signed"], archive.name < "0008")
