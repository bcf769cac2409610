"""A model's ancestors and the check of its recipe, and a dataset with several subject columns."""

import json

from playwright.sync_api import expect

from tests.support import samples


def test_a_warm_start_shows_its_ancestor_and_a_wrong_recipe_fails(visitor, project, tmp_path):
    first = project.add_model(name="first")
    visitor.sign_in(project.key.secret, f"models/{first.id}")
    visitor.sees("The service trained the model by it")
    weights = visitor.download("Download", tmp_path).rename(tmp_path / "first.safetensors")

    visitor.go("models/new")
    visitor.field("Train it here").check()
    visitor.fill_all({"Name": "second", "Its settings": json.dumps(samples.MLP), "Epochs": "2"})
    visitor.fill_all({"Starting weights": "Pretrained, from a file"})
    visitor.field("Pretrained weights").set_input_files(weights)
    visitor.press("Add the model")
    visitor.sees("Descends from version 1 of first")
    second = visitor.shown_id

    project.forget(second, "p1")
    visitor.page.reload()
    visitor.sees("version 1 of first, trained again without the excluded people")
    assert visitor.slips() == []

    visitor.go(f"models/{first.id}/settings")
    visitor.page.get_by_label("Change the recipe").check()
    visitor.fill("Learning rate", "0")
    visitor.press("Save")
    visitor.sees("Not checked")
    visitor.press("Check the recipe")
    visitor.sees("The recipe gives a worse model")
    visitor.press("Show the trial")
    visitor.sees("The model predicts worse than it should")
    expect(visitor.control("Correct its recipe")).to_be_visible()
    assert visitor.slips() == []


def test_a_row_belongs_to_each_of_its_subjects(visitor, project, tmp_path):
    rows = [f"p{n % 20},p{(n + 7) % 20},{n % 5},{n % 2}" for n in range(100)]
    (table := tmp_path / "mail.csv").write_text("\n".join(["sender,recipient,size,spam", *rows]))
    visitor.sign_in(project.key.secret, "datasets/new")
    visitor.field("File").set_input_files(table)
    visitor.fill_all({"Label column": "spam", "Subject column": "sender"})
    visitor.fill("Further subject columns", "recipient")
    visitor.press("Add the dataset")
    visitor.sees("A row belongs to everyone in sender, recipient")
