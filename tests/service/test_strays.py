"""Files in the store that the database does not know."""

import json
import shutil

import pytest

from tests.support import samples
from tests.support.people import RECIPE, Office, blobs
from unlearnd.cli.server.check_store import check
from unlearnd.core.erasure import strays
from unlearnd.core.evidence import signing
from unlearnd.store.queue import jobs
from unlearnd_worker.attempt import Attempt


class Killed(BaseException):
    """No handler sees it, so nothing is cleared up."""


@pytest.fixture
def office(request, tmp_path, monkeypatch):
    settings = {}
    if getattr(request, "param", None) == "s3":
        s3 = request.getfixturevalue("s3")
        for name, value in s3.environment.items():
            monkeypatch.setenv(name, value)
        settings["store_url"] = s3.new_store()
    office = Office(tmp_path, monkeypatch, **settings)
    signing.current(office.store)  # as a worker does when it starts
    office.dataset, office.model = office.trained()
    return office


def plant(office, key):
    """Stores a file of which the database has no digest."""
    artifacts = office.store.artifacts
    with artifacts.scratch() as folder:
        (folder / "content").write_text("someone's rows")
        artifacts.put(key, folder)
    artifacts.manifest.forget(key)
    return key


def checked(office, capsys, **options):
    assert check(office.settings, discard_baselines=False, as_json=True, **options) == 0
    return {each["file"]: each["spared"] for each in json.loads(capsys.readouterr().out)["unknown"]}


def purged(office, person="p1"):
    office.run("/unlearn", model=office.model, forget={"subjects": [person]}, policy="exact")
    shown = office.run(f"/models/{office.model}/purge", dry_run=True)
    job = office.run(f"/models/{office.model}/purge", confirm=shown["id"])
    assert job["error"] is None
    return office.get(f"/jobs/{job['id']}/report")


def once_after_put(office, monkeypatch, folder, disturb):
    put = office.store.artifacts.put

    def disturbed(key, *rest, **options):
        put(key, *rest, **options)
        if key.startswith(folder):
            monkeypatch.setattr(office.store.artifacts, "put", put)
            disturb(key)

    monkeypatch.setattr(office.store.artifacts, "put", disturbed)


@pytest.mark.parametrize("office", ["folder", "s3"], indirect=True)
def test_a_purge_destroys_what_a_restore_has_left(office, tmp_path, monkeypatch, capsys):
    running = office.send("/unlearn", model=office.model, forget={"ids": [50]}, policy="exact")
    database = tmp_path / "service/unlearnd.sqlite3"
    office.store.database.engine.dispose()
    shutil.copy(database, tmp_path / "dump")
    later = office.get(f"/datasets/{office.add_dataset(blobs(seed=1))}")
    file = office.get("/files")["items"][0]["id"]
    office.store.database.engine.dispose()
    shutil.copy(tmp_path / "dump", database)
    office = Office(tmp_path, monkeypatch, store_url=office.settings.store_url)
    office.model = office.get("/models")["items"][0]["id"]
    left = [f"files/{file}", f"jobs/{later['job']}/1"]

    assert checked(office, capsys) == dict.fromkeys(left) | {f"{running[1:]}/1": strays.AWAITED}
    assert office.finish(running)["verdict"] == "passed"
    report = purged(office)

    assert (report["destroyed"]["unknown_files"], report["kept"]) == (left, [])
    assert [office.store.artifacts.names(key) for key in left] == [[], []]
    assert checked(office, capsys) == {}


def test_a_destroyed_file_that_a_copy_has_brought_back_goes_again(office):
    file = plant(office, f"files/{purged(office)['destroyed']['files'][0]}")

    assert purged(office, "p2")["destroyed"]["unknown_files"] == [file]


def test_a_stage_is_a_stray_only_once_its_attempt_is_dead(office, monkeypatch, capsys):
    weights = office.http.get(f"/models/{office.model}/checkpoint").content
    init = office.http.post("/files", content=weights).json()["id"]
    second = office.add_model(office.add_dataset(blobs(first=100)), RECIPE | {"init": init})
    office.run("/unlearn", model=office.model, forget={"ids": [50]}, algorithm=samples.QUICK)

    def die(key):
        raise Killed(key)

    once_after_put(office, monkeypatch, "stages/", die)
    location = office.send("/unlearn", model=second, forget={"ids": [0]}, policy="exact")
    with pytest.raises(Killed) as killed:
        office.finish(location)
    assert checked(office, capsys) == {}
    with office.store.database.write() as session:
        jobs.requeue_left_by(session, "test")
    assert office.finish(location)["verdict"] == "passed"

    assert checked(office, capsys) == {str(killed.value): None}
    assert checked(office, capsys, destroy_unknown=True) == {}
    assert len({file.rpartition("/")[0] for file in office.store.artifacts.listing("stages")}) == 1


def test_what_another_job_is_about_to_publish_stays(office, monkeypatch):
    dataset, store_output = office.add_dataset(blobs(first=100)), Attempt.store_output

    def purge_meanwhile(attempt):
        store_output(attempt)
        monkeypatch.setattr(Attempt, "store_output", store_output)
        assert purged(office)["destroyed"]["unknown_files"] == []

    monkeypatch.setattr(Attempt, "store_output", purge_meanwhile)
    model = office.add_model(dataset, RECIPE)

    assert office.http.get(f"/models/{model}/checkpoint").status_code == 200


@pytest.mark.parametrize(("longest", "status"), [(3600, 201), (-1, 503)])
def test_a_running_upload_stays_and_one_taken_for_dead_is_not_published(
    office, monkeypatch, longest, status
):
    reports = []
    monkeypatch.setattr(strays, "_LONGEST_UPLOAD_SECONDS", longest)
    once_after_put(office, monkeypatch, "files/", lambda key: reports.append(purged(office)))

    assert office.http.post("/files", content=b"rows").status_code == status

    is_running = status == 201
    assert [kept["id"] for kept in reports[0]["kept"]] == ["store"] * is_running
    assert len(office.store.artifacts.listing("files")) == is_running


def test_in_a_store_that_may_be_shared_only_the_operator_destroys_them(office, capsys):
    keys = ("signing-keys/theirs", "files/holiday", "files/file_theirs", "jobs/job_theirs/1")
    for key in keys:
        plant(office, key)

    report = purged(office)

    assert report["destroyed"]["unknown_files"] == []
    assert "--destroy-unknown" in " ".join(kept["reason"] for kept in report["kept"])
    assert len(checked(office, capsys)) == 4
    assert checked(office, capsys, destroy_unknown=True) == {
        "signing-keys/theirs/content": strays.SIGNING_KEY,
        "files/holiday/content": strays.FOREIGN,
    }
