"""Who is one person: spellings, near matches, shared rows, followers and populations."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sqlalchemy import update

from tests.support import people
from unlearnd.core.catch_up import catch_up
from unlearnd.core.identity import owners, populations
from unlearnd.data import people as spelling
from unlearnd.data.dataset import person_ids
from unlearnd.data.people import near_key, person_id
from unlearnd.store.db.tables import Dataset, SubjectRequest

SAME = [
    ("ada", " ada\u2003\t"),
    ("Zoë", "Zoe\u0308"),
    ("1003", "1003.0"),
    ("1003", "1003,00"),
    ("ada@example.org", "Ada@Example.ORG "),
]
NEAR = [("ada", "Ada"), ("7", "007"), ("7", "07.0"), ("1", "1.000"), ("u1", "\uff551")]
APART = [("1.5", "1.50"), ("10", "1"), ("100", "100.5"), ("a b", "ab"), ("0", "")]


def test_which_spellings_are_one_person():
    assert all(person_id(other) == person for person, other in SAME)
    for one, other in NEAR + APART:
        assert person_id(one) != person_id(other)
        is_near = near_key(person_id(one)) == near_key(person_id(other))
        assert is_near == ((one, other) in NEAR)
    texts = [text for pair in SAME + NEAR + APART[:-1] for text in pair]
    assert person_ids(pa.array([*texts, " ", None])).to_pylist() == [
        *map(person_id, texts),
        None,
        None,
    ]


def arrays(**respelt):
    """`people.blobs`, in which the named people's four rows have these spellings."""
    data = people.blobs()
    names = data["subject_train"].astype(object)
    for person, spellings in respelt.items():
        names[names == person] = np.resize(spellings, 4)
    return data | {"subject_train": names.astype(str)}


def table(**columns):
    data = people.blobs()
    rows = pd.DataFrame(np.concatenate([data["x_train"], data["x_test"]])).add_prefix("x")
    rows = rows.assign(
        y=[*data["y_train"], *data["y_test"]], split=["train"] * 160 + ["test"] * 100
    )
    return rows.assign(who=[*data["subject_train"], *data["subject_test"]]).assign(**columns)


def add_table(office, rows, **options):
    file = office.http.post("/files", content=rows.to_csv(index=False).encode()).json()["id"]
    dataset = office.run("/datasets", name="t", file=file, label="y", split="split", **options)
    assert dataset["status"] == "ready", dataset["error"]
    return dataset


def codes(request):
    return [each["code"] for each in request["attention"]]


def removed(request):
    return [model["removed_rows"] for model in request["models"]]


def training_rows(office, dataset):
    return office.get(f"/datasets/{dataset}")["rows"]["train"]


def retry(office, request, **changes):
    office.post(f"/requests/{request['id']}/retry", **changes)
    return office.again(request)


def move(office, dataset, population, **options):
    body = {"population": population, **options}
    return office.http.patch(f"/datasets/{dataset}", json=body)


def test_every_spelling_of_a_person_goes(office):
    dataset, model = office.trained(
        arrays(**{f"p{n}": pair for n, pair in enumerate(SAME) if n != 3})
    )
    for _, other in SAME:
        for rule in ({"subjects": [other]}, {"where": f"subject == {other!r}"}):
            assert office.post("/unlearn/preview", model=model, forget=rule)["rows"] == 4

    done = office.ask(*(other for _, other in SAME), purge=True)

    assert (done["status"], done["subject_count"], removed(done)) == ("done", 4, [16])
    assert training_rows(office, dataset) == 144
    names = [name for pair in SAME for name in pair]
    assert set(office.excluded(*names, "Ada", "01003")) == set(names)
    assert {office.person(name)["outcome"] for name in names} == {"removed"}


@pytest.mark.parametrize(("answer", "rows"), [("include", 4), ("ignore", 2)])
def test_a_near_match_holds_up_the_purge_until_it_is_answered(office, answer, rows):
    dataset, _ = office.trained(arrays(p1=["Ann", "ANN"]))
    assert office.post("/requests/preview", subjects=["p2", "Ann"])["near_matches"] == ["Ann"]
    asked = office.ask("Ann", purge=True)
    assert (codes(asked), removed(asked)) == (["near_match"], [2])
    assert codes(retry(office, asked)) == ["near_match"]
    assert (training_rows(office, dataset), office.excluded("ANN")) == (160, [])

    done = retry(office, asked, near_matches=answer)

    assert (done["status"], removed(done), done["near_matches"]) == ("done", [rows], {answer: 1})
    assert training_rows(office, dataset) == 160 - rows
    assert bool(office.excluded("ANN")) == (answer == "include")
    left = [held["training_rows"] for held in office.person("Ann")["near_matches"]]
    assert left == ([] if answer == "include" else [2])


