"""`restart_top` and short retraining, and the cuts that they rest on."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.support import own_models
from tests.support.plain_methods import make
from unlearnd.contracts.architectures import CifarResnet, Preprocessing
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.methods import RestartTop, Retrain
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.methods import apply_method, starts_from_scratch
from unlearnd.engine.models.dataflow import trace
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.training import top
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import seeded
from unlearnd.engine.training.rows import Rows
from unlearnd.engine.training.schedules import rate_factor
from unlearnd.graph.trace.describe import describe

SHAPE = (3, 8, 8)


class Residual(nn.Module):
    """No module's output is the whole of its stream, and its top asks for the batch's size."""

    def __init__(self, asks_early=False):
        super().__init__()
        self.asks_early = asks_early
        self.head = nn.Linear(4, 4)
        self.stem, self.norm = nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4)
        self.inner, self.outer = nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1)

    def forward(self, x):
        stream = F.relu(self.norm(self.stem(x)))
        stream = F.relu(stream + self.outer(F.relu(self.inner(stream))))
        rows = (x if self.asks_early else stream).size(0)
        return self.head(stream.mean((2, 3)).view(rows, -1))


def setting(architecture, x=None):
    x = np.random.default_rng(0).normal(size=(40, *SHAPE)).astype("f4") if x is None else x
    if isinstance(architecture, nn.Module):
        architecture = describe(architecture, x.shape[1:], 4)
    recipe = Recipe(optimizer="sgd", lr=0.05, epochs=10, batch_size=8)
    factory = ModelFactory(architecture, Preprocessing(), x.shape[1:], 4, recipe)
    rows = Rows(x, np.arange(40) % 4, np.arange(4, 40))
    with seeded(5):
        model = factory.fresh()
    return model, UnlearningInputs(factory, rows.at(np.arange(4)), rows, rows.at(np.arange(0)))


@pytest.mark.parametrize(
    ("architecture", "layers"),
    [
        (Residual(), ["stem", "inner", "head"]),
        (CifarResnet(depth=8), ["conv1", *(f"layer{n}.0.conv1" for n in (1, 2, 3)), "linear"]),
    ],
)
def test_a_network_is_cut_only_where_no_shortcut_passes(architecture, layers):
    model, inputs = setting(architecture)
    cuts = trace(model, inputs.retain.example()).cuts
    assert [cut.layer for cut in cuts] == layers
    assert [cut.share for cut in cuts] == sorted((cut.share for cut in cuts), reverse=True)
    with pytest.raises(InvalidInput, match=f"one of '{layers[0]}'"):
        apply_method(model, inputs, RestartTop(layer="outer"))


@pytest.mark.parametrize("storage", ["memory", "disk", "none"])
def test_the_top_is_trained_as_plain_torch_would_train_it(monkeypatch, storage):
    monkeypatch.setattr(top, "_MOST_BYTES_IN_MEMORY", 0 if storage == "disk" else 2**20)
    monkeypatch.setattr(top, "_fit_on_disk", lambda *_: storage != "none")
    cached, features = [], top._features
    monkeypatch.setattr(top, "_features", lambda *a: cached.append(1) or features(*a))
    original, inputs = setting(Residual(asks_early=True))
    model, _ = apply_method(original, inputs, RestartTop(layer="inner", epochs=3, batch_size=36))
    assert bool(cached) == (storage != "none")

    plain, (x, y, _) = Residual().eval(), next(inputs.retain.in_order(36))
    with seeded(0):
        fresh = inputs.factory.fresh().network.state_dict()
    lower = {k: v for k, v in original.network.state_dict().items() if k[:4] in ("stem", "norm")}
    plain.load_state_dict(fresh | lower)
    upper = [p for name, p in plain.named_parameters() if name not in lower]
    optimizer = torch.optim.SGD(upper, 0.1, momentum=0.9)
    for step in range(3):
        optimizer.param_groups[0]["lr"] = 0.1 * rate_factor("one_cycle", step, 3)
        optimizer.zero_grad()
        F.cross_entropy(plain(x), y).backward()
        optimizer.step()
    torch.testing.assert_close(dict(model.network.state_dict()), dict(plain.state_dict()))
    assert all(torch.equal(model.network.state_dict()[key], lower[key]) for key in lower)
    assert all(parameter.requires_grad for parameter in model.parameters())


@pytest.mark.parametrize(
    ("module", "x"),
    [
        (own_models.Encoder(), np.random.default_rng(0).integers(1, 20, (40, 6))),
        (own_models.Mlp(), np.random.default_rng(0).normal(size=(40, 8)).astype("f4")),
    ],
)
def test_every_cut_keeps_what_is_below_it_and_nothing_above(module, x):
    original, inputs = setting(module, x)
    before, cuts = original.network.state_dict(), trace(original, inputs.retain.example()).cuts
    assert len(cuts) > 1
    for cut in cuts:
        model, _ = apply_method(original, inputs, RestartTop(layer=cut.layer, epochs=1))
        after = model.network.state_dict()
        for key, _ in model.network.named_parameters():
            assert torch.equal(before[key], after[key]) == (key in cut.lower), (cut.layer, key)


@pytest.mark.parametrize("params", [RestartTop(layer="stem", epochs=2), Retrain(fraction=0.2)])
def test_from_the_first_layer_nothing_depends_on_the_model_or_the_forget_rows(params):
    original, inputs = setting(Residual())
    other = copy.deepcopy(original)
    for tensor in other.network.state_dict().values():
        tensor += 1
    elsewhere = replace(inputs, forget=inputs.forget.at(np.arange(2)))
    first, second = (
        apply_method(m, i, params)[0] for m, i in ((original, inputs), (other, elsewhere))
    )
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    assert starts_from_scratch(original, inputs, params)
    assert not starts_from_scratch(original, inputs, RestartTop(layer="inner"))


def test_a_fraction_takes_that_share_of_the_recipes_steps():
    original, inputs = make()
    steps = {}
    for fraction in (None, 0.5):
        done = []
        _, resolved = apply_method(
            original, inputs, Retrain(epochs=8, fraction=fraction), 0, done.append
        )
        steps[fraction] = len(done), resolved.lr
    assert steps[0.5] == (steps[None][0] / 2, steps[None][1] * 2)
