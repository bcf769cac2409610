"""A stacked run is the run that its seed gives alone, through the ordinary functions."""

import numpy as np
import pytest
import torch
from torch import nn

from tests.support import own_models, samples
from unlearnd.contracts.architectures import Layer, Mlp, Preprocessing, Sequential
from unlearnd.contracts.errors import Diverged
from unlearnd.contracts.methods import (
    BoundaryShrink,
    Fanchuan,
    Finetune,
    Regret,
    Retrain,
    ShrinkPerturb,
)
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.experiment.stacked.methods import (
    apply_stacked,
    stack_key,
    train_stack_from_start,
)
from unlearnd.engine.experiment.stacked.sizing import most_runs
from unlearnd.engine.experiment.stacked.stack import Stack
from unlearnd.engine.methods import apply_method
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.strategies.plain import train_from_start
from unlearnd.engine.training.inference import predict
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.rows import Rows
from unlearnd.graph.trace.describe import describe

RECIPE = Recipe(lr=0.01, epochs=3, batch_size=32, schedule="cosine", weight_decay=0.01)
PLAIN = Mlp(hidden=[5, 10])


def layers(*listed):
    return Sequential(layers=[Layer(type=kind, **arguments) for kind, arguments in listed])


def task_for(architecture=PLAIN, recipe=RECIPE, classes=4):
    """97 retained rows: the last batch of 32 takes one row more."""
    arrays = samples.blobs(200, 0, classes=classes, spread=3)
    rows = Rows(arrays["x_train"], arrays["y_train"], np.arange(97))
    factory = ModelFactory(architecture, Preprocessing(mean=[1], std=[2]), (8,), classes, recipe)
    return UnlearningInputs(
        factory, rows.at(np.arange(97, 140)), rows, rows.at(np.arange(140, 200))
    )


def assert_same(ours, theirs):
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-4, atol=2e-5)


def assert_each_equals_its_run_alone(inputs, settings):
    original = train_from_start(inputs, 99)
    runs = [(setting, seed) for setting in settings for seed in (0, 7)]
    stack = Stack(original, [seed for _, seed in runs])
    resolved = apply_stacked(stack, inputs, [setting for setting, _ in runs])
    for run, (setting, seed) in enumerate(runs):
        alone, resolved_alone = apply_method(original, inputs, setting, seed)
        assert_same(stack.member(run), alone)
        assert resolved[run] == resolved_alone
        torch.testing.assert_close(
            stack.predict(inputs.forget)[run], predict(alone, inputs.forget), rtol=1e-3, atol=1e-3
        )
    assert (stack.weights[0] - stack.weights[1]).abs().max() > 4e-4, "the seeds made no difference"


SHORT = {"epochs": 3, "batch_size": 32}
THESIS = {"contrast": "probabilities", "divergence": "model_to_uniform", "detach_retain": False}
SETTINGS = {
    "finetune": [
        Finetune(optimizer=optimizer, lr=lr, **SHORT)
        for optimizer, lr in (
            ("sgd", 0.1),
            ("sgd", 0.01),
            ("adam", 0.01),
            ("adamw", 0.01),
            ("rmsprop", 0.003),
            ("adadelta", 1),
        )
    ],
    "regret": [Regret(lr=lr, c=c, **SHORT) for lr in (0.03, 0.01) for c in (0, 5)],
    "regret, unsquared, on one layer": [Regret(squared=False, layers=["2"], **SHORT)],
    "fanchuan": [Fanchuan(lr=lr, retain_batch_size=40, **SHORT) for lr in (0.01, 0.05)],
    "fanchuan, as in the thesis, on some rows": [
        Fanchuan(lr=0.05, contrastive_lr=0.2, forget_fraction=0.8, **THESIS, **SHORT)
    ],
    "retrain": [Retrain(), Retrain(lr=0.003)],
    "shrink_perturb": [ShrinkPerturb(keep=keep, epochs=2.5) for keep in (0.2, 0.7)],
}


@pytest.mark.parametrize("name", SETTINGS)
def test_a_stacked_run_equals_the_same_run_alone(name):
    assert_each_equals_its_run_alone(task_for(), SETTINGS[name])


