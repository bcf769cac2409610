"""People's requests, from their receipt to their certificates."""

from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np
import pytest
from sqlalchemy import select

from tests.support import people, samples
from unlearnd.contracts.proof import Certificate
from unlearnd.core.deletions.payloads import UnlearnPayload
from unlearnd.core.requests import advancing
from unlearnd.core.requests import lifecycle as requests
from unlearnd.core.requests.certificates import Certifier
from unlearnd.proof import envelope
from unlearnd.proof.statement import Statement
from unlearnd.store.db.tables import Job


def certified(office, request):
    certificate = Certificate(**office.get(f"/requests/{request['id']}/certificate"))
    keys = envelope.keys_in(office.http.get("/public-key").content)
    return Statement.verified(certificate, keys)


def codes(request):
    return [each["code"] for each in request["attention"]]


@pytest.mark.smoke
def test_one_request_reaches_three_models_and_purges_every_dataset(office):
    arrays = [people.blobs(seed=seed) for seed in range(3)]
    for each in arrays:
        each["subject_train"] = np.where(
            each["subject_train"] == "p11", "zebulon", each["subject_train"]
        )
    first, a = office.trained(arrays[0])
    b = office.add_model(first, people.RECIPE)
    second, c = office.trained(arrays[1])
    without_model = office.add_dataset(arrays[2])
    _, elsewhere = office.trained(people.blobs(first=200))

    body = {"subjects": ["zebulon", "zebulno", " zebulon"], "purge": True, "policy": "exact"}
    reply = office.post("/requests", **body, received_at="2026-12-01T10:00:00+01:00")
    done = office.again(reply)

    assert (reply["status"], reply["not_found"], len(reply["jobs"])) == ("open", ["zebulno"], 3)
    assert reply["due_at"] == "2026-12-31T09:00:00Z"
    assert (done["status"], done["guarantee"], done["not_found"]) == ("done", "exact", None)
    for dataset in (first, second, without_model):
        assert office.get(f"/datasets/{dataset}")["rows"]["train"] == 156
    assert office.get(f"/models/{elsewhere}")["head"] == 1
    statement = certified(office, done)
    facts = statement.predicate
    assert (facts["subject_count"], facts["not_found_count"]) == (2, 1)
    assert facts["purge"]["job"] == done["purged_by"]
    assert [
        (m["model"], m["outcome"], m["rows"], m["weights_stored"]) for m in facts["models"]
    ] == [(model, "removed", 4, False) for model in (a, b, c)]
    head = office.folder / "head.pt"
    head.write_bytes(office.http.get(f"/models/{c}/checkpoint?format=pt").content)
    assert statement.check_checkpoint(head) == f"{c}/model.pt"
    assert office.get("/audit-log/verify")["intact"]
    assert office.http.get(f"/jobs/{done['purged_by']}/report.html").status_code == 200
    spellings = [
        name.encode(form) for name in ("zebulon", "zebulno") for form in ("utf-8", "utf-32-le")
    ]
    for path in filter(lambda p: p.is_file(), (office.folder / "service").rglob("*")):
        assert not any(name in path.read_bytes() for name in spellings), path
    assert office.ask("zebulon", purge=True)["status"] == "done", "asking again is routine"


def test_a_burst_shares_one_run_on_each_model_and_one_purge(office):
    models = [office.trained(people.blobs(first=first))[1] for first in (0, 200)]
    names = [f"p{first + n}" for n in range(3) for first in (0, 200)]
    sent = [office.post("/requests", subjects=[n], policy="exact", purge=True) for n in names]

    done = [office.again(request) for request in sent]

    assert {request["status"] for request in done} == {"done"}
    assert len({request["purged_by"] for request in done}) == 1
    assert [office.get(f"/models/{model}")["head"] for model in models] == [2, 2]
    jobs = [request["jobs"][0] for request in done]
    with office.store.database.read() as session:
        assert set(session.scalars(select(Job.erased).where(Job.id.in_(jobs)))) == {"purged"}
    purge = office.get(f"/jobs/{done[0]['purged_by']}/report")
    assert [id for id in purge["destroyed"]["job_outputs"] if id in jobs] == jobs
    for name, job in zip(names, jobs, strict=True):
        (found,) = office.person(name)["items"]
        assert (found["job"], found["policy_met"]) == (job, "exact")
        assert (found["purged_by"], found["held_in"]) == (purge["job"], [])


def test_requests_that_find_a_purge_full_get_another(office, monkeypatch):
    monkeypatch.setattr(advancing, "_FULL_PURGE", 2)
    for first in (0, 200, 400):
        office.trained(people.blobs(first=first))
    names = ["p0", "p1", "p200", "p400"]
    sent = [office.post("/requests", subjects=[n], policy="exact", purge=True) for n in names]

    first, same, second, also = (office.again(request)["purged_by"] for request in sent)

    assert first == same != second == also
    assert {office.again(request)["status"] for request in sent} == {"done"}
    assert all(office.person(name)["datasets"][0]["training_rows"] == 0 for name in names)


