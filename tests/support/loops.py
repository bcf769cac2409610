"""Trains one small network in two ways: by a recipe, and by a plain PyTorch loop."""

from contextlib import contextmanager

import numpy as np
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from tests.support import samples
from unlearnd.contracts.architectures import Mlp, Preprocessing
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import seeded
from unlearnd.engine.training.recipe import train
from unlearnd.engine.training.rows import Rows

ARRAYS = samples.blobs(train=48, spread=3)
ROWS = Rows(ARRAYS["x_train"], ARRAYS["y_train"], np.arange(48))


def inputs_for(recipe):
    factory = ModelFactory(Mlp(hidden=[8]), Preprocessing(), (8,), 4, recipe)
    return UnlearningInputs(factory, ROWS.at(np.arange(2)), ROWS, ROWS.at(np.arange(0)))


def start(recipe):
    with seeded(0):
        return inputs_for(recipe).factory.fresh()


def by_the_service(recipe):
    model = start(recipe)
    with seeded(1):
        train(model, ROWS, recipe)
    return model.network


def by_hand(network, optimizer, loss=None, each_step=None, each_epoch=None, clip=None):
    x, y = (torch.from_numpy(ARRAYS[name]) for name in ("x_train", "y_train"))
    with seeded(1):
        for _ in range(3):
            for batch in torch.randperm(48).split(16):
                optimizer.zero_grad()
                (loss or nn.CrossEntropyLoss())(network(x[batch]), y[batch]).backward()
                if clip:
                    nn.utils.clip_grad_norm_(network.parameters(), clip)
                optimizer.step()
                if each_step:
                    each_step.step()
            if each_epoch:
                each_epoch.step()
    return network


def assert_same(ours, theirs):
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=2e-5, rtol=1e-4)


@contextmanager
def watching_rates():
    """Lists the rate of the first group at each step of any optimiser."""
    rates = []

    def note(optimizer, *_):
        rates.append(float(optimizer.param_groups[0]["lr"]))

    with register_optimizer_step_pre_hook(note):
        yield rates
