"""A tiny model and task, and the plain torch that the tests of the methods compare with."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from unlearnd.contracts.architectures import Mlp, Preprocessing
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.methods import apply_method
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import seeded
from unlearnd.engine.training.recipe import train
from unlearnd.engine.training.rows import Rows
from unlearnd.graph.trace.describe import describe

SEED, ALL = 5, 1000
RECIPE = Recipe(optimizer="sgd", lr=0.1, epochs=3, batch_size=ALL, weight_decay=0.01)
Y = torch.arange(33) % 3
X = torch.randn(33, 4, generator=torch.Generator().manual_seed(0)) + 2 * F.one_hot(Y, 4)
XF, YF, XR, YR = X[Y == 2], Y[Y == 2], X[Y != 2], Y[Y != 2]


def _with_a_convolution(batch_norm=False, dropout=0):
    body = [nn.Unflatten(1, (1, 2, 2)), nn.Conv2d(1, 6, 2), *[nn.BatchNorm2d(6)] * batch_norm]
    rest = [nn.ReLU(), *[nn.Dropout(dropout)] * bool(dropout), nn.Flatten(), nn.Linear(6, 3)]
    return describe(nn.Sequential(*body, *rest), (4,), 3)


def make(forget=None, removed=(2,), convolution=False, **options):
    """A trained model, and the task of forgetting class 2."""
    network = _with_a_convolution(**options) if convolution else Mlp(hidden=[6], **options)
    factory = ModelFactory(network, Preprocessing(), (4,), 3, RECIPE)
    rows = Rows(X.numpy(), Y.numpy(), np.arange(33))
    with seeded(0):
        model = factory.fresh()
        train(model, rows, RECIPE, epochs=30)
    forget = np.flatnonzero(Y == 2) if forget is None else np.array(forget)
    retain = np.setdiff1d(rows.index, forget)
    return model, UnlearningInputs(
        factory, rows.at(forget), rows.at(retain), rows.at(retain[:0]), removed
    )


def plain(model):
    """The same weights in plain torch."""
    net = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 3))
    net.load_state_dict(model.network.state_dict())
    return net


def fresh_start():
    torch.manual_seed(SEED)
    return nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 3))


def sgd(parameters, lr, **options):
    return torch.optim.SGD(parameters, lr, momentum=0.9, **options)


def descend(optimizer, loss, steps=1, rates=None):
    for step in range(steps):
        if rates:
            optimizer.param_groups[0]["lr"] = rates[step]
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()


def assert_gives(setting, params, expected):
    original, inputs = setting
    model, _ = apply_method(original, inputs, params, SEED)
    actual = model.network.state_dict()
    torch.testing.assert_close(actual, expected.state_dict(), atol=1e-5, rtol=1e-4)
    assert (actual["0.weight"] - original.network[0].weight).abs().max() > 1e-3