def test_a_request_binds_later_datasets_without_follows(office):
    _, model = office.trained()
    office.ask("p1", "p45")

    later, trained = office.trained(people.blobs(people=50, seed=1))
    uploaded = office.upload_copy(model, later)

    assert "2 people who are excluded" in office.get(f"/datasets/{later}")["warnings"][-1]
    assert office.get(f"/models/{trained}")["pending_rows"] == 0
    assert uploaded["pending_rows"] == 8
    outcomes = [m["outcome"] for m in office.person("p1")["models"]]
    assert outcomes == ["removed", "not_trained_on", "pending"]
    download = office.http.get(f"/models/{uploaded['id']}/checkpoint")
    assert "8 training rows whose deletion is pending" in download.headers["warning"]
    assert office.metrics()[f'pending_rows{{model="{uploaded["id"]}"}}'] == 8


def test_naming_a_person_in_a_deletion_binds_their_population_and_no_other(office):
    _, model = office.trained()
    office.run("/unlearn", model=model, forget={"subjects": ["p1"]}, policy="exact")

    office.trained(people.blobs(seed=1))
    other, trained = office.trained(people.blobs(seed=2), population="staff")

    found = office.person("p1", population="subject")
    assert [m["outcome"] for m in found["models"]] == ["removed", "not_trained_on"]
    assert "does not bind this dataset" in office.get(f"/datasets/{other}")["warnings"][-1]
    assert "1 person who is excluded" in office.get(f"/models/{trained}")["warnings"][-1]
    assert office.excluded("p1", "p2") == ["p1"]


@pytest.mark.parametrize("classes_are_people", [False, True])
def test_a_class_removal_excludes_nobody_unless_the_classes_are_the_people(
    office, classes_are_people
):
    arrays = people.blobs()
    for split in ("train", "test"):
        labels = arrays[f"y_{split}"]
        own = np.zeros_like(labels) if classes_are_people else np.arange(len(labels))
        arrays[f"subject_{split}"] = np.array(
            [f"c{y}-{n}" for y, n in zip(labels, own, strict=True)]
        )
    if not classes_are_people:
        arrays["subject_test"] = np.char.add("t", arrays["subject_test"])
    dataset, model = office.trained(arrays)
    office.run("/unlearn", model=model, forget={"classes": [0]}, policy="exact")

    later = office.add_model(dataset, people.RECIPE)

    assert office.excluded("c0-0") == ["c0-0"] * classes_are_people
    in_later = office.person("c0-0")["models"][-1]
    expected = "not_trained_on" if classes_are_people else "not_requested"
    assert (in_later["model"], in_later["outcome"]) == (later, expected)


def test_populations_keep_equal_ids_apart(office):
    patients, model = office.trained()
    staff, other = office.trained(people.blobs(seed=1), population="staff")

    for named, code in ((None, "population_needed"), ("stuff", "unknown_population")):
        refused = office.http.post("/requests", json={"subjects": ["p1"], "population": named})
        assert (refused.status_code, refused.json()["code"]) == (422, code)
    done = office.ask("p1", population="subject")

    assert [m["model"] for m in done["models"]] == [model]
    assert office.excluded("p1", population="staff") == []
    assert office.excluded("p1") == ["p1"]
    assert office.person("p1")["outcome"] == "removed"
    assert office.person("p1", population="staff")["outcome"] == "not_requested"
    office.http.patch(f"/datasets/{patients}", json={"population": "patients"}).raise_for_status()
    assert office.again(done)["population"] == "patients", "a renaming takes its requests along"
    office.http.patch(f"/datasets/{staff}", json={"population": "patients"}).raise_for_status()
    assert office.get(f"/models/{other}")["pending_rows"] == 4


def test_a_request_that_matched_nobody_needs_attention_and_still_excludes(office):
    early = office.post("/requests", subjects=["p1"], policy="exact")
    assert (early["status"], codes(early)) == ("needs_attention", ["nobody_matched"])
    assert office.excluded("p1", "p2") == ["p1"]
    assert office.http.get(f"/requests/{early['id']}/certificate").status_code == 409

    office.trained()

    assert office.again(early)["status"] == "done"
    assert office.person("p1")["outcome"] == "not_trained_on"