def test_each_later_near_match_needs_its_own_answer(office):
    office.trained(arrays(p1=["07"]))
    asked = office.ask("7")
    assert codes(asked) == ["near_match"]
    assert codes(retry(office, asked, near_matches="ignore")) == ["nobody_matched"]
    later, _ = office.trained(arrays(p1=["007"]))
    assert codes(office.again(asked)) == ["near_match"]
    assert "leading zeros" in " ".join(office.get(f"/datasets/{later}")["warnings"])

    done = retry(office, asked, near_matches="include")

    assert (done["status"], removed(done), done["not_found_count"]) == ("done", [4], 0)
    assert office.excluded("7", "07", "007") == ["7", "007"]


def test_an_attestation_does_not_cover_a_near_match_that_was_included_later(office):
    dataset, model = office.trained(arrays(p1=["007"]))
    asked = office.ask("7")
    as_of = office.post("/exclusions/check", subjects=["007"])["as_of"]
    retry(office, asked, near_matches="include")
    _, unrelated = office.trained(people.blobs(first=100, seed=1), population="other")

    own = office.upload_copy(unrelated, dataset, replaces=model, attest=as_of)

    assert office.get(f"/models/{own['id']}")["pending_rows"] == 4


def test_a_shared_row_belongs_to_each_party_and_excludes_only_the_one_who_asked(office):
    rows = table(to=lambda rows: np.roll(rows.who, 6))
    rows.loc[4, "to"] = "once"
    assert "['to']" not in str(add_table(office, table(), subject="who")["warnings"])
    assert "'to'" in " ".join(add_table(office, rows, subject="who", ignore=["to"])["warnings"])
    dataset = add_table(office, rows, subject=["who", "to"], population="mail")
    assert not any("also stand" in warning for warning in dataset["warnings"])
    model = office.add_model(dataset["id"], people.RECIPE)
    for where, count in (("subject == 'p9'", 8), ("who == 'p9'", 4), ("to == 'p9'", 4)):
        assert (
            office.post("/unlearn/preview", model=model, forget={"where": where})["rows"] == count
        )

    office.run("/unlearn", model=model, forget={"where": "subject == 'p1'"}, policy="exact")
    done = office.ask("p9", population="mail", purge=True)

    assert (done["status"], removed(done)) == ("done", [8])
    assert training_rows(office, dataset["id"]) == 152
    assert office.excluded("once", *rows.who, population="mail") == ["p1", "p9"]
    assert office.person("p10", population="mail")["outcome"] == "partly_removed"


def test_numbers_that_are_ids_by_chance_get_no_warning(office):
    who = np.arange(260) // 2 + 1
    rows = table(who=who, age=np.arange(260) % 40 + 18, friend=np.roll(who, 9))
    [warning] = [w for w in add_table(office, rows, subject="who")["warnings"] if "also" in w]
    assert "friend" in warning
    assert "age" not in warning


@pytest.mark.parametrize("kind", ["ids", "shuffled positions", "other inputs"])
def test_a_follower_without_subjects_is_reached_by_its_rows(office, kind):
    rows = table(row=[f"r{n}" for n in range(260)])
    options = {"id": "row"} if kind == "ids" else {"ignore": ["row"]}
    first = add_table(office, rows, subject="who", **options)["id"]
    office.ask("p1", purge=True)
    later = rows if kind == "shuffled positions" else rows.assign(x0=rows.x0 + 1)
    later = later if kind == "other inputs" else later.sample(frac=1, random_state=0)
    follower = add_table(office, later.drop(columns="who"), follows=first, **options)
    model = office.add_model(follower["id"], people.RECIPE)
    assert follower["population"] == "who"
    assert [m["outcome"] for m in office.person("p1")["models"]] == ["not_trained_on"]

    done = office.ask("p2", purge=True)

    assert (done["status"], removed(done)) == ("done", [4])
    left = set(later.row) - set(rows.row[rows.who == "p2"])
    rule = {"where": f"{'id' if kind == 'ids' else 'row'} in {sorted(left)}"}
    assert training_rows(office, follower["id"]) == 156
    refused = office.http.post("/unlearn/preview", json={"model": model, "forget": rule})
    assert "selects every training row" in refused.text, "the rows that are left are the others'"


def test_population_names_match_as_column_names_do(office):
    office.trained(population="Patient Nbr")
    office.trained(people.blobs(seed=1), population="patient_nbr")
    done = office.ask("p1", population="PATIENT-NBR")
    assert (done["population"], removed(done)) == ("Patient Nbr", [4, 4])
    assert office.excluded("p1", population="patientnbr") == ["p1"]


