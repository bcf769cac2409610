"""The dashboard, as a person uses it."""

import csv
import hashlib
import json
import re
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support import samples
from tests.support.browser import Visitor, fits_its_window
from tests.support.launcher import unlearnd
from tests.support.server import API_KEY, Server, clean_environment

MARKUP = "</title><img src=x onerror=alert(1)><script>alert(2)</script>"
FORMULA = '=HYPERLINK("x");+1'


def save_table(path, labels=("repaid", "defaulted"), prefix="p"):
    random = np.random.default_rng(0)
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["person", "age", MARKUP, "outcome", "part"])
        for n in range(240):
            values = random.normal(3 * (n % 2), size=2).round(3)
            part = "train" if n < 160 else "test"
            table.writerow([f"{prefix}{n // 4}", *values, labels[n % 2], part])
    return path


def test_from_sign_in_through_upload_and_deletion_to_the_download(
    visitor, project, client, tmp_path
):
    page = visitor.page
    page.goto(visitor.url)
    visitor.fill("API key", "not-the-key")
    visitor.press("Sign in")
    visitor.sees("This key is unknown or revoked")
    visitor.sign_in(project.key.secret)

    visitor.press("Datasets")
    visitor.press("Add a dataset")
    table = save_table(tmp_path / "loans.csv", prefix="debtor")
    visitor.field("File").set_input_files(table)
    expect(page.locator("datalist option[value=outcome]")).to_be_attached()
    visitor.fill("Label column", "outcom")
    visitor.fill("Subject column", "person")
    visitor.fill("Split column", "part")
    visitor.press("Add the dataset")
    expect(page.get_by_role("alert")).to_contain_text("outcom")
    visitor.fill("Label column", "outcome")
    visitor.press("Add the dataset")
    expect(page.get_by_role("row", name="repaid")).to_have_text(re.compile("repaid.*80.*40"))
    expect(page.get_by_role("row", name="person")).to_contain_text("Subject")
    assert sum("/files?" in url for url in visitor.requests) == 1

    visitor.press("Add a model")
    visitor.fill("Name", "credit")
    visitor.field("Train it here").check()
    visitor.fill("Learning rate", "0.01")
    visitor.press("Add the model")
    visitor.press("Forget rows")
    visitor.fill("Subject ids", "debtor3\nnobody")
    visitor.sees("nobody")
    visitor.fill("Subject ids", "debtor3\ndebtor4\n")
    visitor.sees("8 training rows would be forgotten")
    visitor.fill("Reference", "DSR-4711")
    visitor.press("Send the request")
    visitor.confirm("Forget them")
    visitor.sees("Passed", "The result became version 2 of the model.")

    job = visitor.shown_id
    weights = visitor.download("Download safetensors", tmp_path)
    assert (
        hashlib.sha256(weights.read_bytes()).hexdigest()
        == client.report(job).provenance.output_sha256
    )
    certificate = visitor.download("Download the certificate", tmp_path)
    key = visitor.download("Public key", tmp_path)
    arguments = "verify", certificate, "--key", key, "--checkpoint", weights
    assert unlearnd(*arguments, environment=clean_environment()).returncode == 0

    report = visitor.open_report()
    expect(report.locator(".verdict")).to_contain_text("Passed")
    expect(report.locator(".verdict")).to_have_css("border-left-width", "5px")  # its style loaded
    assert report.locator("figure svg").count() == 8

    visitor.press("← credit")
    visitor.press("Purge")
    visitor.press("Do a dry run")
    visitor.sees("A purge would destroy", "8 rows of", "Version 1 of")
    visitor.press("Purge for good")
    visitor.confirm("Purge")
    visitor.sees("Destroyed")

    visitor.press("Lookup")
    visitor.fill("Id or reference", "debtor4")
    visitor.press("Look up")
    visitor.sees("DSR-4711", "No current model holds this person", "Since version 2", "Purged")
    assert not any("debtor4" in url for url in visitor.requests)

    visitor.press("Audit log")
    visitor.sees("The log is intact", "checkpoint.downloaded")
    visitor.press("Sign out")
    expect(visitor.field("API key")).to_be_visible()
    assert page.evaluate("sessionStorage.length + localStorage.length + document.cookie") == "0"


def test_a_request_shows_the_run_that_it_shares(visitor, project, client, model):
    ahead = client.unlearn(model, {"ids": [0]}, algorithm=samples.ENDLESS)
    for person in ("p1", "p2"):
        job = client.unlearn(model, {"subjects": [person]}, algorithm=samples.QUICK, batch=True)
    client.cancel(ahead)
    visitor.sign_in(project.key.secret, f"jobs/{job.id}")
    visitor.sees("2 requests, with 8 training rows", "as a group", "became version 2")


