"""One model's deletions and purges, while others happen beside the open page."""

import hashlib

import pytest
from playwright.sync_api import expect

from tests.support import samples


@pytest.mark.thorough
def test_every_unknown_name_is_shown_and_the_job_tells_of_them(visitor, project):
    unknown = [f"nobody-{n}" for n in range(14)]
    visitor.sign_in(project.key.secret, f"models/{project.add_model().id}/forget")
    visitor.fill("Subject ids", "p1, p2, p3")
    visitor.sees("12 training rows would be forgotten")
    visitor.fill("Subject ids", "\n".join(["p1", *unknown]))
    listed = visitor.page.get_by_role("list", name="14 names matched nobody").locator("li")
    expect(listed).to_have_text(unknown)

    visitor.press("Send the request")
    visitor.is_told("14 names", "tick “Accept names that the dataset does not hold”")
    visitor.field("Accept names that the dataset does not hold").check()
    visitor.press("Send the request")
    visitor.confirm("Forget them")
    visitor.sees("became version 2")
    expect(listed).to_have_text(unknown)
    visitor.page.reload()
    visitor.sees("14 names matched nobody", "The names are not stored")


def test_a_purge_destroys_only_what_its_dry_run_showed(visitor, project):
    model = project.add_model()
    project.forget(model, "p1")
    visitor.sign_in(project.key.secret, f"models/{model.id}/purge")
    visitor.press("Do a dry run")
    visitor.sees("4 rows of loans")

    project.forget(model, "p2")
    visitor.press("Purge for good")
    visitor.confirm("Purge")
    visitor.sees("The job could not finish", "dry run")
    assert visitor.slips() == []
    assert project.client.dataset(model.dataset).rows.train == 160
    assert not any(version.purged for version in project.client.model(model.id).versions)

    visitor.press("Jobs")
    dry_run = visitor.page.get_by_role("row", name="Dry run of a purge")
    expect(dry_run).to_contain_text("Nothing destroyed")


@pytest.mark.thorough
def test_a_blocked_dry_run_is_listed_as_blocked(visitor, project):
    model = project.add_model()
    project.add_uploaded_twin(model, "still holds them")
    project.forget(model, "p1")
    visitor.sign_in(project.key.secret, f"models/{model.id}/purge")
    visitor.press("Do a dry run")
    visitor.sees("A purge is blocked", "still holds them")
    assert (visitor.control("Purge for good").count(), visitor.slips()) == (0, [])
    visitor.press("Jobs")
    expect(visitor.page.get_by_role("row", name="Dry run of a purge")).to_contain_text("Blocked")


def test_superseded_weights_come_only_with_a_warning(visitor, project, tmp_path):
    model = project.add_model()
    visitor.sign_in(project.key.secret, f"models/{model.id}")
    visitor.sees("Version 1")
    older = project.forget(model, "p1")
    assert visitor.download("Download", tmp_path).name == f"{model.id}-v2.safetensors"

    visitor.go(f"jobs/{older.id}")
    project.forget(model, "p2")
    visitor.press("Download safetensors")
    expect(visitor.page.get_by_role("dialog")).to_contain_text("The model is now at version 3")
    visitor.confirm("Go back")

    visitor.page.reload()
    visitor.sees("Do not deploy this job's result")
    current = visitor.download("Download the current version", tmp_path)
    head = project.client.model(model.id).versions[-1]
    assert hashlib.sha256(current.read_bytes()).hexdigest() == head.sha256
    report = visitor.open_report().locator("body")
    expect(report).not_to_contain_text("Replace every deployed copy with it")


@pytest.mark.thorough
def test_messages_name_controls_and_things(visitor, project):
    first = project.add_model()
    model = project.add_uploaded_twin(first, "no recipe")
    project.client.wait(
        project.client.unlearn(first, {"subjects": ["p1"]}, algorithm=samples.QUICK)
    )

    visitor.sign_in(project.key.secret, f"datasets/{model.dataset}")
    visitor.press("Delete")
    visitor.confirm("Delete the dataset")
    visitor.is_told("in use by", "credit", "no recipe")
    visitor.page.get_by_role("alert").get_by_role("link", name="no recipe").click()
    visitor.press("Download")
    expect(visitor.page.get_by_role("dialog")).to_contain_text("yet to forget 4 rows")
    visitor.confirm("Go back")

    visitor.press("Forget rows")
    visitor.fill("Subject ids", "p2")
    visitor.page.get_by_label("Anyone: retrain it from scratch").check()
    visitor.is_told("Add it under Settings")
    visitor.field("A condition").check()
    visitor.page.get_by_label("Someone who holds the model's file").check()
    visitor.fill("Condition", "age > 1000")
    visitor.is_told("“Condition” matches no row")
