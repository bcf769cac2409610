"""The forms for datasets and models: what they send, and what a refusal leaves behind."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.own_project import save_loans
from tests.support.server import until
from unlearnd.contracts.datasets import ReadOptions

pytestmark = pytest.mark.thorough


def offer_loans(visitor, project, table, label):
    visitor.sign_in(project.key.secret, "datasets/new")
    visitor.field("File").set_input_files(table)
    visitor.fill_all({"Label column": label, "Subject column": "person", "Split column": "part"})
    visitor.press("Add the dataset")


def test_a_file_that_was_corrected_on_disk_is_read_again(visitor, project, tmp_path):
    table = save_loans(tmp_path / "loans.csv", rows=600)
    offer_loans(visitor, project, table, "outcom")
    visitor.is_told("no header with the column 'outcom'", "name its columns in “Column names”")

    save_loans(table, rows=300)
    visitor.fill("Label column", "outcome")
    visitor.press("Add the dataset")
    visitor.is_told("loans.csv has changed since you chose it")
    visitor.field("File").set_input_files(table)
    visitor.press("Add the dataset")

    visitor.sees("What was read")
    (dataset,) = project.client.datasets()
    assert dataset.rows.train + dataset.rows.test == 300
    assert [file["size"] for file in project.get("/files")["items"]] == [table.stat().st_size]


def test_a_refused_upload_leaves_nothing_behind(visitor, project, tmp_path):
    offer_loans(visitor, project, save_loans(tmp_path / "loans.csv"), "outcom")
    visitor.is_told("outcom")
    visitor.press("Datasets")
    visitor.sees("No datasets yet")
    until(lambda: project.names("files") == [])


def test_an_upload_goes_with_its_dataset_or_from_the_list(visitor, project):
    kept, gone = project.add_dataset("kept"), project.add_dataset("gone")
    visitor.sign_in(project.key.secret)
    for dataset in (gone, kept):
        visitor.go(f"datasets/{dataset.id}")
        visitor.press("Delete")
        box = visitor.page.get_by_label(f"Also destroy the upload {dataset.name}.csv")
        expect(box).to_be_checked()
        box.set_checked(dataset is gone)
        visitor.confirm("Delete the dataset")
        expect(visitor.page.locator("h1")).to_have_text("Datasets")
    assert project.names("files") == ["kept.csv"]

    visitor.press("Uploads")
    expect(visitor.page.get_by_role("row", name="kept.csv")).to_contain_text("Nothing")
    visitor.press("Destroy")
    visitor.confirm("Destroy it")
    visitor.sees("No uploads")
    assert project.names("files") == []


def test_a_rejected_training_keeps_the_form(visitor, project):
    project.add_dataset()
    visitor.sign_in(project.key.secret, "models/new")
    visitor.field("Train it here").check()
    visitor.fill_all({"Name": "   ", "Its settings": '{"hidden": [7]}', "Epochs": "0"})
    visitor.field("Architecture").select_option("resnet")
    visitor.field("Architecture").select_option("mlp")
    visitor.press("Add the model")
    expect(visitor.field("Name")).to_be_focused()
    visitor.fill("Name", "credit")
    visitor.press("Add the model")
    visitor.is_told("“Epochs”")

    visitor.fill_all({"Epochs": "3", "Optimizer": "sgd", "Learning rate": "1e30"})
    visitor.press("Add the model")
    visitor.is_told("diverged")
    assert project.names("models") == []
    visitor.fill("Learning rate", "0.01")
    visitor.press("Add the model")

    visitor.sees("Version 1")
    (model,) = project.client.models()
    assert (model.architecture["hidden"], model.training["optimizer"]) == ([7], "sgd")


def test_a_training_is_cancelled_only_when_confirmed_and_can_be_corrected(visitor, project):
    recipe = {"epochs": 10_000_000, "weight_decay": 0.25}
    network = {"name": "mlp", "hidden": [5]}
    dataset = project.add_dataset().id
    slow = project.post("/models", name="m", dataset=dataset, architecture=network, training=recipe)
    try:
        visitor.sign_in(project.key.secret, f"jobs/{slow['job']}")
        visitor.press("Cancel")
        visitor.confirm("Go back")
        assert project.client.job(slow["job"]).status in ("queued", "running")
        visitor.press("Cancel")
        visitor.confirm("Cancel the job")
        visitor.sees("The job was cancelled.")
    finally:
        project.http.post(f"/jobs/{slow['job']}/cancel")

    visitor.go(f"models/{slow['id']}")
    visitor.press("Correct its settings")
    visitor.fill("Epochs", "2")
    visitor.press("Add the model")
    visitor.sees("Version 1")
    (model,) = project.client.models()
    assert (model.architecture["hidden"], model.training["weight_decay"]) == ([5], 0.25)


def test_every_field_of_a_reading_has_a_control(visitor, project):
    visitor.sign_in(project.key.secret, "datasets/new")
    visitor.sees("Add a dataset")
    paths = visitor.main.locator("[name]").evaluate_all("all => all.map((one) => one.name)")
    assert set(ReadOptions.model_fields) <= set(paths)
    assert visitor.slips() == []


def test_a_strategy_a_metric_and_a_recipe_are_set_changed_and_checked(visitor, project):
    project.add_dataset()
    visitor.sign_in(project.key.secret, "models/new")
    visitor.field("Train it here").check()
    visitor.page.get_by_text("More of the recipe").click()
    judged = {"Name": "credit", "Judged by": "f1", "Decision threshold": "0.4"}
    recipe = {"Epochs": "6", "Learning rate": "0.02", "Class weights": "1", "Milestones": "4, 5"}
    visitor.fill_all(judged | recipe | {"Strategy": "layered", "Share in the core": "0.5"})
    visitor.press("Add the model")
    visitor.is_told("“Class weights” has 1 values")
    visitor.fill("Class weights", "balanced")
    visitor.press("Add the model")
    visitor.sees("F1 score at a threshold of 0.4", "layered")
    before = project.client.model(visitor.shown_id).training
    assert (before["strategy"]["core"], before["milestones"]) == (0.5, [4, 5])

    visitor.press("Forget rows")
    visitor.fill("Subject ids", "p1")
    visitor.sees("Expected time: about", "by layered")
    visitor.press("← credit")
    # The form has no controls for what the client records, and must keep it.
    recorded = {"milestones": [], "curve": {"intervals": 6, "points": [[0, 1], [5, 0.5]]}}
    recorded |= {"options": {"eps": 1e-6}, "groups": [{"parameters": ["0"], "lr_factor": 0.5}]}
    before = project.client.update_model(visitor.shown_id, training=before | recorded).training
    visitor.press("Settings")
    visitor.page.get_by_label("Change the recipe").check()
    visitor.fill_all({"Judged by": "auc", "Decision threshold": "", "Strategy": "sisa"})
    visitor.fill("Shards", "2")
    visitor.press("Save")
    visitor.press("Check the recipe")
    visitor.sees("The recipe gives a model that is as good.")

    model = project.client.model(visitor.shown_id)
    assert (model.metric, model.threshold, model.training["strategy"]["shards"]) == ("auc", None, 2)
    assert model.training | {"strategy": None} == before | {"strategy": None}


@pytest.mark.parametrize(("task", "figure"), [("regression", "RMSE"), ("multilabel", "Accuracy")])
def test_other_tasks_are_trained_and_made_to_forget(visitor, project, tmp_path, task, figure):
    inputs = np.random.default_rng(0).normal(size=(200, 2)).round(3)
    targets = inputs * 3 if task == "regression" else (inputs > 0).astype(int)
    rows = [",".join(map(str, [f"p{n // 2}", *inputs[n], *targets[n]])) for n in range(200)]
    (tmp_path / "t.csv").write_text("\n".join(["person,a,b,first,second", *rows]))

    visitor.sign_in(project.key.secret, "datasets/new")
    visitor.field("File").set_input_files(tmp_path / "t.csv")
    visitor.fill_all({"What it predicts": task, "Label column": "first"})
    visitor.fill_all({"Further label columns": "second", "Subject column": "person"})
    visitor.page.get_by_label("Set some rows aside for me").check()
    visitor.press("Add the dataset")
    visitor.sees("What was read")
    dataset = project.client.dataset(visitor.shown_id)
    assert (dataset.task, dataset.classes, visitor.slips()) == (task, ["first", "second"], [])

    visitor.press("Add a model")
    visitor.field("Train it here").check()
    visitor.fill_all({"Name": "both", "Learning rate": "0.02"})
    visitor.press("Add the model")
    visitor.sees(f"{figure}: ")
    assert visitor.slips() == []
    visitor.press("Forget rows")
    visitor.fill("Subject ids", "p1, p2, p3, p4, p5, p6")
    visitor.sees("would be forgotten")
    assert visitor.field("Classes").count() == 0
    visitor.press("Send the request")
    visitor.confirm("Forget them")
    visitor.sees("Rows that stay, held out", figure)
    assert visitor.slips() == []
    for route in ("models", "datasets"):
        visitor.go(route)
        assert visitor.slips() == []
