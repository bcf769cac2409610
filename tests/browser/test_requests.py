"""A privacy officer's month: requests, lookups, exclusions, a replacement and a webhook."""

import csv
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from playwright.sync_api import expect

from tests.support.browser import Visitor, fits_its_window
from tests.support.launcher import unlearnd
from tests.support.people import Office, one_of_each_kind
from tests.support.samples import QUICK, nudged
from tests.support.server import API_KEY, Server, clean_environment
from unlearnd.core.deletions.payloads import UnlearnPayload
from unlearnd.core.requests import lifecycle as requests

UNKNOWN = ["=1+1", "<img src=x onerror=alert(1)>", *(f"nobody-{n}" for n in range(12))]


def look_up(visitor, person):
    """The heading of the answer."""
    visitor.fill("Id or reference", person)
    visitor.press("Look up")
    return visitor.main.locator(".notice h2").inner_text()


def test_from_a_spreadsheet_of_people_to_the_certificate(visitor, project, tmp_path):
    project.add_model(name="credit")
    project.add_model(project.add_dataset("cards", rows=120), name="fraud")
    export = tmp_path / "tickets.txt"  # as Excel saves "Unicode Text"
    export.write_text("Ticket\tCustomer\r\n1\tp1\r\n2\tp25\r\n", "utf-16")

    visitor.sign_in(project.key.secret)
    visitor.press("New request")
    visitor.fill("Subject ids", "\n".join(UNKNOWN))
    visitor.field("Subject ids, from a file").set_input_files(export)
    visitor.is_told("several columns", "Customer", "“Its column”")
    visitor.fill("Its column", "customer")
    visitor.sees("2 of 16 people matched")
    rows = visitor.page.get_by_role("row")
    expect(rows.filter(has_text="p1")).to_contain_text("fraud: 4 rows")
    expect(rows.filter(has_text="p25")).not_to_contain_text("fraud")
    visitor.fill("Reference", "DSR-1")
    visitor.fill("Received on", "2026-01-31")
    expect(visitor.field("Due on")).to_have_value("2026-03-02")
    visitor.page.get_by_label("Also destroy their stored data").check()
    visitor.press("Send the request")
    visitor.confirm("Forget them")

    visitor.sees("Exact: the models were trained anew", "Purged")
    expect(rows.filter(has_text="credit")).to_contain_text("8 of 8")
    listed = visitor.page.get_by_role("list", name="14 names matched nobody").locator("li")
    expect(listed).to_have_text(UNKNOWN)
    inert = ["'=1+1", *UNKNOWN[1:]]
    assert visitor.copied("Copy the list").splitlines() == inert
    saved = visitor.download("Save as CSV", tmp_path).read_text("utf-8-sig")
    assert [row["subject"] for row in csv.DictReader(saved.splitlines())] == inert

    files = [visitor.download(one, tmp_path) for one in ("Download the certificate", "Public key")]
    verified = unlearnd("verify", files[0], "--key", files[1], environment=clean_environment())
    assert verified.returncode == 0
    assert visitor.slips() == []
    assert not any("p25" in url for url in visitor.requests)


@pytest.mark.thorough
def test_requests_wait_by_deadline_and_say_what_they_need(visitor, project):
    project.add_dataset()
    project.add_dataset("staff", subject="employee")
    now, keyboard = datetime.now(UTC), visitor.page.keyboard
    for reference, days in (("later", 20), ("late", -3), ("soon", 2)):
        dates = {"received_at": now - timedelta(40), "due_at": now + timedelta(days)}
        dates = {field: date.isoformat() for field, date in dates.items()}
        project.request(subjects=["nobody"], reference=reference, population="person", **dates)

    visitor.page.set_viewport_size({"width": 340, "height": 700})
    visitor.sign_in(project.key.secret)
    waiting = visitor.main.locator("table").first
    expect(waiting.get_by_role("link")).to_have_text(["late", "soon", "later"])
    visitor.sees("3 days overdue", "2 days left", "Needs attention")
    assert fits_its_window(visitor.page)

    for control in ("late", "Withdraw", "Withdraw it"):
        visitor.tab_to(visitor.control(control))
        keyboard.press("Enter")
    visitor.sees("Withdrawn")
    assert fits_its_window(visitor.page)

    visitor.go("requests/new")
    visitor.fill("Subject ids", "p1")
    visitor.is_told("Choose a “Population”")
    visitor.field("Population").select_option("employee")
    visitor.sees("1 of 1 person matched", "In the data, but in no model")
    visitor.press("Datasets")
    visitor.press("staff")
    visitor.press("Settings")
    visitor.fill("Population", "person")
    visitor.press("Save")
    visitor.confirm("Change it")
    visitor.sees("What was read")
    assert {dataset.population for dataset in project.client.datasets()} == {"person"}


