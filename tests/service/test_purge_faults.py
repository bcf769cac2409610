"""A purge that dies at each of its steps, and work that it meets halfway."""

import errno
import json
import sqlite3
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from unittest.mock import Mock

import pytest
from sqlalchemy import event, select, update

from tests.store.freeze import FROZEN
from tests.support import samples
from tests.support.in_process import InProcess
from unlearnd.contracts.errors import Unavailable
from unlearnd.contracts.proof import Certificate
from unlearnd.core.deletions import admission, intake
from unlearnd.core.erasure.purge import lifecycle as purge
from unlearnd.core.ledger import staleness
from unlearnd.proof.statement import Statement
from unlearnd.store import catalog
from unlearnd.store.artifacts.folder import FolderArtifacts
from unlearnd.store.db import database
from unlearnd.store.db.tables import File, Job
from unlearnd.store.queue import jobs
from unlearnd_worker.attempt import Attempt
from unlearnd_worker.handlers import purge as purge_handler

RETRAIN = {"algorithm": {"name": "retrain"}}
SHORT = samples.RECIPE | {"epochs": 3}


class Killed(BaseException):
    """No handler sees it, so nothing is recorded or cleared up."""


@pytest.fixture
def service(request, tmp_path, monkeypatch):
    kind, settings = getattr(request, "param", None), {}
    if kind in ("postgresql", "restricted"):
        postgres = request.getfixturevalue("postgres")
        settings["database_url"] = url = postgres.new_database()
    if kind == "restricted":
        (owner := database.Database(url)).migrate()
        owner.engine.dispose()
        settings["database_url"] = postgres.restricted(url)
    if kind == "locked bucket":
        minio = request.getfixturevalue("minio")
        for name, value in minio.environment.items():
            monkeypatch.setenv(name, value)
        settings["store_url"] = minio.new_store(ObjectLockEnabledForBucket=True)
    service = InProcess(tmp_path, monkeypatch, **settings)
    service.dataset = service.add_dataset(samples.blobs(train=80, test=80))
    service.model = service.add_model(service.dataset, SHORT)
    service.run("/unlearn", model=service.model, forget={"subjects": ["p0"]}, **RETRAIN)
    yield service
    service.store.database.engine.dispose()


def once_after(monkeypatch, owner, name, disturb):
    step = getattr(owner, name)

    def disturbed(*arguments, **options):
        result = step(*arguments, **options)
        monkeypatch.setattr(owner, name, step)
        disturb()
        return result

    monkeypatch.setattr(owner, name, disturbed)


def training_rows(service):
    return service.http.get(f"/datasets/{service.dataset}").json()["rows"]["train"]


@pytest.mark.parametrize(
    ("owner", "step", "committed"),
    [
        (Attempt, "store_output", False),
        (purge, "commit", False),
        (FolderArtifacts, "destroy", True),
        (purge, "_mark_purged", True),
    ],
)
def test_a_purge_that_dies_is_finished_by_the_next_attempt(
    service, monkeypatch, owner, step, committed
):
    def die():
        raise Killed

    once_after(monkeypatch, owner, step, die)
    location = service.send(f"/models/{service.model}/purge")
    with pytest.raises(Killed):
        service.finish(location)
    assert training_rows(service) == (76 if committed else 80)
    assert service.http.get(f"/models/{service.model}/checkpoint").status_code == 200
    if committed:
        assert service.http.post(f"{location}/cancel").status_code == 409
    with service.store.database.write() as session:
        jobs.requeue_left_by(session, "test")

    job = service.finish(location)

    assert (job["status"], job["attempts"], training_rows(service)) == ("succeeded", 2, 76)
    assert service.http.get(f"{location}/report").json()["destroyed"]["datasets"][0]["rows"] == 4
    assert service.http.get(f"{location}/certificate").status_code == 200
    stored = sorted(p.name for p in (service.folder / "service/store").rglob("*") if p.is_file())
    assert stored == [
        "inputs.npy",
        "model.pt",
        "model.safetensors",
        "private.pem",
        "rows.parquet",
        "summary.json",
    ]


@pytest.mark.parametrize("service", ["sqlite", "postgresql"], indirect=True)
def test_another_models_running_job_starts_again_on_the_rewritten_rows(service, monkeypatch):
    other = service.add_model(service.dataset, SHORT)
    once_after(
        monkeypatch, Attempt, "compute", lambda: service.run(f"/models/{service.model}/purge")
    )

    job = service.run("/unlearn", model=other, forget={"ids": [10]}, **RETRAIN)

    assert (job["status"], job["attempts"], job["version"]) == ("succeeded", 2, 2)
    preview = service.http.post("/unlearn/preview", json={"model": other, "forget": {"ids": [10]}})
    assert (training_rows(service), preview.json()["already_forgotten"]) == (76, 1)


