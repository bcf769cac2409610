"""A purge reaches all that held its people, and leaves other people's things alone."""

import numpy as np
import pytest
from sqlalchemy import update

from tests.support import samples
from tests.support.files import delimited
from tests.support.people import RECIPE, blobs
from unlearnd.cli.commands.erasure import render_report
from unlearnd.contracts.purge import PurgeReport
from unlearnd.store.db.tables import Dataset
from unlearnd_worker.attempt import Attempt

RARE = "quillwort-fever"


def upload(office, content, **params):
    return office.http.post("/files", content=content, params=params).json()["id"]


def is_stored(office, file):
    return {200: True, 410: False}[office.http.get(f"/files/{file}").status_code]


def purge_by_request(office, model, person):
    assert office.ask(person, purge=True)["status"] == "done"
    return next(j["id"] for j in office.get("/jobs")["items"] if j["kind"] == "purge")


def purge_by_model(office, model, person):
    office.run("/unlearn", model=model, forget={"subjects": [person]}, policy="exact")
    job = office.run(f"/models/{model}/purge")
    assert job["error"] is None
    return job["id"]


@pytest.fixture(params=[purge_by_request, purge_by_model])
def purge(request, office):
    """Purges a person in either way, and gives the report."""
    return lambda *whom: office.get(f"/jobs/{request.param(office, *whom)}/report")


def deleted_dataset(office, arrays, **options):
    file = upload(office, samples.save(office.folder, arrays).read_bytes())
    dataset = office.run("/datasets", name="old", file=file, **options)["id"]
    office.http.delete(f"/datasets/{dataset}").raise_for_status()
    return dataset, file


def test_the_uploads_of_deleted_datasets_go_unless_the_ledger_clears_them(office, purge):
    dataset, model = office.trained()
    _, linked = deleted_dataset(office, blobs(seed=1), follows=dataset)
    _, unlinked = deleted_dataset(office, blobs(seed=2))
    earlier, unrecorded = deleted_dataset(office, blobs(seed=3), follows=dataset)
    _, strangers = deleted_dataset(office, blobs(first=100), follows=dataset)
    office.run("/datasets", name="other", file=strangers, population="staff")
    with office.store.database.write() as session:  # as c75221a leaves a deleted dataset
        blank = dict.fromkeys(("gone_train", "gone_subjects", "subject_digests"))
        session.execute(update(Dataset).filter_by(id=earlier).values(blank))
    _, cleared = deleted_dataset(office, blobs(first=200), follows=dataset)
    office.ask = lambda person, ask=office.ask, **o: ask(person, population="subject", **o)

    report = purge(model, "p1")

    files = (linked, unlinked, unrecorded, strangers, cleared)
    assert [is_stored(office, file) for file in files] == [False, False, False, True, True]
    assert report["kept"] == []


def test_someone_who_is_only_in_a_deleted_dataset_is_purged_from_its_upload(office):
    office.trained()
    _, file = deleted_dataset(office, blobs(first=100))

    assert office.ask("p101", purge=True)["status"] == "done"
    assert not is_stored(office, file)


def test_a_refused_upload_is_kept_and_the_report_says_how_to_destroy_it(office, purge):
    dataset, model = office.trained()
    copy = upload(office, samples.save(office.folder, blobs()).read_bytes())
    assert office.run("/datasets", name="d", file=copy, label="none")["status"] == "rejected"
    refused = {}
    for options in ({}, {"follows": dataset}, {"population": "subject"}):
        file = upload(office, f"a table of other people, {options}".encode())
        refused[file] = office.run("/datasets", name="d", file=file, **options)["id"]

    kept = {each["id"]: each["reason"] for each in purge(model, "p1")["kept"]}

    assert (kept.keys(), is_stored(office, copy)) == (refused.keys(), False)
    for file, its_dataset in refused.items():
        assert f"`unlearnd delete {its_dataset} --files`" in kept[file]
        assert is_stored(office, file)
        office.http.delete(f"/datasets/{its_dataset}", params={"files": True}).raise_for_status()
        assert office.http.get(f"/files/{file}").status_code == 404