@pytest.mark.parametrize("mode", ["train", "frozen"])
def test_so_it_does_with_batch_norm(mode):
    inputs = task_for(
        Mlp(hidden=[6], batch_norm=True), RECIPE.model_copy(update={"optimizer": "sgd"})
    )
    assert_each_equals_its_run_alone(inputs, [Fanchuan(lr=0.05, batch_norm=mode, **SHORT)])
    assert_each_equals_its_run_alone(inputs, [ShrinkPerturb(epochs=2)])


def test_so_it_does_with_other_layers_and_one_logit():
    network = layers(
        ("Linear", {"in_features": 8, "out_features": 6, "bias": False}),
        ("LayerNorm", {"normalized_shape": 6}),
        ("PReLU", {}),
        ("Linear", {"in_features": 6, "out_features": 1}),
    )
    assert_each_equals_its_run_alone(task_for(network, classes=2), SETTINGS["regret"])


class Sharing(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.first, self.tied = nn.Linear(8, 4), nn.Linear(8, 8), nn.Linear(8, 8)
        self.tied.weight = self.first.weight

    def forward(self, x):
        return self.head(x + self.tied(self.first(self.first(x).tanh()).relu()))


def test_so_it_does_with_a_users_own_network():
    inputs = task_for(describe(Sharing(), (8,), 4))
    assert most_runs(inputs.factory.fresh(), inputs.retain, 32) > 1
    assert_each_equals_its_run_alone(inputs, SETTINGS["regret"])


def test_stacked_trainings_stop_early_each_at_its_own_epoch():
    recipe = Recipe(lr=0.05, epochs=60, batch_size=32, patience=3, init="orthogonal")
    inputs, seeds, stopped_at = task_for(recipe=recipe), [2**31 + n for n in range(5)], []
    stack = train_stack_from_start(inputs, seeds)
    for run, seed in enumerate(seeds):
        progress = []
        assert_same(stack.member(run), train_from_start(inputs, seed, progress.append))
        stopped_at.append(progress[-1])
    assert len(set(stopped_at)) > 1
    assert max(stopped_at) < 1


def test_a_run_that_diverges_harms_no_other():
    inputs = task_for()
    original, settings = (
        train_from_start(inputs, 99),
        [Finetune(lr=lr) for lr in (0.01, 1e30, 0.01)],
    )
    stack = Stack(original, [0, 0, 1])
    apply_stacked(stack, inputs, settings)
    assert stack.diverged.tolist() == [False, True, False]
    assert_same(stack.member(2), apply_method(original, inputs, settings[2], 1)[0])
    with pytest.raises(Diverged):
        apply_method(original, inputs, settings[1], 0)


def test_what_cannot_be_stacked_or_would_not_gain_is_not():
    def most(architecture):
        inputs = task_for(architecture)
        return most_runs(inputs.factory.fresh(), inputs.retain, 32)

    convolution = layers(
        ("Unflatten", {"dim": 1, "unflattened_size": [1, 8]}),
        ("Conv1d", {"in_channels": 1, "out_channels": 4, "kernel_size": 8}),
        ("Flatten", {}),
    )
    assert most(PLAIN) == most(Mlp(hidden=[5], batch_norm=True)) == 1000
    assert most(describe(own_models.Mlp(), (8,), 4)) == 1, "it has weights that it never uses"
    assert 3 < most(Mlp(hidden=[200, 200])) < 1000
    assert most(Mlp(dropout=0.1)) == most(Mlp(hidden=[300, 300])) == most(convolution) == 1

    inputs = task_for()
    assert stack_key(Regret(lr=1, c=2), inputs) == stack_key(Regret(), inputs) is not None
    assert stack_key(Regret(epochs=2), inputs) != stack_key(Regret(), inputs)
    assert stack_key(BoundaryShrink(), inputs) is None
    for recipe in (Recipe(epochs=1, augment=["flip"]), Recipe(epochs=1, frozen=["0"])):
        assert stack_key(Retrain(), task_for(recipe=recipe)) is None
    with pytest.raises(ValueError, match="stack_key"):
        apply_stacked(Stack(inputs.factory.fresh(), [0, 1]), inputs, [Regret(), Finetune()])