def test_a_checkpoint_is_uploaded_with_its_architecture(
    visitor, project, client, dataset, checkpoint
):
    visitor.sign_in(project.key.secret, f"models/new/{dataset.id}")
    visitor.field("Checkpoint").set_input_files(checkpoint)
    for settings, complaint in (("{hidden", "not valid JSON"), ('{"hidden": [7]}', "shape")):
        visitor.fill("Its settings", settings)
        visitor.press("Add the model")
        expect(visitor.page.get_by_role("alert")).to_contain_text(complaint)
    visitor.fill("Its settings", json.dumps({"hidden": samples.MLP["hidden"]}))
    visitor.press("Add the model")
    visitor.sees("Version 1", "None, so no deletion can repeat its training")

    model = client.model(visitor.shown_id)
    assert model.versions[0].sha256 == hashlib.sha256(checkpoint.read_bytes()).hexdigest()
    visitor.press("Delete")
    visitor.confirm("Delete the model")
    expect(visitor.page.locator("h1")).to_have_text("Models")
    assert model.id not in [left.id for left in client.models()]


def test_a_folder_of_pictures_is_packed_in_the_browser(visitor, project, client, tmp_path):
    classes = ["Zoë 李", "a long name " * 9 + "indeed"]
    for label, name in enumerate(classes):
        (folder := tmp_path / "faces" / name).mkdir(parents=True)
        for n in range(3 + label):
            Image.new("L", (6, 8), 40 * n + label).save(folder / f"{n}.png")
    visitor.sign_in(project.key.secret, "datasets/new")

    visitor.page.get_by_label("A folder of pictures").check()
    visitor.field("Folder").set_input_files(tmp_path / "faces")
    visitor.press("Add the dataset")

    visitor.sees("What was read")
    dataset = client.dataset(visitor.shown_id)
    assert (dataset.name, dataset.input_shape) == ("faces", [1, 8, 6])
    assert {name: rows.train for name, rows in dataset.class_rows.items()} == dict(
        zip(classes, (3, 4), strict=True)
    )


@pytest.fixture(scope="module")
def hostile(shared_project, tmp_path_factory):
    """A deletion in which every name looks like markup or a formula."""
    client = shared_project.client
    table = save_table(tmp_path_factory.mktemp("table") / "t.csv", labels=(MARKUP, FORMULA))
    dataset = client.add_dataset(
        table, name=MARKUP, label="outcome", subject="person", split="part"
    )
    model = client.add_model(
        None, dataset, name=FORMULA + MARKUP, architecture=samples.MLP, training=samples.RECIPE
    )
    job = client.wait(client.unlearn(model, {"subjects": ["p1"]}, reference=FORMULA + MARKUP))
    routes = [
        "models",
        f"models/{model.id}/settings",
        f"models/{model.id}/replace",
        f"models/{model.id}",
        f"models/{model.id}/forget",
        f"models/{model.id}/purge",
        "models/new",
        "datasets",
        "datasets/new",
        f"datasets/{dataset.id}",
        "jobs",
        f"jobs/{job.id}",
    ]
    return job, routes


# Every time is shown as one of the widest, whenever the test runs.
WIDEST_TIME = """
    const { get } = Object.getOwnPropertyDescriptor(Intl.DateTimeFormat.prototype, "format");
    Object.defineProperty(Intl.DateTimeFormat.prototype, "format", {
        get() { return () => get.call(this)(new Date(2028, 4, 28, 10, 48)); },
    });
"""


def test_names_that_look_like_markup_stay_text_on_a_narrow_window(visitor, project, hostile):
    job, routes = hostile
    visitor.context.add_init_script(WIDEST_TIME)
    visitor.page.set_viewport_size({"width": 340, "height": 700})
    visitor.sign_in(project.key.secret, "lookup")
    visitor.field("A request's reference").check()
    visitor.fill("Id or reference", job.reference)
    visitor.press("Look up")

    for route in [None, *routes]:
        if route:
            visitor.go(route)
        visitor.sees(MARKUP)
        assert visitor.main.locator("img, script").count() == 0, route
        assert fits_its_window(visitor.page), route

    report = visitor.open_report()
    report.set_viewport_size({"width": 340, "height": 700})
    expect(report.locator("header")).to_contain_text(FORMULA + MARKUP)
    expect(report.locator("svg", has_text="</title><img").first).to_be_visible()
    assert report.locator("img, script").count() == 0
    assert fits_its_window(report)


