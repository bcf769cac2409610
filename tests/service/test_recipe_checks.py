"""An upload's recipe is checked, and must say where a retraining starts."""

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from torch import nn

from tests.support import samples, saved_models
from tests.support.server import Server
from unlearnd.client import (
    ApiError,
    Recorder,
    Rejected,
    recipe_from_optimizer,
    recipe_from_training_arguments,
)
from unlearnd.client.recipes import starts
from unlearnd.contracts.errors import InvalidInput

UPLOAD = {"architecture": samples.MLP}


@pytest.fixture(scope="module")
def checking(tmp_path_factory):
    """The client of a service with the default limit, which the shared one has turned off."""
    with Server(tmp_path_factory.mktemp("checking"), recipe_check_seconds=None) as running:
        yield running.client


def test_a_model_shows_whether_its_recipe_has_been_checked(checking, checkpoint, tmp_path):
    client = checking
    dataset = client.add_dataset(samples.save(tmp_path, samples.blobs()))
    assert client.add_model(checkpoint, dataset, **UPLOAD).recipe_check is None
    good = client.add_model(checkpoint, dataset, **UPLOAD, training=samples.RECIPE)
    assert (good.recipe_check.status, good.recipe_check.job) == ("passed", good.job)

    long = client.add_model(checkpoint, dataset, **UPLOAD, training={"epochs": 10**7})
    assert long.recipe_check.status == "unchecked"
    assert "over 60 seconds" in long.recipe_check.reason

    for wrong in ({"lr": 1e-7}, {"lr": 1e30, "optimizer": "sgd"}):
        model = client.add_model(checkpoint, dataset, **UPLOAD, training=samples.RECIPE | wrong)
        assert model.recipe_check.status == "failed"
        assert "`init`" in model.warnings[-1]

    model = client.update_model(model, training=samples.RECIPE)
    assert (model.recipe_check.status, model.warnings) == ("unchecked", good.warnings)
    trial = client.wait(client.check_recipe(model))
    model = client.update_model(model, training=samples.RECIPE | {"strategy": "sisa"})
    assert (model.recipe_check.status, model.recipe_check.job) == ("passed", trial.id)
    client.update_model(model, training=samples.RECIPE | {"lr": 1e-7})
    client.wait(client.check_recipe(model))
    assert "`init`" in client.model(model).warnings[-1]

    trained = client.add_model(None, dataset, **UPLOAD, training=samples.RECIPE)
    assert trained.recipe_check.status == "passed"


def test_a_fine_tuned_folder_needs_its_init(checking, tmp_path, monkeypatch):
    client, folder = checking, tmp_path / "mine"
    table = pd.DataFrame(saved_models.messages(60), columns=["label", "text"])
    dataset = client.add_dataset(table, text="text", label="label")
    saved_models.text_folder(tmp_path / "base")
    net, _ = saved_models.text_folder(folder)
    nn.init.normal_(net.bert.pooler.dense.weight)
    net.save_pretrained(folder)
    read = recipe_from_training_arguments(transformers.TrainingArguments(tmp_path, use_cpu=True))

    with pytest.raises(ApiError, match=r"Give `training\.init`"):
        client.add_model(folder, dataset, training=read)
    with pytest.raises(Rejected, match=r"Give `training\.init`"):
        client.add_model(folder, dataset, training={"epochs": 10**7})
    with pytest.raises(InvalidInput, match="hf:ORG/NAME"):
        client.add_model(folder, dataset, training=read | {"init": "some/model"})

    monkeypatch.setattr(starts, "fetched", {"hf:some/model": tmp_path / "base"}.get)
    (folder / "README.md").write_text("---\nbase_model: some/model\n---\n")
    model = client.add_model(folder, dataset, training=read)
    assert {file.id: file.name for file in client.files()}[model.training["init"]] == "base.zip"


class Factors(nn.Module):
    def __init__(self, std=0.01):
        super().__init__()
        self.users, self.items = nn.Embedding(40, 8), nn.Embedding(30, 8)
        for table in (self.users, self.items):
            nn.init.normal_(table.weight, std=std)

    def forward(self, x):
        return (self.users(x[:, 0]) * self.items(x[:, 1])).sum(1, keepdim=True)


@pytest.fixture
def pairs(client, tmp_path):
    x = np.random.default_rng(0).integers([40, 30], size=(900, 2))
    y = x.sum(1) % 2
    arrays = {"x_train": x[:700], "y_train": y[:700], "x_test": x[700:], "y_test": y[700:]}
    return client.add_dataset(samples.save(tmp_path, arrays))


def retrained(client, model, folder):
    job = client.wait(client.unlearn(model, {"ids": [0]}, policy="exact"))
    return torch.load(client.download(job, folder / f"{job.id}.pt", force=True))


def test_an_exact_result_takes_no_scale_from_the_uploaded_weights(client, pairs, tmp_path):
    still = {"epochs": 1, "lr": 0}
    small, large = (client.add_model(Factors(std), pairs, training=still) for std in (0.01, 3))
    assert small.training["embedding_std"] == "auto"
    ours = retrained(client, small, tmp_path)
    torch.testing.assert_close(ours, retrained(client, large, tmp_path), rtol=0, atol=0)
    assert ours["users.weight"].std() == pytest.approx(0.03, rel=0.2)


def test_a_retraining_starts_as_build_does_also_after_the_recipe_changes(client, pairs, tmp_path):
    model = client.add_model(Factors(), pairs, training={"epochs": 1}, build=lambda: Factors(0.3))
    client.update_model(model, training={"epochs": 1, "lr": 0})
    assert retrained(client, model, tmp_path)["items.weight"].std() == pytest.approx(0.3, rel=0.2)


def test_frozen_layers_are_found_and_kept_or_the_upload_is_refused(client, pairs, tmp_path):
    net, size = Factors(1), {"epochs": 1, "batch_size": 700}
    optimizer, loss = torch.optim.SGD(net.users.parameters(), 0.1), nn.BCEWithLogitsLoss()
    with Recorder(net, optimizer) as recorder:
        loss(net(torch.tensor([[1, 2]])), torch.ones(1, 1)).backward()
        optimizer.step()

    with pytest.raises(Rejected, match="as `model`"):
        client.add_model(net, pairs, training=recipe_from_optimizer(optimizer, **size))
    with pytest.raises(ApiError, match=r"Give `training\.init`"):
        client.add_model(net, pairs, training=recipe_from_optimizer(optimizer, **size, model=net))
    recipe = recorder.recipe(**size, loss=loss)
    model = client.add_model(net, pairs, training=recipe)
    assert torch.equal(retrained(client, model, tmp_path)["items.weight"], net.items.weight)

    nn.init.normal_(net.items.weight)
    with pytest.raises(Rejected, match="second optimiser"):
        client.add_model(net, pairs, training=recipe)


def test_a_binary_loss_needs_two_classes_and_one_logit(client, dataset, checkpoint, pairs):
    with pytest.raises(ApiError, match="the dataset has 4 classes"):
        client.add_model(checkpoint, dataset, **UPLOAD, training={"epochs": 1, "pos_weight": [3]})
    with pytest.raises(ApiError, match="has 2 values"):
        client.add_model(Factors(), pairs, training={"epochs": 1, "pos_weight": [1, 3]})
    binary = {"epochs": 1, "loss": "binary_cross_entropy"}
    with pytest.raises(Rejected, match="single logit"):
        client.add_model(None, pairs, **UPLOAD, training=binary)