@pytest.mark.thorough
def test_a_team_s_own_retraining_closes_a_request(visitor, project, tmp_path):
    trained = project.add_model()
    old = project.add_uploaded_twin(trained, "theirs")
    request = project.request(subjects=["p1"], reference="DSR-2", policy="exact")
    visitor.sign_in(project.key.secret, f"requests/{request['id']}")
    visitor.sees("Needs attention", "theirs", "Next step", "Add its recipe")
    assert visitor.slips() == []

    visitor.press("Exclusions")
    visitor.fill("Subject ids", "p0, p1, p2")
    visitor.press("Check")
    visitor.sees("1 of 3 people is excluded")
    assert visitor.download("Save as text", tmp_path).read_text() == "p1\n"
    checked_at = visitor.copied("Copy the time")

    visitor.go(f"requests/{request['id']}")
    visitor.press("Replace the model")
    retrained = tmp_path / "new.safetensors"
    project.client.download(project.client.model(trained.id), retrained)
    retrained.write_bytes(nudged(retrained.read_bytes()))  # known weights need no attestation
    visitor.field("Checkpoint").set_input_files(retrained)
    visitor.page.get_by_label("We left out the excluded people").check()
    visitor.fill("Exclusions checked at", checked_at)
    visitor.press("Add the model")
    visitor.confirm("Replace it")
    visitor.sees("Its owner states that it was trained without")

    visitor.go(f"requests/{request['id']}")
    visitor.sees("Attested: a model's owner states", "On the word of")
    visitor.go(f"models/{old.id}")
    visitor.sees("Retired")
    assert visitor.control("Forget rows").count() == 0


@pytest.mark.thorough
def test_an_inconclusive_check_is_accepted_on_the_request_s_page(browser, tmp_path, monkeypatch):
    office = Office(tmp_path, monkeypatch)
    office.trained()
    # On data this small, `auto` would train anew.
    monkeypatch.setattr(requests, "UnlearnPayload", partial(UnlearnPayload, algorithm=QUICK))
    request = office.ask("p1", policy="weights")

    with Server(office.settings.data_dir) as server:
        visitor = Visitor(browser, server.url).sign_in(API_KEY, f"requests/{request['id']}")
        visitor.sees("Not verified")
        visitor.press("Accept the result")
        visitor.confirm("Accept it")
        visitor.sees("An inconclusive check was accepted", "Download the certificate")
        visitor.context.close()
        assert visitor.faults == []


@pytest.mark.thorough
def test_each_kind_of_person_is_told_truthfully(visitor, project, tmp_path):
    # The heading, the rows that the model has lost, and those that are still stored.
    truths = {
        "purged": ("Removed", "4 of 4", "Purged: none is left"),
        "removed": ("Removed", "4 of 4", "4 training rows still stored", "Older weights"),
        "held out only": ("Not trained on", "4 held-out rows still stored"),
        "mistyped": ("Not found", "DSR-2"),
        "partly removed": ("Partly removed", "1 of 4"),
        "pending": ("Not removed yet", "0 of 4", "Needs attention"),
        "withdrawn": ("Not requested", "0 of 4", "Withdrawn"),
        "unverified": ("Not verified", "4 of 4"),
        "never requested": ("Not requested", "0 of 4"),
    }
    people = one_of_each_kind(project.client, tmp_path)
    visitor.sign_in(project.key.secret, "lookup")
    for kind, (person, _) in people.items():
        heading, *facts = truths[kind]
        assert look_up(visitor, person) == heading
        visitor.sees(*facts)
        shown = visitor.main.inner_text()
        assert ("Purged" in shown) == (kind == "purged")
        assert ("Since version" in shown) == bool({"4 of 4", "1 of 4"} & set(facts))
        assert visitor.slips() == []


@pytest.mark.thorough
def test_a_webhook_is_added_and_deleted(browser, tmp_path):
    with Server(tmp_path / "service", webhook_hosts="127.0.0.1") as server:
        visitor = Visitor(browser, server.url).sign_in(API_KEY, "webhooks")
        visitor.fill("Address", f"{server.url.replace('127.0.0.1', 'localhost')}/livez")
        visitor.press("Add the webhook")
        visitor.is_told("may not call this address")

        visitor.fill("Address", f"{server.url}/livez")
        visitor.field("A job has ended").uncheck()
        visitor.press("Add the webhook")
        assert visitor.copied("Copy the secret").startswith("whsec_")
        (webhook,) = server.http.get("/webhooks").json()["items"]
        assert (len(webhook["events"]), "job.finished" in webhook["events"]) == (4, False)

        visitor.press("Delete")
        visitor.confirm("Delete the webhook")
        visitor.sees("No webhooks")
        visitor.context.close()
        assert visitor.faults == []