def test_requests_stay_when_a_dataset_joins_another_population(office):
    patients, _ = office.trained(population="patients")
    staff, _ = office.trained(people.blobs(seed=1), population="staff")
    done = office.ask("p1", population="patients")
    stuck = office.ask("p2", "P3", population="patients")
    found = office.person("p1")
    assert (found["population"], found["other_populations"]) == ("patients", ["staff"])

    assert "with_requests" in move(office, patients, "staff").json()["warnings"][0]
    assert codes(office.again(stuck)) == ["nobody_matched"]
    move(office, patients, "patients").raise_for_status()
    assert codes(office.again(stuck)) == ["near_match"]
    assert office.excluded("p1", population="patients") == ["p1"]
    assert office.excluded("p1", population="staff") == []

    move(office, patients, "staff", with_requests=True).raise_for_status()
    joined = office.again(done)
    assert (joined["population"], joined["status"], removed(joined)) == ("staff", "done", [4, 4])
    assert move(office, staff, "new", with_requests=True).json()["code"] == "population_in_use"


def test_a_dataset_does_not_take_the_requests_of_a_deleted_one(office):
    old = office.add_dataset(people.blobs(), population="patients")
    office.ask("p1")
    office.http.delete(f"/datasets/{old}").raise_for_status()
    misplaced = office.add_dataset(people.blobs(seed=1), population="patients")
    move(office, misplaced, "staff").raise_for_status()
    assert office.excluded("p1", population="patients") == ["p1"]
    assert office.excluded("p1", population="staff") == []


@pytest.fixture
def upgrade(office):
    """Until it is called, the service tells people apart as release c75221a did."""
    with pytest.MonkeyPatch.context() as old:
        for pattern in ("_EMAIL", "_WHOLE_FLOAT", "_ZEROS"):
            old.setattr(spelling, pattern, re.compile("(?!)()"))
        old.setattr(spelling, "spellings", lambda name: {name})
        old.setattr("unlearnd.core.identity.digests.spellings", spelling.spellings)
        old.setattr("unlearnd.core.identity.respelling.spellings", spelling.spellings)
        old.setattr("unlearnd.core.identity.near_matches.near_key", str)
        old.setattr(owners, "derive", lambda *_: np.zeros((1, 1)))
        old.setattr(populations, "_find", lambda session, project, name: name)

        def run():
            old.undo()
            with office.store.database.write() as session:
                session.execute(update(Dataset).values(near_digests=None, purged_owners=None))
                session.execute(update(SubjectRequest).values(near_digests=None))
            catch_up(office.store)

        yield run


@pytest.mark.parametrize("asked", ["ann@x.org", "Ann@X.org"])
def test_an_upgrade_reopens_a_request_that_missed_a_spelling(office, upgrade, asked):
    dataset, _ = office.trained(arrays(p1=["ann@x.org", "Ann@X.org"], p2=["Bob@X.org"], p3=["5.0"]))
    missed = office.ask(asked, purge=True)
    whole = office.ask("Bob@X.org", "5.0", purge=True)
    assert (missed["status"], removed(missed)) == ("done", [2])

    upgrade()

    assert office.get(f"/requests/{whole['id']}")["status"] == "done"
    assert office.get(f"/requests/{missed['id']}")["status"] == "open"
    assert (office.again(missed)["status"], training_rows(office, dataset)) == ("done", 148)
    assert [office.person(name)["outcome"] for name in ("Bob@X.org", "5")] == ["removed"] * 2
    assert office.excluded("Bob@X.org", "5", "ANN@x.org") == ["Bob@X.org", "5", "ANN@x.org"]
    office.trained(arrays(p2=["Bob@X.org", "bob@x.org"], p3=["5"]))
    for name in ("bob@x.org", "5"):
        outcomes = [(m["outcome"], m["rows"]) for m in office.person(name)["models"]]
        assert outcomes == [("removed", 4), ("not_trained_on", 4)]


def test_an_upgrade_reaches_followers_and_joins_populations(office, upgrade):
    first = add_table(office, table(), subject="who", population="Users")["id"]
    follower = add_table(office, table().drop(columns="who"), follows=first)["id"]
    office.add_model(follower, people.RECIPE)
    other, _ = office.trained(population="users")
    done = office.ask("p1", "p2", population="Users", purge=True)
    assert (done["status"], done["models"]) == ("done", [])

    upgrade()

    again = office.again(done)
    assert (again["status"], removed(again)) == ("done", [8, 8])
    assert [training_rows(office, each) for each in (first, follower, other)] == [152] * 3
    assert [m["rows"] for m in office.person("p2")["models"]] == [4, 4]
