"""What an officer can say of a request: each name's outcome, its days, and what is held."""

import pytest
from alembic import command
from sqlalchemy import select, text

from tests.support import people
from tests.support.witnesses import statement_of
from unlearnd.store.db.database import Database, _alembic_config
from unlearnd.store.db.tables import SubjectRequest


def certified(office, request):
    return statement_of(office.get(f"/requests/{request['id']}/certificate"))


def codes(request):
    return [each["code"] for each in request["attention"]]


def check(office, request, *subjects):
    return office.post(f"/requests/{request['id']}/check", subjects=subjects)


def outcomes(office, request, *subjects):
    items = check(office, request, *subjects)["items"]
    assert [item["subject"] for item in items] == list(subjects)
    return [item["outcome"] for item in items]


def retry(office, request, **changes):
    office.post(f"/requests/{request['id']}/retry", **changes)
    return office.again(request)


def test_a_check_gives_each_name_its_lookup_and_stores_nothing(office):
    office.trained()
    office.ask("p2")
    names = ["q3", " p1", "zed", "P4", "p1"]
    request = office.post("/requests", subjects=names, policy="exact")
    assert outcomes(office, request, "p1") == ["pending"]
    assert codes(office.again(request)) == ["near_match"]
    assert check(office, request, *names)["near_matches"] == ["P4"]
    retry(office, request, near_matches="include")
    log = office.get("/audit-log")

    found = outcomes(office, request, *names, "p2", "p3")

    assert found[:5] == ["not_trained_on", "removed", "not_found", "removed", "removed"]
    assert found[5:] == ["not_in_request"] * 2
    assert office.get("/audit-log") == log
    assert [office.person(name)["outcome"] for name in names] == found[:5]


@pytest.mark.parametrize("has_data", [False, True])
def test_a_request_that_nobody_matches_ends_until_their_rows_arrive(office, has_data):
    if has_data:
        office.add_dataset(people.blobs(first=100))
    asked = office.ask("p1", purge=True)

    done = retry(office, asked, accept_not_found=True)

    assert (done["status"], done["accept_not_found"], done["jobs"]) == ("done", True, [])
    facts = certified(office, done).predicate
    assert (facts["accept_not_found"], facts["not_found_count"], facts["models"]) == (True, 1, [])
    assert facts["scope"].startswith("Nobody matched")
    assert (office.excluded("p1"), office.person("p1")["outcome"]) == (["p1"], "not_found")
    office.add_dataset(people.blobs(first=200))
    assert office.again(done)["reopened"] == 0

    dataset = office.add_dataset(people.blobs())

    again = office.again(done)
    assert (again["status"], again["reopened"], again["not_found_count"]) == ("done", 1, 0)
    assert not certified(office, again).predicate["accept_not_found"]
    assert office.get(f"/datasets/{dataset}")["rows"]["train"] == 156


def test_accepting_that_nobody_matched_passes_over_no_near_match(office):
    office.trained()
    asked = office.ask("P1")
    assert codes(retry(office, asked, accept_not_found=True)) == ["near_match"]

    done = retry(office, asked, near_matches="include")

    assert (done["status"], done["accept_not_found"], done["guarantee"]) == ("done", False, "exact")


@pytest.mark.parametrize(
    ("dates", "due_at", "due_on"),
    [
        ({"received_at": "2020-12-20T00:00:00+01:00"}, "2021-01-18T23:00:00Z", "2021-01-19"),
        ({"received_at": "2020-12-20T23:00:00-08:00"}, "2021-01-20T07:00:00Z", "2021-01-19"),
        ({"received_at": "2020-12-20"}, "2021-01-19T23:59:59Z", "2021-01-19"),
        (
            {"received_at": "2020-12-20", "due_at": "2998-01-05"},
            "2998-01-05T23:59:59Z",
            "2998-01-05",
        ),
    ],
)
def test_the_days_stay_as_written_and_a_late_end_is_told(office, dates, due_at, due_on):
    asked = office.ask("p1", **dates)
    is_late = due_on < "2998"
    assert (asked["overdue"], asked["closed_late"]) == (is_late, False)

    done = retry(office, asked, accept_not_found=True)

    assert (done["due_at"], done["overdue"], done["closed_late"]) == (due_at, False, is_late)
    for facts in (done, certified(office, done).predicate):
        assert (facts["received_on"], facts["due_on"]) == ("2020-12-20", due_on)


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_an_upgrade_finds_the_days_that_were_typed_into_the_dashboard(request, tmp_path, kind):
    stored = {
        ("2026-12-19 23:00:00", "2027-01-19 22:59:59"): ("2026-12-20", "2027-01-19"),  # Berlin
        ("2026-03-09 23:00:00", "2026-04-09 21:59:59"): ("2026-03-10", "2026-04-09"),  # summer
        ("2026-12-20 08:00:00", "2027-01-20 07:59:59"): ("2026-12-20", "2027-01-19"),  # Seattle
        ("2026-12-19 11:00:00", "2027-01-19 10:59:59"): ("2026-12-20", "2027-01-19"),  # Auckland
        ("2026-12-19 23:00:00", "2027-01-18 23:00:00"): ("2026-12-19", "2027-01-18"),  # the API
    }
    is_file = kind == "sqlite"
    database = Database(
        tmp_path / "db" if is_file else request.getfixturevalue("postgres").new_database()
    )
    config = _alembic_config()
    with database.write() as session:
        config.attributes["connection"] = session.connection()
        command.upgrade(config, "0011")
        session.execute(
            text(
                "INSERT INTO projects (id, name, secret, created_at) "
                "VALUES ('p', 'p', '', '2026-01-01')"
            )
        )
        for n, (received, due) in enumerate(stored):
            zone = "" if is_file else "+00"
            session.execute(
                text(
                    "INSERT INTO requests (id, project_id, policy, purge, accept_inconclusive, "
                    "marks, subject_count, not_found_at, status, models, attention, due_announced, "
                    "created_at, received_at, due_at) VALUES (:id, 'p', 'exact', false, false, '', "
                    "1, '[]', 'done', '[]', '[]', false, '2026-01-01', "
                    f"'{received}{zone}', '{due}{zone}')"
                ),
                {"id": str(n)},
            )

    database.migrate()

    with database.read() as session:
        found = session.scalars(select(SubjectRequest).order_by(SubjectRequest.seq)).all()
    assert [(str(r.received_on), str(r.due_on)) for r in found] == list(stored.values())


def test_holdings_tell_of_a_purge_that_came_after_the_request(office):
    _, model = office.trained()
    done = office.ask("p1")

    def held():
        now = office.get(f"/requests/{done['id']}/holdings")
        (rows,), (weights,) = now["datasets"], now["models"]
        return rows["training_rows"], weights["weights_stored"], now["purges"]

    assert held() == (4, True, [])
    purge = office.run(f"/models/{model}/purge")
    assert held() == (0, False, [purge["id"]])
