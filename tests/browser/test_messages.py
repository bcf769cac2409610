"""Errors and warnings name the page's own controls, and change no other word."""

import safetensors.torch
import torch
from playwright.sync_api import expect

from tests.support import samples
from tests.support.own_project import save_loans


def test_an_unknown_thing_is_said_to_be_unknown(visitor, project):
    visitor.sign_in(project.key.secret)
    for noun in ("model", "dataset", "job"):
        visitor.go(f"{noun}s/{noun}_{'0' * 20}")
        visitor.is_told(f"This project has no such {noun}.")
        expect(visitor.main).not_to_contain_text("column")


def test_a_column_that_seems_the_split_is_taken_or_asked_about(visitor, project, tmp_path):
    table = save_loans(tmp_path / "loans.csv")
    visitor.sign_in(project.key.secret, "datasets/new")
    visitor.field("File").set_input_files(table)
    visitor.fill_all({"Label column": "outcome", "Subject column": "person"})
    visitor.press("Add the dataset")
    visitor.is_told("The column 'part' holds", "name it as “Split column”")
    visitor.press("Go to “Columns to leave out”")
    expect(visitor.field("Columns to leave out")).to_be_focused()

    visitor.fill("Split column", "part")
    visitor.page.get_by_label("Set some rows aside for me").check()
    visitor.press("Add the dataset")
    visitor.is_told("leave “Set some rows aside for me” out")

    visitor.page.get_by_label("Set some rows aside for me").uncheck()
    visitor.fill_all({"Split column": "", "Label column": "`id`"})
    visitor.press("Add the dataset")
    visitor.is_told("'`id`'")  # a user's text, however it looks
    expect(visitor.control("Go to “Label column”")).to_be_visible()

    table.write_text(table.read_text().replace("part", "split"))
    visitor.field("File").set_input_files(table)
    visitor.fill("Label column", "outcome")
    visitor.press("Add the dataset")
    visitor.sees("The column 'split' was taken for the “Split column”")
    dataset = project.client.dataset(visitor.shown_id)
    assert (dataset.rows.train, dataset.rows.test) == (160, 80)
    assert [c.name for c in dataset.columns if c.role == "feature"] == ["age", "income"]


def test_one_of_several_sets_of_weights_is_chosen(visitor, project, dataset, checkpoint, tmp_path):
    weights = safetensors.torch.load_file(checkpoint)
    other = {key: 1.01 * tensor for key, tensor in weights.items()}
    torch.save({"teacher": weights, "student": other}, tmp_path / "both.pt")
    visitor.sign_in(project.key.secret, f"models/new/{dataset.id}")
    visitor.field("Checkpoint").set_input_files(tmp_path / "both.pt")
    visitor.fill("Its settings", '{"hidden": [0]}')
    visitor.press("Add the model")
    visitor.is_told("hidden.0 in “Its settings”: should be")

    visitor.fill("Its settings", f'{{"hidden": {samples.MLP["hidden"]}}}')
    visitor.press("Add the model")
    visitor.is_told("Set “Weights to take” to one of", "'student'")
    visitor.press("Go to “Weights to take”")
    visitor.page.keyboard.type("student")
    visitor.press("Add the model")

    visitor.sees("Version 1")
    stored = project.client.download(project.client.model(visitor.shown_id), tmp_path / "s.pt")
    assert torch.equal(torch.load(stored)["0.weight"], other["0.weight"])


def test_a_recipes_faults_name_their_controls(visitor, project):
    project.add_dataset()
    visitor.sign_in(project.key.secret, "models/new")
    visitor.field("Train it here").check()
    visitor.fill_all({"Name": "credit", "Epochs": "2", "Strategy": "layered"})
    visitor.fill("First upper layer", "nowhere")
    visitor.press("Add the model")
    visitor.is_told("cannot be cut at 'nowhere'", "Leave “First upper layer” out")
    visitor.fill_all({"First upper layer": "", "Core's first layer": "0"})
    visitor.press("Add the model")
    visitor.is_told("Only pretrained layers", "Leave “Core's first layer” out")

    visitor.page.get_by_text("More of the recipe").click()
    visitor.fill_all({"Strategy": "plain", "Further settings": '{"gradient_scale": -1}'})
    visitor.press("Add the model")
    visitor.is_told("gradient_scale in “Further settings”")
    visitor.fill("Further settings", '{"drop_last": true}')
    visitor.press("Add the model")
    visitor.sees("Version 1")
    assert project.client.model(visitor.shown_id).training["drop_last"]