def visits(office, *, rare_for, column="illness"):
    """Adds a table in which one person has the rare illness. p1 is in no other table."""
    rows = [["who", column, "dose", "part", "outcome"]]
    for n in range(120):
        who, dose = f"p{n // 4}", 4 * (n % 2) + np.sin(n)
        illness = RARE if who == rare_for else ("cold", "flu")[n % 3 == 0]
        if who != "p1" or rare_for == "p1":
            rows.append([who, illness, dose, ("train", "test")[n >= 80], "ny"[n % 2]])
    roles = {"label": "outcome", "subject": "who", "split": "part"}
    return office.run("/datasets", name="d", file=upload(office, delimited(rows)), **roles)["id"]


def model_body(dataset, column="illness", *more):
    columns = [{"name": column, "categories": ["cold", RARE, "flu", "unseen"]}, "dose", *more]
    design = {"architecture": samples.MLP, "training": RECIPE, "input": {"columns": columns}}
    return {"name": "m", "dataset": dataset, **design}


def categories(office, model):
    return office.get(f"/models/{model}")["input"]["columns"][0]["categories"]


def test_a_rare_category_leaves_every_model_and_a_refused_one_stops_nothing(office, purge):
    def add(*design, **options):
        return office.run("/models", **model_body(*design), **options)["id"]

    first, second = visits(office, rare_for="p1"), visits(office, rare_for=None)
    own, retired = add(first), add(second)
    others = [
        add(second, replaces=retired),
        add(visits(office, rare_for=None, column="diagnosis"), "diagnosis"),
        refused := add(first, "illness", {"name": "outcome", "categories": ["n", "y"]}),
        add(second, "no such column", {"name": "dose", "categories": [RARE, "1"]}),
    ]
    assert office.get(f"/models/{refused}")["status"] == "rejected"
    office.run("/baselines", model=others[0], count=2)
    pool = office.get(f"/models/{others[0]}/baselines")
    assert RARE.encode() in database_files(office)

    purge(own, "p1")

    for model in (own, retired, *others):
        assert categories(office, model) == ["cold", None, "flu", "unseen"]
    assert RARE.encode() not in database_files(office)
    assert office.get(f"/models/{others[0]}/baselines") == pool
    assert len(pool["items"]) == 2


def database_files(office):
    return b"".join(path.read_bytes() for path in office.folder.glob("service/unlearnd.sqlite3*"))


def test_a_model_keeps_a_category_that_its_own_rows_still_hold(office):
    visits(office, rare_for="p1")
    other = office.run("/models", **model_body(visits(office, rare_for="p2")))["id"]

    assert office.ask("p1", purge=True)["status"] == "done"
    assert RARE in categories(office, other)

    assert office.ask("p2", purge=True)["status"] == "done"
    assert RARE not in categories(office, other)


def test_a_model_in_training_does_not_bring_a_category_back(office, monkeypatch):
    own = office.run("/models", **model_body(visits(office, rare_for="p1")))["id"]
    body, compute = model_body(visits(office, rare_for=None)), Attempt.compute

    def purge_meanwhile(*arguments):
        monkeypatch.setattr(Attempt, "compute", compute)
        purge_by_model(office, own, "p1")
        return compute(*arguments)

    monkeypatch.setattr(Attempt, "compute", purge_meanwhile)
    late = office.run("/models", **body)

    assert (late["status"], categories(office, late["id"])[1]) == ("ready", None)


def test_destroyed_inits_and_stages_show_on_the_page_and_in_the_terminal(office, capsys):
    _, first = office.trained()
    init = upload(office, office.http.get(f"/models/{first}/checkpoint").content)
    office.add_model(office.add_dataset(blobs(first=100)), RECIPE | {"init": init})
    office.run("/unlearn", model=first, forget={"ids": [50]}, algorithm=samples.QUICK)
    second = office.get("/models")["items"][0]["id"]
    office.run("/unlearn", model=second, forget={"subjects": ["p100"]}, policy="exact")
    assert office.store.artifacts.listing("stages")

    job = purge_by_request(office, None, "p1")

    report = PurgeReport(**office.get(f"/jobs/{job}/report"))
    [stage] = report.destroyed.stages
    assert (report.destroyed.inits, report.destroyed.unknown_files) == ([init], [])
    page = office.http.get(f"/jobs/{job}/report.html").text
    assert init in page.partition("Starts of training")[2]
    assert stage in page.partition("Replayed stages")[2]
    render_report(report)
    printed = " ".join(capsys.readouterr().out.split())
    assert f"the `init` {init}" in printed
    assert f"the replayed stage {stage}" in printed
