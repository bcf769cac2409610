"""A model that has a trainer, and no labels, by the dashboard alone."""

import json

import pytest

from tests.support import trainers
from tests.support.browser import Visitor
from tests.support.server import API_KEY, Server


@pytest.fixture
def tagging(tmp_path):
    broken = [trainers.TAGGER[0], "-c", "raise SystemExit('No tags today')"]
    file = trainers.write_trainers(
        tmp_path / "trainers.toml", broken=broken, tagger=trainers.TAGGER
    )
    with Server(tmp_path / "service", trainers=file) as running:
        yield running


def test_an_opaque_model_is_added_and_made_to_forget(browser, tagging, tmp_path):
    (table := tmp_path / "messages.jsonl").write_text(
        "\n".join(map(json.dumps, trainers.sentences()))
    )
    visitor = Visitor(browser, tagging.url).sign_in(API_KEY, "datasets/new")
    visitor.field("File").set_input_files(table)
    visitor.fill_all({"What it predicts": "none", "Subject column": "author"})
    visitor.fill("Split column", "part")
    visitor.press("Add the dataset")
    visitor.sees("What was read", "No labels")

    visitor.press("Add a model")
    visitor.field("Train it here").check()
    visitor.fill_all({"Name": "names", "Judged by": "token_accuracy", "Trained by": "broken"})
    visitor.press("Add the model")
    visitor.is_told("ended with exit code 1", "No tags today")
    visitor.fill_all({"Trained by": "tagger"})
    visitor.press("Add the model")
    visitor.sees("Its trainer reports token_accuracy")
    model = visitor.shown_id

    visitor.press("Settings")
    visitor.page.get_by_label("Change the trainer").check()
    visitor.fill("Its arguments", '{"note": "second"}')
    visitor.press("Save")
    visitor.press("Forget rows")
    changed = tagging.client.model(model)
    assert (changed.metric, changed.training["arguments"]) == ("token_accuracy", {"note": "second"})
    visitor.fill("Subject ids", "u7")
    visitor.press("Send the request")
    visitor.confirm("Forget them")
    visitor.sees("trained anew", "What its trainer reports", "token_accuracy: ")
    assert visitor.slips() == []
    assert visitor.download("Download the folder", tmp_path).suffix == ".zip"

    for route, text in {
        "datasets": "messages",
        "models": "Trainers",
        f"models/{model}": "tagger",
    }.items():
        visitor.go(route)
        visitor.sees(text)
        assert visitor.slips() == [], route
    visitor.context.close()
    assert visitor.faults == []
