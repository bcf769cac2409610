"""What a job's page says of its result, and what the lists say of work that came to nothing."""

import numpy as np
from playwright.sync_api import expect

from tests.support import samples
from tests.support.browser import Visitor
from tests.support.own_project import save_loans
from tests.support.server import API_KEY, Server

ANIMALS = ["cat", "dog", "deer", "frog"]


def test_a_failed_class_removal_is_explained_and_sent_again(visitor, project, tmp_path):
    client = project.client
    arrays = samples.blobs() | {"classes": np.array(ANIMALS)}
    dataset = client.add_dataset(samples.save(tmp_path, arrays))
    model = client.add_model(None, dataset, architecture=samples.MLP, training=samples.RECIPE)
    visitor.sign_in(project.key.secret, f"models/{model.id}/forget")
    visitor.field("Classes").check()
    visitor.field("deer").check()
    visitor.page.get_by_text("More options").click()
    visitor.fill_all({"Method": "finetune", "Its parameters": '{"lr": 0.0001, "epochs": 1}'})
    visitor.press("Send the request")
    visitor.is_asked("removes the class “deer”", "It binds only this model")
    visitor.confirm("Forget them")

    visitor.sees("This result should not be used", "The model's answers still give the rows away")
    question = visitor.page.get_by_role("row", name="stopped recognising the removed classes")
    expect(question).to_contain_text("No")
    assert visitor.slips() == []
    visitor.press("Retrain from scratch")
    visitor.confirm("Retrain it")
    visitor.sees("became version 2", "Removedthe class “deer”", "leave out the class “deer”")
    assert client.report(visitor.shown_id).guarantee == "exact"

    visitor.go(f"models/{model.id}")
    visitor.sees("Removed the class “deer”", "training, leaving out the class “deer”")
    expect(visitor.main).not_to_contain_text("yet to forget")


def test_a_deletion_says_whom_it_binds_and_that_its_reference_is_taken(visitor, project):
    model = project.add_model()
    project.forget(model, "p1", reference="DSR-1")
    visitor.sign_in(project.key.secret, f"models/{model.id}/forget")
    visitor.fill_all({"Subject ids": "p2", "Reference": "DSR-1"})
    visitor.press("Send the request")
    visitor.is_asked("It binds every model on this data", "in use already: Deletion DSR-1")


def test_a_refused_form_leaves_no_job_and_a_cancelled_one_says_so(visitor, project, tmp_path):
    dataset = project.add_dataset("kept")
    endless = {"architecture": samples.MLP, "training": {"epochs": 10_000_000}}
    slow = project.post("/models", name="slow", dataset=dataset.id, **endless)
    project.client.cancel(slow["job"])
    visitor.sign_in(project.key.secret, "datasets/new")
    visitor.field("File").set_input_files(save_loans(tmp_path / "kept.csv"))
    visitor.sees("Another dataset has this name already.")
    visitor.fill("Label column", "outcom")
    visitor.press("Add the dataset")
    visitor.is_told("outcom")

    visitor.press("Jobs")
    rows = visitor.page.locator("tbody tr")
    expect(rows).to_contain_text(["slow", "kept"])
    expect(rows).to_have_count(2)
    for route in ("models", f"models/{slow['id']}"):
        visitor.go(route)
        visitor.sees("Cancelled")
        expect(visitor.main).not_to_contain_text("Rejected")


def test_a_second_webhook_for_an_address_is_asked_about(browser, tmp_path):
    with Server(tmp_path / "service", webhook_hosts="127.0.0.1") as server:
        server.client.add_webhook(f"{server.url}/livez", ["request.due"])
        visitor = Visitor(browser, server.url).sign_in(API_KEY, "webhooks")
        visitor.fill("Address", f"{server.url}/livez".replace("http", "HTTP"))
        visitor.press("Add the webhook")
        visitor.is_asked("has a webhook already", "A request's deadline is near")
        visitor.confirm("Go back")
        assert len(server.http.get("/webhooks").json()["items"]) == 1
        visitor.context.close()
        assert visitor.faults == []
