"""What a privacy officer must be able to say of a request, from the pages alone."""

import csv
import json

import pytest
from playwright.sync_api import expect

from tests.support import samples, trainers
from tests.support.browser import Visitor, fits_its_window
from tests.support.files import workbook
from tests.support.people import Office, blobs
from tests.support.server import API_KEY, Server
from tests.support.witnesses import statement_of


def table_in(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_each_name_s_outcome_is_seen_and_saved_after_a_reload(visitor, project, tmp_path):
    project.add_model()
    request = project.request(subjects=["p1", "p50", "=1+1", "P2", "p3"], policy="exact")
    visitor.page.set_viewport_size({"width": 340, "height": 700})
    visitor.sign_in(project.key.secret, f"requests/{request['id']}")

    visitor.press("Check the list")
    visitor.page.keyboard.insert_text("p1\np50\n=1+1\nP2\np4")
    visitor.press("Show each outcome")

    near = visitor.page.get_by_role("row").filter(has=visitor.page.get_by_text("P2", exact=True))
    expect(near).to_contain_text("Has a near match")
    visitor.sees("also names 1 person")
    assert (fits_its_window(visitor.page), visitor.slips()) == (True, [])
    visitor.press("Same people")
    visitor.confirm("Include them")
    visitor.sees("Download the certificate")
    visitor.fill("Subject ids", "p1\np50\n=1+1\nP2\np4")
    visitor.press("Show each outcome")
    saved = table_in(visitor.download("Save the outcomes", tmp_path))
    assert {row["subject"]: row["outcome"] for row in saved} == {
        "p1": "removed",
        "p50": "not_trained_on",
        "'=1+1": "not_found",
        "P2": "removed",
        "p4": "not_in_request",
    }


def test_we_hold_nothing_until_a_dataset_has_them(visitor, project, tmp_path):
    project.add_dataset(rows=120)
    request = project.request(subjects=["p45"])
    visitor.sign_in(project.key.secret, f"requests/{request['id']}")

    visitor.press("We hold nothing")
    visitor.is_asked("stay out of all later training")
    visitor.confirm("Close it")

    first = json.loads(visitor.download("Download the certificate", tmp_path).read_text())
    visitor.sees("Done", "We hold nothing")
    assert statement_of(first).predicate["accept_not_found"]
    assert project.client.check_exclusions("p45").excluded == ["p45"]
    project.add_dataset("later")
    visitor.page.reload()
    visitor.sees("opened again", "4 held-out rows still stored", "Download the certificate")
    expect(visitor.main).not_to_contain_text("We hold nothing")
    assert json.loads(visitor.download("Download certificate 1", tmp_path).read_text()) == first


def test_a_day_stays_as_typed_and_a_late_end_is_told(browser, server, project, tmp_path):
    project.add_dataset()
    berlin, seattle = (
        Visitor(browser, server.url, timezone_id=zone, locale="en-GB")
        for zone in ("Europe/Berlin", "America/Los_Angeles")
    )
    berlin.sign_in(project.key.secret, "requests/new")
    berlin.fill("Subject ids", "p1")
    berlin.fill("Received on", "2020-12-20")
    berlin.press("Send the request")
    berlin.confirm("Forget them")
    berlin.sees("Download the certificate")

    seattle.sign_in(project.key.secret, f"requests/{berlin.shown_id}")

    for visitor in (berlin, seattle):
        expect(visitor.main.locator("dd").nth(2)).to_have_text("20 Dec 2020")
        visitor.sees("19 Jan 2021", "days late")
        visitor.go("requests")
        visitor.sees("Request of 20 Dec 2020", "days late")
        (row,) = table_in(visitor.download("Export as CSV", tmp_path))
        days = [row[name] for name in ("received_at", "due_at", "closed_late")]
        assert (days, visitor.faults) == (["2020-12-20", "2021-01-19", "true"], [])
        visitor.context.close()
    assert project.get("/requests")["items"][0]["due_at"] == "2021-01-19T22:59:59Z"


def test_lists_are_read_as_people_keep_them(visitor, project, tmp_path):
    project.add_dataset()
    visitor.sign_in(project.key.secret, "requests/new")

    visitor.fill("Subject ids", "p1, p2, p3,\np4, p5")
    visitor.sees("5 of 5 people matched")
    visitor.fill("Subject ids", "Customer\nMüller, Jörg\np1")
    visitor.sees("1 of 2 people matched", "Müller, Jörg", "taken for a heading")
    visitor.fill("Subject ids", "Ticket\tCustomer\n7\tp1\n8\tp2")
    visitor.is_told("“Its column”")
    visitor.fill("Its column", "Customer")
    visitor.sees("2 of 2 people matched")
    visitor.fill("Subject ids", "")
    sheet = tmp_path / "tickets.xlsx"
    sheet.write_bytes(workbook(s=[["Ticket", "Customer"], [7, "p1"], [8, "p2"], [9, "p3"]]))
    visitor.field("Subject ids, from a file").set_input_files(sheet)
    visitor.sees("3 of 3 people matched")


def test_a_dialog_says_what_will_happen_and_a_page_what_is_true_now(visitor, project, tmp_path):
    trained = project.add_model()
    weights = project.client.download(trained, tmp_path / "theirs.safetensors")
    weights.write_bytes(samples.nudged(weights.read_bytes()))
    design = {"name": "theirs", "architecture": samples.MLP, "input": trained.input}
    twin = project.client.add_model(weights, trained.dataset, **design)
    project.http.delete(f"/models/{trained.id}").raise_for_status()
    own = project.request(subjects=["p1"], reference="DSR-1", policy="exact")
    visitor.sign_in(project.key.secret, "requests/new")
    visitor.fill_all({"Subject ids": "p2", "Reference": "DSR-1"})
    visitor.page.get_by_text("More options").click()
    visitor.page.get_by_label("Anyone").check()
    visitor.press("Send the request")
    visitor.is_asked("will wait for a recipe for theirs", "has this reference already")
    visitor.confirm("Go back")
    project.request(subjects=["p2"], reference="DSR-2", policy="exact")
    visitor.go(f"requests/{own['id']}")

    visitor.press("Let the service choose")
    visitor.is_asked("retrain the model", "theirs", "1 other request may close too: DSR-2")
    visitor.confirm("Let it choose")

    visitor.sees("Download the certificate", "4 training rows still stored", "Older weights")
    project.client.wait(project.client.purge(twin))
    visitor.page.reload()
    visitor.sees("Purged: none is left", "Show the purge")
    expect(visitor.main).not_to_contain_text("still stored")


def test_a_request_names_the_ancestor_that_holds_its_people(visitor, project, tmp_path):
    parent = project.add_model(name="parent")
    init = project.client.download(parent, tmp_path / "parent.safetensors")
    design = {"architecture": samples.MLP, "training": samples.RECIPE | {"epochs": 1, "init": init}}
    child = project.client.add_model(None, parent.dataset, name="child", **design)
    project.http.delete(f"/models/{parent.id}").raise_for_status()
    request = project.request(subjects=["p1"], policy="exact")

    visitor.sign_in(project.key.secret, f"requests/{request['id']}")

    visitor.sees("The model child descends from a deleted model")
    assert visitor.slips() == []
    expect(visitor.control("Replace the model")).to_have_attribute(
        "href", f"#/models/{child.id}/replace"
    )


@pytest.mark.thorough
def test_a_request_says_that_no_worker_has_the_trainer(browser, tmp_path, monkeypatch):
    file = trainers.write_trainers(tmp_path / "trainers.toml", linear=trainers.LINEAR)
    office = Office(tmp_path, monkeypatch, trainers=file)
    design = {"architecture": trainers.linear(8, 4), "training": {"trainer": "linear"}}
    office.run("/models", name="ranker", dataset=office.add_dataset(blobs()), **design)

    with Server(office.settings.data_dir) as server:
        request = server.http.post("/requests", json={"subjects": ["p1"]}).json()
        visitor = Visitor(browser, server.url).sign_in(API_KEY)
        for route in (f"requests/{request['id']}", "requests"):
            visitor.go(route)
            visitor.sees('No running worker has the trainer "linear"', "ranker")
        visitor.context.close()
        assert visitor.faults == []