def test_an_inconclusive_removal_needs_attention_until_accepted_or_redone(office, monkeypatch):
    dataset, trained = office.trained()
    model = office.upload_copy(trained, dataset)["id"]
    office.http.delete(f"/models/{trained}")
    with monkeypatch.context() as patch:  # on data this small, `auto` would train anew
        patch.setattr(requests, "UnlearnPayload", partial(UnlearnPayload, algorithm=samples.QUICK))
        accepted, redone = (office.ask(name, policy="weights") for name in ("p1", "p2"))
    assert codes(accepted) == codes(redone) == ["inconclusive"]
    assert '"own"' in accepted["attention"][0]["reason"]
    assert office.person("p1")["outcome"] == "unverified"

    office.post(f"/requests/{accepted['id']}/retry", accept_inconclusive=True)
    office.post(f"/requests/{redone['id']}/retry", policy="exact")

    assert (office.again(accepted)["status"], office.again(accepted)["guarantee"]) == (
        "done",
        "empirical",
    )
    assert codes(office.again(redone)) == ["no_recipe"]
    office.http.patch(f"/models/{model}", json={"training": people.RECIPE}).raise_for_status()
    assert (office.again(redone)["status"], office.again(redone)["guarantee"]) == ("done", "exact")
    assert office.person("p1")["outcome"] == "removed", "retraining leaves everyone out"


def test_a_cancelled_job_needs_attention_and_a_withdrawal_lifts_the_exclusion(office):
    _, model = office.trained()
    kept, dropped = (office.post("/requests", subjects=[p], policy="exact") for p in ("p1", "p2"))

    office.post(f"/jobs/{kept['jobs'][0]}/cancel")
    withdrawn = office.post(f"/requests/{dropped['id']}/cancel")

    assert (withdrawn["status"], withdrawn["models"][0]["outcome"]) == (
        "withdrawn",
        "not_requested",
    )
    assert codes(office.again(kept)) == ["job_cancelled"]
    assert office.excluded("p1", "p2") == ["p1"]
    assert office.get(f"/models/{model}")["pending_rows"] == 4
    office.post(f"/requests/{kept['id']}/retry")
    assert office.again(kept)["status"] == "done"
    assert office.http.post(f"/requests/{kept['id']}/cancel").json()["code"] == "request_closed"


def test_a_blocked_purge_names_its_blocker_and_starts_once_that_is_gone(office):
    dataset, _ = office.trained()
    (file,) = [f["id"] for f in office.get("/files")["items"]]
    twin = office.run("/datasets", name="copy", file=file, population="other")["id"]

    blocked = office.ask("p1", purge=True, population="subject")

    assert codes(blocked) == ["purge_blocked"]
    assert 'blocked by "copy"' in blocked["attention"][0]["reason"]
    office.http.delete(f"/datasets/{twin}").raise_for_status()
    assert office.get(f"/requests/{blocked['id']}")["status"] == "open", "so a wait goes on"
    assert office.again(blocked)["status"] == "done"
    assert office.get(f"/datasets/{dataset}")["rows"]["train"] == 156


def test_a_model_that_arrives_while_a_request_is_open_is_reached_too(office):
    dataset, model = office.trained()
    weights = office.http.get(f"/models/{model}/checkpoint").content
    request = office.post("/requests", subjects=["p1"], policy="exact")
    file = office.http.post("/files", content=weights).json()["id"]
    design = {"architecture": samples.MLP, "training": people.RECIPE}
    office.send("/models", name="late", dataset=dataset, checkpoint=file, **design)

    assert [m["outcome"] for m in office.again(request)["models"]] == ["removed", "removed"]


def test_a_crash_while_certifying_loses_nothing(office, monkeypatch):
    office.trained()
    close = Certifier.close

    def dies(*arguments):
        close(*arguments)
        raise MemoryError

    monkeypatch.setattr(Certifier, "close", dies)
    request = office.ask("p1")
    assert request["status"] == "open"
    monkeypatch.setattr(Certifier, "close", close)

    assert office.again(request)["status"] == "done"
    assert len(office.get("/audit-log", action="request.done")["items"]) == 1


def test_deadlines_order_the_list_and_show_in_the_metrics(office):
    office.add_dataset(people.blobs())
    now = datetime.now(UTC)

    def due_in(days, subject="nobody"):
        received = (now + timedelta(days=days - 30)).isoformat()
        return office.ask(subject, received_at=received)["id"]

    far, late, near, finished = due_in(20), due_in(-2), due_in(3), due_in(-5, "p1")

    def ids(**filters):
        found, cursor = [], {}
        while True:
            page = office.get("/requests", limit=1, **filters, **cursor)
            found += [request["id"] for request in page["items"]]
            if not (cursor := {"cursor": page["next_cursor"]})["cursor"]:
                return found

    assert ids() == [finished, near, late, far]
    assert ids(order="due") == [finished, late, near, far]
    assert (ids(overdue=True), ids(status="done")) == ([late], [finished])
    figures = office.metrics()
    assert [figures[f"{kind}_requests"] for kind in ("open", "due", "overdue")] == [3, 1, 1]
    assert figures["oldest_open_request_age_seconds"] == pytest.approx(32 * 86400, abs=600)


