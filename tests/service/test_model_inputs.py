"""Modules with several inputs, and checkpoints with several sets or parts of weights, over HTTP."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import OrdinalEncoder, StandardScaler
from torch import nn
from torch.nn.utils import prune

from tests.support import samples
from unlearnd.client import ApiError, UnlearndError

RANDOM = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {"town": RANDOM.choice(["Oslo", "Lima", "Pune"], 200), "age": RANDOM.integers(20, 80, 200)}
)
ILL = torch.tensor(((PEOPLE.age > 50) ^ (PEOPLE.town == "Lima")).to_numpy()).long()


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.towns = nn.Embedding(3, 4)
        self.top = nn.Sequential(nn.Linear(5, 16), nn.Tanh(), nn.Linear(16, 2))

    def forward(self, x_cat, x_cont, scale=1.0):
        return self.top(torch.cat([self.towns(x_cat[:, 0]), scale * x_cont], 1))


class OneDict(TwoInputs):
    def forward(self, batch):
        return super().forward(batch["codes"], batch["numbers"])


class OneTuple(TwoInputs):
    def forward(self, batch):
        codes, numbers = batch
        return super().forward(codes, numbers)


@pytest.fixture(scope="module")
def trained():
    """A network, its fitted preprocessor, and its two inputs."""
    steps = [("numbers", StandardScaler(), ["age"]), ("codes", OrdinalEncoder(), ["town"])]
    rows = torch.tensor((preprocessor := ColumnTransformer(steps)).fit_transform(PEOPLE))
    inputs = rows[:, 1:].long(), rows[:, :1].float()
    torch.manual_seed(0)
    optimizer = torch.optim.Adam((net := TwoInputs()).parameters(), 0.03)
    for _ in range(80):
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(*inputs), ILL).backward()
        optimizer.step()
    assert accuracy(net, inputs) > 0.9
    return net, preprocessor, inputs


def accuracy(net, inputs, rows=slice(None)):
    return (net(*inputs).argmax(1) == ILL)[rows].double().mean().item()


@pytest.fixture(scope="module")
def table(shared_project, tmp_path_factory):
    path = tmp_path_factory.mktemp("people") / "people.csv"
    PEOPLE.assign(ill=ILL.numpy()).to_csv(path, index=False)
    return shared_project.client.add_dataset(path, label="ill")


def test_named_columns_feed_two_inputs_through_a_fitted_preprocessor(
    client, table, trained, tmp_path
):
    net, preprocessor, inputs = trained
    columns = {"x_cat": ["town"], "x_cont": ["age"]}
    recipe = {"epochs": 20, "lr": 0.03}
    model = client.add_model(net, table, input=preprocessor, inputs=columns, training=recipe)
    assert model.accuracy.train == pytest.approx(accuracy(net, inputs))

    job = client.wait(client.unlearn(model, {"ids": [0]}, algorithm="retrain", promote=False))
    result = TwoInputs()
    weights = torch.load(client.download(job, tmp_path / "after.pt", force=True))
    result.load_state_dict(weights, strict=True)
    retained = client.report(job).accuracy.unlearned.retain
    assert retained == pytest.approx(accuracy(result, inputs, slice(1, None)))
    assert retained > 0.9


@pytest.mark.parametrize(
    ("kind", "pairs"),
    [
        (TwoInputs, None),
        (OneDict, {"numbers": "x_cont", "codes": "x_cat"}),
        (OneTuple, {"first": "x_cat", "second": "x_cont"}),
    ],
)
def test_arrays_feed_the_inputs_of_their_names_or_those_that_are_given(
    client, trained, tmp_path, kind, pairs
):
    net, _, inputs = trained
    arrays = {"x_cont_train": inputs[1], "x_cat_train": inputs[0], "y_train": ILL}
    dataset = client.add_dataset(samples.save(tmp_path, arrays))
    (module := kind()).load_state_dict(net.state_dict())
    model = client.add_model(module, dataset, inputs=pairs)
    assert model.accuracy.train == pytest.approx(accuracy(net, inputs))


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        (None, "needs 'x_cat', 'x_cont'. Say in `inputs`"),
        ({"x_cat": ["town"]}, "also needs 'x_cont'"),
        ({"x_cat": ["town"], "cont": ["age"]}, "names 'cont', but `forward` takes"),
        ({"x_cat": ["town"], "x_cont": ["height"]}, "gives x_cont 'height', but `input.columns`"),
        ({"x_cat": ["town"], "x_cont": ["age", "town"]}, r"x_cont \(2,\).*Check `inputs`"),
    ],
)
def test_inputs_that_do_not_fit_are_refused_by_name(client, table, trained, inputs, cause):
    with pytest.raises(UnlearndError, match=cause):
        client.add_model(trained[0], table, input=trained[1], inputs=inputs)


def test_the_chosen_weights_are_taken_and_their_masks_come_back(client, dataset, tmp_path):
    raw = nn.Sequential(nn.Linear(8, 6), nn.ReLU(), nn.Linear(6, 4))
    ema, x = copy.deepcopy(raw), torch.randn(5, 8)
    prune.l1_unstructured(ema[0], "weight", 0.5)
    torch.save({"raw": raw.state_dict(), "ema": ema.state_dict()}, tmp_path / "run.pt")
    options = {"architecture": {"name": "mlp", "hidden": [6]}, "weights_key": "ema"}

    model, expected = client.add_model(tmp_path / "run.pt", dataset, **options), ema(x)
    assert "under pruning" in model.warnings[0]
    ema.load_state_dict(torch.load(client.download(model, tmp_path / "head.pt")), strict=True)
    torch.testing.assert_close(ema(x), expected)
    job = client.wait(client.unlearn(model, {"ids": [0]}, algorithm=samples.QUICK, promote=False))
    weights = torch.load(client.download(job, tmp_path / "after.pt", force=True))
    ema.load_state_dict(weights, strict=True)
    with pytest.raises(ApiError, match="give a checkpoint"):
        client.add_model(None, dataset, training=samples.RECIPE, **options)
