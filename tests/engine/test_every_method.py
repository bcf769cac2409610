"""What all methods promise, whatever their formula and whatever the network."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from tests.support.plain_methods import (
    X,
    Y,
    make,
)
from unlearnd.contracts import methods as m
from unlearnd.contracts.architectures import Mlp, Preprocessing
from unlearnd.contracts.errors import Diverged, InvalidInput
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.blueprint import Blueprint
from unlearnd.engine.checkpoints import Layout
from unlearnd.engine.classifier import Classifier
from unlearnd.engine.loop import seeded
from unlearnd.engine.methods import METHODS, apply_method
from unlearnd.engine.rows import Rows
from unlearnd.engine.task import Task


@pytest.fixture
def setting():
    return make()


EVERY_METHOD = pytest.mark.parametrize("name", METHODS)


def settings(name, **wanted):
    """Those of the wanted parameters that the method has."""
    kind, wanted = m.ALGORITHMS[name], {"threshold": 0, "dampening": 0.001} | wanted
    return kind(**{key: value for key, value in wanted.items() if key in kind.model_fields})


def test_every_listed_algorithm_has_a_method():
    assert {*METHODS, "auto"} == set(m.ALGORITHMS)


@EVERY_METHOD
def test_the_seed_fixes_the_bytes_and_every_parameter_is_resolved(name, tmp_path):
    original, task = make(batch_norm=True, dropout=0.2)
    params = settings(name, batch_size=4, epochs=2)

    def run(params, seed, folder):
        torch.rand(seed + 1)
        model, resolved = apply_method(original, task, params, seed)
        Layout.of(model.network).save(model.network, tmp_path / folder)
        return [file.read_bytes() for file in sorted((tmp_path / folder).iterdir())], resolved

    first, resolved = run(params, 1, "a")
    assert None not in resolved.model_dump().values()
    assert run(params, 1, "b")[0] == first
    assert run(resolved, 1, "c")[0] == first
    assert run(params, 2, "d")[0] != first


@EVERY_METHOD
@pytest.mark.parametrize(("forget", "batch_size"), [([2], 31), ([2, 5, 8], 2), ([2, 5], 1)])
def test_batches_of_one_row_work_with_batch_norm(name, forget, batch_size):
    original, task = make(forget, batch_norm=True)
    params = settings(name, batch_size=batch_size, epochs=1, lr=0.01, batch_norm="train")
    model, _ = apply_method(original, task, params)
    assert model(X).isfinite().all()
    assert not torch.equal(model(X), original(X))


@EVERY_METHOD
def test_a_method_reads_only_what_it_says_it_needs(name, setting, monkeypatch):
    original, task = setting
    read, take = set(), Rows.take

    def spy(rows, positions):
        read.update(rows.index[positions.numpy()].tolist())
        return take(rows, positions)

    monkeypatch.setattr(Rows, "take", spy)
    kind = m.ALGORITHMS[name]
    apply_method(original, task, settings(name, epochs=1))
    sets = {"forget_rows": task.forget, "retain_rows": task.retain}
    assert read == {row for need in kind.needs if need in sets for row in sets[need].index}


def test_retraining_owes_nothing_to_the_weights_or_buffers():
    original, task = make(batch_norm=True)
    other = copy.deepcopy(original)
    for tensor in other.network.state_dict().values():
        tensor += 3
    one, two = (apply_method(model, task, m.Retrain())[0] for model in (original, other))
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
    original, task = make(batch_norm=True)
    model, _ = apply_method(original, task, settings(name))
    assert torch.equal(model.network[1].running_mean, original.network[1].running_mean)


def test_batch_norm_in_training_mode_moves_the_statistics_even_at_rate_zero():
    original, task = make(batch_norm=True)
    model, _ = apply_method(original, task, m.BoundaryShrink(lr=0, batch_norm="train"))
    assert not torch.equal(model.network[1].running_mean, original.network[1].running_mean)


def test_a_run_that_diverges_says_so(setting):
    with pytest.raises(Diverged, match="Lower `lr`"):
        apply_method(*setting, m.Finetune(lr=1e30, epochs=10))


def test_regret_names_the_layers_that_exist(setting):
    with pytest.raises(InvalidInput, match=r"'fc'.*'0', '2'"):
        apply_method(*setting, m.Regret(layers=["fc"]))


@EVERY_METHOD
def test_progress_only_rises_and_ends_at_one(name, setting):
    told = []
    apply_method(*setting, settings(name, epochs=3, batch_size=8), on_step=told.append)
    assert told == sorted(told)
    assert told[-1] == pytest.approx(1)


class Awkward(nn.Module):
    """Two layers share a weight, one never runs, one is frozen, and there is a single logit."""

    def __init__(self):
        super().__init__()
        self.unused = nn.Conv1d(1, 1, 1)
        self.second, self.third, self.first = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4)
        self.third.weight = self.second.weight
        self.frozen = nn.Linear(4, 4).requires_grad_(False)
        self.head = nn.Linear(4, 1, bias=False)

    def forward(self, x):
        return self.head(self.third(self.second(self.first(self.frozen(x)).tanh()).tanh()))


def reader():
    embedding = nn.Embedding(9, 3, padding_idx=0)
    return nn.Sequential(embedding, nn.LayerNorm(3), nn.Flatten(), nn.Linear(12, 3))


def all_convolutions():
    body = [nn.Conv2d(2, 4, 2, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 3, 1)]
    network = nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return network.to(memory_format=torch.channels_last)


NETWORKS = {
    "awkward": (Awkward, X, Y % 2),
    "tokens": (reader, (X + 2).clamp(0, 8).long(), Y),
    "all convolutions": (all_convolutions, X.view(-1, 2, 2, 1), Y),
}


def on_network(kind, monkeypatch):
    """An untrained network, and the task of forgetting class 1 and one more row."""
    build, x, y = NETWORKS[kind]
    monkeypatch.setattr(Blueprint, "fresh", lambda _: Classifier(build(), Preprocessing()).eval())
    blueprint = Blueprint(Mlp(), Preprocessing(), x.shape[1:], int(y.max()) + 1, Recipe(epochs=2))
    rows, forget = Rows(x.numpy(), y.numpy(), np.arange(len(y))), (y == 1).numpy()
    forget[0] = blueprint.classes > 2
    sets = (rows.at(rows.index[mask]) for mask in (forget, ~forget, forget & False))
    with seeded(0):
        return blueprint.fresh(), Task(blueprint, *sets, (1,)), x


@EVERY_METHOD
@pytest.mark.parametrize("kind", NETWORKS)
def test_any_classifier(name, kind, monkeypatch):
    original, task, x = on_network(kind, monkeypatch)
    params = settings(name, epochs=2, lr=0.01, batch_size=8)
    if kind == "tokens" and "input_gradients" in params.needs:
        with pytest.raises(InvalidInput, match="Tokens have no gradient"):
            apply_method(original, task, params)
        return
    model, _ = apply_method(original, task, params)
    assert model(x).isfinite().all()
    assert not torch.equal(model(x), original(x))
    assert model.state_dict().keys() == original.state_dict().keys()
    assert not any(layer._forward_pre_hooks for layer in model.modules())
    if kind == "awkward":
        assert model.network.third.weight is model.network.second.weight


@pytest.mark.parametrize(
    ("kind", "changed"),
    [("awkward", "first.weight"), ("tokens", "3.weight"), ("all convolutions", "0.weight")],
)
def test_seif_finds_the_first_layer_that_runs(kind, changed, monkeypatch):
    original, task, _ = on_network(kind, monkeypatch)
    model, _ = apply_method(original, task, m.Seif(lr=0, batch_norm="frozen"))
    before, after = original.network.state_dict(), model.network.state_dict()
    assert [key for key in before if not torch.equal(before[key], after[key])] == [changed]


def test_fisher_leaves_the_padding_token_alone(monkeypatch):
    original, task, _ = on_network("tokens", monkeypatch)
    model, _ = apply_method(original, task, m.Fisher())
    moved = (model.network[0].weight != original.network[0].weight).any(1)
    assert moved.tolist() == [False] + [True] * 8


@pytest.mark.parametrize("name", [n for n in METHODS if "other_class" in m.ALGORITHMS[n].needs])
def test_a_row_of_the_only_class_cannot_be_relabelled(name):
    original, task = make([0])
    with pytest.raises(InvalidInput, match="Only one class is left"):
        apply_method(original, replace(task, removed_classes=(1, 2)), settings(name))
