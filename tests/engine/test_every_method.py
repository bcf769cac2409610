"""What all methods promise, whatever their formula and whatever the network."""

import copy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

from tests.support import own_models
from tests.support.plain_methods import (
    X,
    make,
)
from tests.support.prerequisites import OF_CLASSIFIERS, suited
from unlearnd.contracts import methods as m
from unlearnd.contracts.architectures import Preprocessing
from unlearnd.contracts.errors import Diverged, InvalidInput
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.methods import METHODS, apply_method
from unlearnd.engine.models.checkpoints.layout import CheckpointLayout
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import seeded
from unlearnd.engine.training.rows import Rows
from unlearnd.graph.trace.describe import describe


@pytest.fixture
def setting():
    return make()


EVERY_METHOD = pytest.mark.parametrize("name", OF_CLASSIFIERS)


def settings(name, **wanted):
    """Those of the wanted parameters that the method has."""
    kind, wanted = m.ALGORITHMS[name], {"threshold": 0, "dampening": 0.001} | wanted
    return kind(**{key: value for key, value in wanted.items() if key in kind.model_fields})


def made_for(name, folder, *rows, **options):
    """Like `make`, with what the method needs and without what it refuses."""
    needs = m.ALGORITHMS[name].needs
    options = {} if "plain_sgd" in needs else options
    return suited(name, *make(*rows, convolution="convolutions" in needs, **options), folder)


def test_every_listed_algorithm_has_a_method():
    assert {*METHODS, "auto"} == set(m.ALGORITHMS)


@EVERY_METHOD
def test_the_seed_fixes_the_bytes_and_every_parameter_is_resolved(name, tmp_path):
    original, inputs = made_for(name, tmp_path, batch_norm=True, dropout=0.2)
    params = settings(name, batch_size=4, epochs=2)

    def run(params, seed, folder):
        torch.rand(seed + 1)
        model, resolved = apply_method(original, inputs, params, seed)
        CheckpointLayout.of(model.network).save(model.network, tmp_path / folder)
        return [file.read_bytes() for file in sorted((tmp_path / folder).iterdir())], resolved

    first, resolved = run(params, 1, "a")
    assert None not in resolved.model_dump(exclude={"fraction"}).values()
    assert run(params, 1, "b")[0] == first
    assert run(resolved, 1, "c")[0] == first
    draws_nothing = name in ("amnesiac_subtract", "deltagrad", "ntk", "ssse")
    assert (run(params, 2, "d")[0] == first) == draws_nothing


@pytest.mark.slow
@EVERY_METHOD
@pytest.mark.parametrize(("forget", "batch_size"), [([2], 31), ([2, 5, 8], 2), ([2, 5], 1)])
def test_batches_of_one_row_work_with_batch_norm(name, forget, batch_size, tmp_path):
    original, inputs = made_for(name, tmp_path, forget, batch_norm=True)
    params = settings(name, batch_size=batch_size, epochs=1, lr=0.01, batch_norm="train")
    model, _ = apply_method(original, inputs, params)
    assert model(X).isfinite().all()
    assert not torch.equal(model(X), original(X))


@EVERY_METHOD
def test_a_method_reads_only_what_it_says_it_needs(name, tmp_path, monkeypatch):
    original, inputs = made_for(name, tmp_path)
    read, take = set(), Rows.take

    def spy(rows, positions):
        if rows.targets is inputs.retain.targets:  # not cached features, which have their own
            read.update(rows.index[positions.numpy()].tolist())
        return take(rows, positions)

    monkeypatch.setattr(Rows, "take", spy)
    kind = m.ALGORITHMS[name]
    apply_method(original, inputs, settings(name, epochs=1))
    sets = {"forget_rows": inputs.forget, "retain_rows": inputs.retain}
    needed = {row for need in kind.needs if need in sets for row in sets[need].index}
    assert read == (needed or {0, 31}), "two retained rows show any method the network's shape"


def test_retraining_owes_nothing_to_the_weights_or_buffers():
    original, inputs = make(batch_norm=True)
    other = copy.deepcopy(original)
    for tensor in other.network.state_dict().values():
        tensor += 3
    one, two = (apply_method(model, inputs, m.Retrain())[0] for model in (original, other))
    torch.testing.assert_close(one.state_dict(), two.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    "name",
    [
        "boundary_shrink",
        "boundary_expand",
        "distill",
        "negative_gradient",
        "random_labels",
        "neggrad_plus",
        "fisher",
        "ssd",
    ],
)
def test_by_default_no_statistics_are_gathered_from_the_forget_rows(name):
    original, inputs = make(batch_norm=True)
    model, _ = apply_method(original, inputs, settings(name))
    assert torch.equal(model.network[1].running_mean, original.network[1].running_mean)


def test_batch_norm_in_training_mode_moves_the_statistics_even_at_rate_zero():
    original, inputs = make(batch_norm=True)
    model, _ = apply_method(original, inputs, m.BoundaryShrink(lr=0, batch_norm="train"))
    assert not torch.equal(model.network[1].running_mean, original.network[1].running_mean)


def test_a_run_that_diverges_says_so(setting):
    with pytest.raises(Diverged, match="Lower `lr`"):
        apply_method(*setting, m.Finetune(lr=1e30, epochs=10))


def test_regret_names_the_layers_that_exist(setting):
    with pytest.raises(InvalidInput, match=r"'fc'.*'0', '2'"):
        apply_method(*setting, m.Regret(layers=["fc"]))