def test_a_model_that_arrives_while_the_rows_are_rewritten_still_blocks(service, monkeypatch):
    weights = service.http.get(f"/models/{service.model}/checkpoint").content
    file = service.http.post("/files", content=weights).json()["id"]
    body = {"dataset": service.dataset, "checkpoint": file, "architecture": samples.MLP}
    once_after(monkeypatch, Attempt, "compute", lambda: service.send("/models", name="m", **body))

    job = service.run(f"/models/{service.model}/purge")

    assert (job["status"], "is blocked" in job["error"], training_rows(service)) == (
        "failed",
        True,
        80,
    )
    assert not list((service.folder / "service/store/jobs" / job["id"]).iterdir())


def test_a_superseded_version_that_was_uploaded_again_goes_too(service):
    first = service.http.get(f"/models/{service.model}").json()["job"]
    weights = service.http.get(f"/jobs/{first}/checkpoint").content
    file = service.http.post("/files", content=weights).json()["id"]

    service.run(f"/models/{service.model}/purge")

    assert service.http.get(f"/files/{file}").status_code == 410


def test_a_request_admitted_before_a_purge_is_not_queued_with_stale_positions(service, monkeypatch):
    once_after(
        monkeypatch, intake.Intake, "of", lambda: service.run(f"/models/{service.model}/purge")
    )
    body = {"model": service.model, "forget": {"ids": [10]}}

    assert [service.http.post("/unlearn", json=body).status_code for _ in range(2)] == [503, 202]


@pytest.mark.parametrize(
    ("owner", "step"),
    [(admission, "most_requested"), (catalog.RowTable, "__init__"), (admission, "select")],
)
def test_a_request_whose_files_a_purge_destroys_under_it_is_a_503(
    service, monkeypatch, owner, step
):
    once_after(monkeypatch, owner, step, lambda: destroy_but_wait(service, monkeypatch))
    body = {"model": service.model, "forget": {"where": "label == 1"}}

    assert [service.http.post("/unlearn", json=body).status_code for _ in range(2)] == [503, 202]


def destroy_but_wait(service, monkeypatch):
    """Runs a purge, though not its compaction, which would wait for the caller's transaction."""
    monkeypatch.setattr(service.store.database, "wipe_free_space", lambda before: "done")
    with ThreadPoolExecutor(1) as elsewhere:
        elsewhere.submit(service.run, f"/models/{service.model}/purge").result()


def test_a_download_whose_file_a_purge_destroys_under_it_is_a_503(service, monkeypatch):
    first = service.http.get(f"/models/{service.model}").json()["job"]
    once_after(
        monkeypatch, staleness, "of_download", lambda: destroy_but_wait(service, monkeypatch)
    )

    answers = [service.http.get(f"/jobs/{first}/checkpoint") for _ in range(2)]

    assert [answer.status_code for answer in answers] == [503, 410]


def pause_is_over(service):
    with service.store.database.write() as session:
        session.execute(update(Job).filter_by(status="running").values(lease_until=0))
        jobs.requeue_expired(session)


def signed(service, location):
    certificate = Certificate(**service.http.get(f"{location}/certificate").json())
    return Statement.unverified(certificate).predicate


def test_a_committed_purge_outlasts_kills_a_full_disk_an_outage_and_cancelling(
    service, monkeypatch
):
    full = OSError(errno.ENOSPC, "No space left on device")
    faults = [*[Killed()] * 5, full, Unavailable("The store is away."), RuntimeError()]
    location, errors = service.send(f"/models/{service.model}/purge"), []
    for fault in faults:
        with monkeypatch.context() as failing, suppress(Killed):
            failing.setattr(FolderArtifacts, "clear_abandoned", Mock(side_effect=fault))
            service.finish(location)
        pause_is_over(service)
        assert service.http.post(f"{location}/cancel").status_code == 409
        errors.append(service.http.get(location).json()["error"])

    job = service.finish(location)

    assert (job["status"], job["attempts"], job["error"]) == ("succeeded", len(faults) + 1, None)
    assert ("disk is full" in errors[5], "store is away" in errors[6]) == (True, True)
    assert signed(service, location)["destroyed"]["versions"][0]["version"] == 1


def test_a_head_that_is_made_during_a_purge_is_checked_too(service, monkeypatch):
    def add_a_damaged_model():
        model = service.http.get(f"/models/{service.add_model(service.dataset, SHORT)}").json()
        (service.folder / f"service/store/jobs/{model['job']}/1/model.pt").unlink()

    once_after(monkeypatch, Attempt, "compute", add_a_damaged_model)

    job = service.run(f"/models/{service.model}/purge")

    assert ("model.pt is missing" in job["error"], training_rows(service)) == (True, 80)