def test_formulas_stay_text_in_exports_and_names_stay_out_of_headers(
    visitor, project, http, hostile, tmp_path
):
    job, _ = hostile
    visitor.sign_in(project.key.secret, "jobs")
    jobs = visitor.download("Export as CSV", tmp_path)
    visitor.press("Audit log")
    visitor.sees("The log is intact")
    log = visitor.download("Export as CSV", tmp_path)

    def rows(path, delimiter=","):
        return list(csv.reader(path.read_text("utf-8-sig").splitlines(), delimiter=delimiter))

    (row,) = [row for row in rows(jobs) if row[0] == job.id]
    assert row[2] == "'=HYPERLINK(\"x\");'+1" + MARKUP
    assert [row[1] for row in rows(log)[:3]] == ["number", "1", "2"]
    for table in (rows(path, delimiter) for path in (jobs, log) for delimiter in ",;"):
        assert not [cell for row in table for cell in row if re.match(r"\s*[=+\-@]", cell)]
    for result in ("report.html", "report", "certificate", "checkpoint"):
        headers = http.get(f"/jobs/{job.id}/{result}").raise_for_status().headers
        assert not re.search("HYPERLINK|<img", repr(headers.raw))


def test_a_deletion_is_sent_and_cancelled_by_keyboard(visitor, project, client, model):
    page, keyboard, tab_to = visitor.page, visitor.page.keyboard, visitor.tab_to
    client.wait(client.unlearn(model, {"ids": [0]}, algorithm=samples.QUICK, promote=False))
    blocker = client.unlearn(model, {"ids": [0]}, algorithm=samples.ENDLESS, promote=False)

    try:
        visitor.sign_in(project.key.secret, f"models/{model.id}")
        expect(page.get_by_role("progressbar")).to_be_visible()
        tab_to(visitor.control("Forget rows"))
        keyboard.press("Enter")
        tab_to(visitor.field("People"))
        keyboard.press("ArrowRight")
        keyboard.press("Tab")
        keyboard.type("5")
        tab_to(visitor.control("Send the request"))
        keyboard.press("Enter")
        tab_to(visitor.control("Forget them"))
        keyboard.press("Enter")
        visitor.sees("Waiting in the queue")
        tab_to(visitor.control("Cancel"))
        keyboard.press("Enter")
        tab_to(visitor.control("Withdraw it"))
        keyboard.press("Enter")
        visitor.sees("The job was cancelled.", "Withdrawn")

        visitor.press("Jobs")
        visitor.press("Cancel")
        visitor.confirm("Cancel the job")
        expect(page.get_by_role("progressbar")).to_have_count(0)
        assert client.job(blocker).status == "cancelled"
    finally:
        if client.job(blocker).status == "running":
            client.cancel(blocker)


def test_a_read_key_previews_and_is_offered_no_change(visitor, http, hostile):
    job, _ = hostile
    key = http.post("/keys", json={"name": "auditor", "role": "read"}).json()
    visitor.sign_in(key["secret"], f"models/{job.model}")
    visitor.sees("Lineage")
    assert [visitor.control(name).count() for name in ("Delete", "Purge", "Download")] == [0, 0, 1]

    visitor.press("Preview a deletion")
    visitor.fill("Subject ids", "p2")
    visitor.sees("4 training rows would be forgotten", "This key can only read")
    expect(visitor.control("Send the request")).to_be_disabled()

    http.delete(f"/keys/{key['id']}")
    visitor.press("Jobs")
    expect(visitor.page.locator("h1")).to_have_text("Sign in")


def test_a_new_service_a_broken_log_and_an_outage_each_say_so(browser, tmp_path):
    with Server(tmp_path / "service") as server:
        visitor = Visitor(browser, server.url).sign_in(API_KEY)
        visitor.sees("No request is waiting", "add a dataset")
        visitor.go("jobs/job_unknown")
        visitor.sees("Not found")
        for name in ("one", "two"):
            server.http.post("/keys", json={"name": name, "role": "read"})
        database = server.data_dir / "unlearnd.sqlite3"
        with closing(sqlite3.connect(database)) as connection, connection:
            for (trigger,) in connection.execute(_TRIGGERS).fetchall():
                connection.execute(f"DROP TRIGGER {trigger}")
            connection.execute("UPDATE audit_log SET actor = 'someone else' WHERE number = 2")
        visitor.go("audit-log")
        visitor.sees("The log is broken at entry 2")
    visitor.go("datasets")
    visitor.sees("The service does not answer")
    visitor.context.close()
    assert visitor.faults == []


_TRIGGERS = "SELECT name FROM sqlite_master WHERE type = 'trigger'"
