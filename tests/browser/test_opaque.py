"""The dashboard shows a model that has a trainer, and no labels."""

import json

import pytest

from tests.support import trainers
from tests.support.browser import Visitor
from tests.support.server import API_KEY, Server


@pytest.fixture
def tagging(tmp_path):
    file = trainers.write_trainers(tmp_path / "trainers.toml", tagger=trainers.TAGGER)
    with Server(tmp_path / "service", trainers=file) as running:
        yield running


def test_the_pages_of_an_opaque_model(browser, tagging, tmp_path):
    client = tagging.client
    (table := tmp_path / "messages.jsonl").write_text(
        "\n".join(map(json.dumps, trainers.sentences()))
    )
    dataset = client.add_dataset(table, subject="author", split="part")
    design = {"architecture": "opaque", "training": {"trainer": "tagger"}}
    model = client.add_model(None, dataset, **design, metric="token_accuracy")
    job = client.wait(client.unlearn(model, {"subjects": ["u7"]}))
    visitor = Visitor(browser, tagging.url).sign_in(API_KEY, "datasets")

    for route, text in {
        f"datasets/{dataset.id}": "No labels",
        "models": model.name,
        f"models/{model.id}/forget": "Forget",
        f"models/{model.id}/settings": "Name",
        f"models/{model.id}": "tagger",
        f"jobs/{job.id}": "trained anew",
    }.items():
        visitor.go(route)
        visitor.sees(text)
        assert visitor.slips() == [], route

    assert visitor.download("Download the folder", tmp_path).suffix == ".zip"
    visitor.context.close()
    assert visitor.faults == []
