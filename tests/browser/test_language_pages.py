"""A language model and its adapter, by the dashboard alone."""

import zipfile

import pytest
from playwright.sync_api import expect

from tests.support import language
from tests.support.launcher import unlearnd


def add_corpus(visitor, folder, form):
    file = language.corpus_file(folder / f"{form}.jsonl", language.corpus(form=form))
    visitor.field("File").set_input_files(file)
    if form == "text":  # a column of texts may as well be a classifier's
        visitor.fill_all({"What it predicts": "generation", "Text column": "text"})
    expect(visitor.field("Each row holds")).to_have_value(form)
    visitor.fill_all({"Subject column": "person", "Split column": "split", "Id column": "id"})
    visitor.press("Add the dataset")
    visitor.sees("What was read", "Text (a language model)")


@pytest.mark.parametrize("form", ["text", "messages"])
def test_a_dataset_of_texts_is_added(visitor, project, tmp_path, form):
    visitor.sign_in(project.key.secret, "datasets/new")
    add_corpus(visitor, tmp_path, form)
    assert form in {column.role for column in project.client.dataset(visitor.shown_id).columns}
    assert visitor.slips() == []


def test_an_adapter_is_trained_uploaded_and_made_to_forget(visitor, project, tmp_path):
    language.base_folder(tmp_path / "base")
    recipe = {"Epochs": "30", "Learning rate": "0.01", "Batch size": "24"}
    visitor.sign_in(project.key.secret, "datasets/new")
    add_corpus(visitor, tmp_path, "prompt")

    visitor.press("Add a model")
    visitor.field("Train it here").check()
    visitor.field("Pretrained weights as a folder").set_input_files(tmp_path / "base")
    visitor.page.get_by_label("Train a LoRA adapter").check()
    visitor.fill_all({"Name": "helper", "Rank": "16", "Adapted layers": "all-linear"} | recipe)
    visitor.press("Add the model")
    visitor.sees("Token recall: ", "A LoRA adapter on its starting weights, of rank 16")
    with zipfile.ZipFile(visitor.download("Download", tmp_path)) as archive:
        archive.extractall(tmp_path / "adapter")

    visitor.go("models/new")
    visitor.field("Checkpoint as a folder").set_input_files(tmp_path / "adapter")
    visitor.sees("This is an adapter")
    visitor.fill_all({"Starting weights": "Pretrained, from the upload base.tar"} | recipe)
    visitor.press("Add the model")
    visitor.sees("Descends from version 1 of helper", "of rank 16")

    visitor.press("Forget rows")
    visitor.page.get_by_text("More options").click()
    methods = visitor.field("Method").locator("option").all_text_contents()
    assert ("npo" in methods, "boundary_shrink" in methods) == (True, False)
    visitor.fill_all({"Subject ids": "person1, person2", "Count the rows that mention": "person3"})
    visitor.sees("6 training rows would be forgotten", "3 rows that stay hold the text")
    visitor.page.get_by_label("Show what the model says now").check()
    visitor.page.get_by_label("Anyone: retrain it from scratch").check()
    visitor.press("Send the request")
    visitor.confirm("Forget them")
    visitor.sees("What it recites", "Token recall", "Loss on held-out rows")
    assert visitor.slips() == []

    recited = project.client.report(visitor.shown_id).extraction.original.strength
    page = visitor.open_report()
    for shown in (visitor.page, page):
        row = shown.get_by_role("row", name="Rows to forget, before")
        expect(row).to_contain_text(f"{recited:.1%}")
    expect(page.locator("body")).to_contain_text("What the model says now")
    expect(page.locator("body")).not_to_contain_text("Entropy")
    printed = unlearnd("job", visitor.shown_id, environment=project.environment()).stdout
    assert f"{recited:.4f}" in printed