def test_an_upgrade_resumes_a_purge_that_failed_after_its_commit(tmp_path, monkeypatch):
    with tarfile.open(FROZEN / "0002.tar.xz") as frozen:
        frozen.extractall(tmp_path, filter="data")
    folder = (tmp_path / "data").rename(tmp_path / "service")
    with closing(sqlite3.connect(folder / "unlearnd.sqlite3", isolation_level=None)) as old:
        old.execute("UPDATE jobs SET status = 'cancelled' WHERE status = 'queued'")
        old.execute("UPDATE discards SET done = 0")
        failed = "status = 'failed', error = 'full', certificate = NULL"
        [(id,)] = old.execute(f"UPDATE jobs SET {failed} WHERE kind = 'purge' RETURNING id")
    service = InProcess(tmp_path, monkeypatch)
    key = json.loads((folder / "contents.json").read_text())["key"]
    service.http.headers["Authorization"] = f"Bearer {key}"
    service.http.get("/readyz")

    assert service.finish(f"/jobs/{id}")["status"] == "succeeded"
    assert signed(service, f"/jobs/{id}")["destroyed"]["files"]


@pytest.mark.usefixtures("postgres")
@pytest.mark.parametrize(
    ("service", "kept"), [("postgresql", []), ("restricted", ["database"])], indirect=["service"]
)
def test_a_vacuum_that_was_skipped_is_not_reported_as_done(service, kept):
    location = service.send(f"/models/{service.model}/purge")

    assert service.finish(location)["status"] == "succeeded"

    report = service.http.get(f"{location}/report").json()
    assert [each["id"] for each in report["kept"]] == signed(service, location)["kept"] == kept
    assert all("As their owner, run: VACUUM" in each["reason"] for each in report["kept"])


@pytest.mark.parametrize("service", ["sqlite", "postgresql", "restricted"], indirect=True)
def test_a_purge_waits_for_a_snapshot_that_still_reads_the_old_values(service, monkeypatch):
    monkeypatch.setattr(purge_handler, "_LONGEST_WAIT_SECONDS", 0)
    with service.store.database.read() as older:
        old_names = older.scalars(select(File.name)).all()
        location = service.send(f"/models/{service.model}/purge")
        job = service.finish(location)
        assert older.scalars(select(File.name)).all() == old_names == ["upload"]
    assert (job["status"], "An older transaction" in job["error"]) == ("running", True)
    assert service.http.get(f"{location}/certificate").status_code == 409

    monkeypatch.setattr(purge_handler, "_LONGEST_WAIT_SECONDS", 60)
    pause_is_over(service)
    assert service.finish(location)["status"] == "succeeded"


@pytest.mark.parametrize("service", ["locked bucket"], indirect=True)
def test_a_held_object_shows_an_error_and_holds_up_only_what_waits_for_it(service, minio):
    url, get = service.settings.store_url, service.http.get
    other = service.add_model(service.add_dataset(samples.blobs(80, 80, seed=1)), SHORT)
    unused = service.http.post("/files", content=b"x").json()["id"]
    held = f"jobs/{get(f'/models/{service.model}').json()['job']}/1/model.pt"
    for name in (held, f"files/{unused}/content"):
        minio.hold(url, name)

    refused = service.http.delete(f"/files/{unused}").json()
    assert (refused["code"], f"files/{unused}" in refused["detail"]) == ("store_refused", True)
    location = service.send(f"/models/{service.model}/purge")
    job = service.finish(location)
    assert (job["status"], f"refuses to delete {held}" in job["error"]) == ("running", True)
    assert get(f"{location}/certificate").status_code == 409
    assert "unlearnd_undeletable_files 2.0" in get("/metrics").text
    assert service.run("/unlearn", model=other, forget={"ids": [9]}, **RETRAIN)["version"] == 2
    assert service.run(f"/models/{other}/purge")["status"] == "succeeded"

    minio.hold(url, held, "OFF")
    pause_is_over(service)
    assert service.finish(location)["status"] == "succeeded"
    assert held not in minio.names(url)


@pytest.mark.parametrize("service", ["locked bucket"], indirect=True)
def test_a_purge_waits_for_a_held_model_that_was_deleted_before_it(service, minio):
    gone = service.http.get(f"/models/{service.add_model(service.dataset, SHORT)}").json()
    minio.hold(service.settings.store_url, held := f"jobs/{gone['job']}/1/model.pt")
    assert service.http.delete(f"/models/{gone['id']}").json()["code"] == "store_refused"

    assert held in service.run(f"/models/{service.model}/purge")["error"]


def test_a_database_that_takes_no_deletion_is_not_ready(service):
    file = service.http.post("/files", content=b"x").json()["id"]
    full = sqlite3.OperationalError("database or disk is full")
    full.sqlite_errorname = "SQLITE_FULL"

    @event.listens_for(service.store.database.engine, "do_execute")
    def refuse_writes(cursor, statement, *_):
        if statement.startswith(("INSERT", "UPDATE")):
            raise full

    assert service.http.delete(f"/files/{file}").status_code == 507
    ready = service.http.get("/readyz")
    assert (ready.status_code, ready.json()["code"]) == (503, "disk_full")