def test_a_preview_counts_each_person_and_changes_nothing(office):
    _, model = office.trained()
    office.run("/unlearn", model=model, forget={"ids": [4]}, policy="exact")

    found = office.post("/requests/preview", subjects=["p1", "q1", "p2", "who", "p2"])

    held = {p["subject"]: [m["rows"] for m in p["models"]] for p in found["people"]}
    assert (held, found["not_found"]) == ({"p1": [3], "q1": [], "p2": [4]}, ["who"])
    assert [m["rows"] for m in found["models"]] == [7]
    assert office.excluded("p1", "p2") == []


@pytest.mark.smoke
@pytest.mark.parametrize(
    "body",
    [
        {"subjects": []},
        {"subjects": [" "]},
        {"subjects": ["p1"], "received_at": "0001-01-01T00:00:00+05:00"},
        {"subjects": ["p1"], "received_at": "2026-12-02", "due_at": "2026-12-01"},
    ],
)
def test_a_bad_request_is_refused(http, body):
    refused = http.post("/requests", json=body)
    assert (refused.status_code, refused.json()["code"]) == (422, "validation")


def test_an_attested_replacement_closes_earlier_requests_and_takes_over_later_ones(office):
    dataset, trained = office.trained()
    old = office.upload_copy(trained, dataset)["id"]
    stuck = office.ask("p1", purge=True)
    as_of = office.post("/exclusions/check", subjects=["p1"])["as_of"]
    later = office.ask("p2")
    assert codes(stuck) == codes(later) == ["no_recipe"]

    new = office.upload_copy(trained, dataset, replaces=old, attest=as_of)

    stuck, later = office.again(stuck), office.again(later)
    assert (stuck["status"], stuck["guarantee"]) == ("done", "attested")
    assert [(each["code"], each["model"]) for each in later["attention"]] == [
        ("no_recipe", new["id"])
    ]
    _, retired, replacement = certified(office, stuck).predicate["models"]
    assert (retired["outcome"], retired["weights_stored"]) == ("retired", False)
    assert replacement["model"] == new["id"]
    assert office.http.get(f"/models/{old}/checkpoint").status_code == 410
    refused = office.http.post("/unlearn", json={"model": old, "forget": {"ids": [1]}})
    assert refused.json()["code"] == "model_retired"
    assert office.metrics()["failed_deletions"] == 0


def test_the_word_of_an_owner_is_named_and_meets_no_policy(office):
    dataset, old = office.trained()
    request = office.post("/requests", subjects=["p1"], policy="exact")
    office.post(f"/jobs/{request['jobs'][0]}/cancel")
    as_of = office.post("/exclusions/check", subjects=["p1"])["as_of"]

    for arrays in (None, people.blobs(first=2)):  # with the person's rows, and then without
        data = dataset if arrays is None else office.add_dataset(arrays)
        retired, old = old, office.upload_copy(old, data, replaces=old, attest=as_of)["id"]

        found = office.person("p1")
        own = found["models"][-1]
        assert (found["outcome"], own["model"], own["policy_met"]) == ("removed", old, None)
        assert own["vouched_by"]["key"] == office.get("/whoami")["id"]
        assert "retired" in office.http.get(f"/models/{retired}/checkpoint").headers["warning"]
    assert office.again(request)["guarantee"] == "attested"


def test_a_replacement_that_was_trained_too_early_reopens_a_request(office):
    dataset, old = office.trained()
    as_of = office.post("/exclusions/check", subjects=["p1", "p2"])["as_of"]
    stored, purged = office.ask("p1"), office.ask("p2", purge=True)

    new = office.upload_copy(old, dataset, replaces=old, attest=as_of, training=people.RECIPE)

    assert office.again(stored)["status"] == "done"
    assert [m["model"] for m in certified(office, stored).predicate["models"]] == [old, new["id"]]
    # The retraining for the stored rows left out the purged ones too.
    assert (office.again(purged)["status"], office.person("p2")["outcome"]) == ("done", "removed")


def test_a_replacement_that_may_hold_purged_rows_needs_attention_until_it_has_a_recipe(office):
    dataset, old = office.trained()
    as_of = office.post("/exclusions/check", subjects=["p2"])["as_of"]
    purged = office.ask("p2", purge=True)

    new = office.upload_copy(old, dataset, replaces=old, attest=as_of)["id"]

    assert codes(office.again(purged)) == ["rows_purged"]
    assert office.person("p2")["outcome"] == "pending"

    office.http.patch(f"/models/{new}", json={"training": people.RECIPE}).raise_for_status()
    assert (office.again(purged)["status"], office.person("p2")["outcome"]) == ("done", "removed")