@EVERY_METHOD
def test_progress_only_rises_and_ends_at_one(name, tmp_path):
    setting, told = made_for(name, tmp_path), []
    apply_method(*setting, settings(name, epochs=3, batch_size=8), on_step=told.append)
    assert told == sorted(told)
    assert told[-1] == pytest.approx(1)


class OneLogit(nn.Module):
    def __init__(self):
        super().__init__()
        self.unused, self.head = nn.Conv1d(1, 1, 1), nn.Linear(8, 1, bias=False)
        self.frozen = nn.Linear(8, 8)

    def forward(self, x):
        with torch.no_grad():
            x = self.frozen(x).tanh()
        return self.head(x)


def all_convolutions():
    body = [nn.Conv2d(2, 4, 2, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 1)]
    return nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten())


NETWORKS = {
    OneLogit: ((8,), 2),
    all_convolutions: ((2, 3, 3), 4),
    own_models.Mlp: ((8,), 4),
    own_models.Tied: ((8,), 4),
    own_models.Aliasing: ((8,), 4),
    own_models.Tabular: ((4,), 4),
    own_models.Encoder: ((5,), 4),
    own_models.Recurrent: ((2, 3), 2),
    own_models.HandwrittenAttention: ((1, 8, 8), 4),
}

_FLAT = {"convolutions": "needs a convolution"}
_NO_INPUT_GRADIENTS = {"input_gradients": "to step along"}
_NOT_ROWWISE = {"plain_sgd": "BatchNorm or dropout"}
LACKING = {
    OneLogit: _FLAT | _NO_INPUT_GRADIENTS,
    all_convolutions: _NOT_ROWWISE,
    own_models.Mlp: _FLAT | _NOT_ROWWISE,
    own_models.Tied: _FLAT | _NOT_ROWWISE,
    own_models.Aliasing: _FLAT | _NOT_ROWWISE,
    own_models.Tabular: _FLAT,
    own_models.Encoder: _FLAT | _NOT_ROWWISE | _NO_INPUT_GRADIENTS,
    own_models.Recurrent: _FLAT | _NOT_ROWWISE,
    own_models.HandwrittenAttention: _NOT_ROWWISE,
}


@cache
def on_network(build):
    """An untrained network, and the task of forgetting class 1 and, where it can, one more row."""
    shape, classes = NETWORKS[build]
    with seeded(0):
        graph = describe(build(), shape, classes)
        factory = ModelFactory(graph, Preprocessing(), shape, classes, Recipe(epochs=2))
        x, y = 4 * torch.rand(12, *shape), torch.arange(12) % classes
        model = factory.fresh()
    rows, forget = Rows(x.numpy(), y.numpy(), np.arange(len(y))), (y == 1).numpy()
    forget[0] = classes > 2
    sets = (rows.at(rows.index[mask]) for mask in (forget, ~forget, forget & False))
    return model, UnlearningInputs(factory, *sets, (1,)), x


@pytest.mark.slow
@EVERY_METHOD
@pytest.mark.parametrize("build", NETWORKS)
def test_any_classifier(name, build, tmp_path):
    *setting, x = on_network(build)
    original, inputs = suited(name, *setting, tmp_path)
    params = settings(name, epochs=1, lr=0.01, batch_size=8)
    if refusals := [why for need, why in LACKING.get(build, {}).items() if need in params.needs]:
        with pytest.raises(InvalidInput, match=refusals[0]):
            apply_method(original, inputs, params)
        return
    model, _ = apply_method(original, inputs, params)
    assert model(x).isfinite().all()
    assert not torch.equal(model(x), original(x))
    assert model.state_dict().keys() == original.state_dict().keys()
    assert len([*model.parameters()]) == len([*original.parameters()]), "shared weights stay so"
    hooks = [[len(layer._forward_hooks) for layer in one.modules()] for one in (model, original)]
    assert hooks[0] == hooks[1]


def changed_by(params, build):
    original, inputs, _ = on_network(build)
    before = original.network.state_dict()
    after = apply_method(original, inputs, params)[0].network.state_dict()
    return {key: after[key] for key in before if not torch.equal(before[key], after[key])}


@pytest.mark.parametrize(
    ("build", "layer"),
    [
        (OneLogit, "head"),
        (all_convolutions, "0"),
        (own_models.Mlp, "body.0"),
        (own_models.Aliasing, "first"),
    ],
)
def test_seif_finds_the_first_layer_that_runs_and_can_learn(build, layer):
    assert changed_by(m.Seif(lr=0, batch_norm="frozen"), build).keys() == {f"{layer}.weight"}


@pytest.mark.parametrize(
    ("build", "keys", "row"),
    [
        (OneLogit, {"head.weight"}, 0),
        (own_models.Mlp, {"head.weight", "head.bias"}, 1),
        (own_models.Tied, {"prototypes"}, 1),
    ],
)
def test_fisher_finds_the_row_of_the_removed_class(build, keys, row):
    changed = changed_by(m.Fisher(alpha=0), build)
    assert changed.keys() == keys
    assert not any(tensor[row].any() for tensor in changed.values())


def test_fisher_leaves_the_padding_token_alone():
    before = on_network(own_models.Encoder)[0].network.embed.weight
    after = changed_by(m.Fisher(), own_models.Encoder)["embed.weight"]
    assert (after != before).any(1).tolist() == [False] + [True] * 19


@pytest.mark.parametrize("name", [n for n in METHODS if "other_class" in m.ALGORITHMS[n].needs])
def test_a_row_of_the_only_class_cannot_be_relabelled(name):
    original, inputs = make([0])
    with pytest.raises(InvalidInput, match="Only one class is left"):
        apply_method(original, replace(inputs, removed_classes=(1, 2)), settings(name))
