"""`transpose` and the four earlier systems, each against its formula in plain torch."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector

from benchmarks.systems.common import recorded_by, without
from benchmarks.verdicts.cases import Setup
from tests.support import samples
from tests.support.plain_methods import SEED, XR, YR, X, Y, descend, make, plain, sgd
from tests.support.prerequisites import PLAIN_SGD, fine_tuned, recorded
from unlearnd.contracts import methods as m
from unlearnd.contracts.architectures import Mlp, Preprocessing
from unlearnd.contracts.errors import Diverged, InvalidInput
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.methods import apply_method
from unlearnd.engine.strategies.assignment import Assignment
from unlearnd.engine.training.splitter import Splitter

FORGET, KEPT = [2, 7], [row for row in range(33) if row not in (2, 7)]
STEPS = PLAIN_SGD | {"lr": 0.1, "batch_size": 9, "epochs": 6, "milestones": [3], "gamma": 0.5}
RATES, DECAY = [0.1] * 12 + [0.05] * 12, 0.01


def weights(model):
    return parameters_to_vector(model.parameters()).detach().double()


def after(setting, params):
    return weights(apply_method(*setting, params, SEED)[0])


def logits(w, x):
    first, its_bias, second, bias = w.split([24, 6, 18, 3])
    return F.linear(
        F.linear(x.double(), first.view(6, 4), its_bias).relu(), second.view(3, 6), bias
    )


def gradient(w, rows, decay=0.0):
    """Of the rows' mean loss."""
    rows = list(rows)
    return torch.func.grad(lambda w: F.cross_entropy(logits(w, X[rows]), Y[rows]))(w) + decay * w


def assert_near(ours, expected, start):
    """To a thousandth of the way that the method has to go."""
    assert (ours - expected).norm() < 1e-3 * (expected - start).norm()


def test_transpose():
    original, inputs = make(convolution=True)
    state = original.network.state_dict()
    net = nn.Sequential(
        nn.Unflatten(1, (1, 2, 2)), nn.Conv2d(1, 6, 2), nn.ReLU(), nn.Flatten(), nn.Linear(6, 3)
    )
    net.load_state_dict(state | {"1.weight": state["1.weight"].transpose(2, 3)})
    rates = [0.1, 0.075, 0.025]  # a cosine over three steps
    descend(sgd(net.parameters(), 0.1), lambda: F.cross_entropy(net(XR), YR), 3, rates)
    ours = after((original, inputs), m.Transpose(lr=0.1))
    assert_near(ours, weights(net), weights(original))


@pytest.fixture(scope="module")
def with_record(tmp_path_factory):
    return recorded(make(FORGET, ())[1], tmp_path_factory.mktemp("record"), **STEPS)


def plain_training(record, removed=()):
    """The weights before each step of plain SGD on the record's batches, and after the last."""
    path = [torch.tensor(record.weights[0]).double()]
    for batch, rate in zip(record.batches(), RATES, strict=True):
        path.append(path[-1] - rate * gradient(path[-1], np.setdiff1d(batch, removed), DECAY))
    return path


def test_the_record_holds_each_step_of_plain_sgd(with_record):
    model, record = with_record[0], with_record[1].record
    path, batches = plain_training(record), list(record.batches())
    gradients = [gradient(w, batch, DECAY) for w, batch in zip(path, batches, strict=False)]
    assert np.allclose(record.weights, torch.stack(path), atol=1e-5)
    assert np.allclose(record.gradients, torch.stack(gradients), atol=1e-5)
    assert np.array_equal(record.weights[-1], weights(model))
    epochs = [np.concatenate(batches[n : n + 4]).tolist() for n in range(0, 24, 4)]
    assert all(sorted(rows) == list(range(33)) for rows in epochs)
    assert len(set(map(tuple, epochs))) == 6


def test_amnesiac_subtract(with_record):
    record = with_record[1].record
    path = plain_training(record)
    held = [step for step, batch in enumerate(record.batches()) if set(batch) & set(FORGET)]
    assert 6 <= len(held) <= 12
    expected = path[-1] - sum(path[step + 1] - path[step] for step in held)
    assert_near(after(with_record, m.AmnesiacSubtract()), expected, path[-1])


@pytest.mark.parametrize("params", [m.AmnesiacSubtract(), m.DeltaGrad(burn_in=4)], ids=str)
def test_two_requests_in_turn_give_what_one_for_both_does(with_record, params):
    original, both = with_record
    rows = both.retain
    first = replace(both, forget=rows.at(np.array([2])), retain=rows.at(np.array([7, *KEPT])))
    second = replace(both, forget=rows.at(np.array([7])))
    in_turn = after((apply_method(original, first, params)[0], second), params)
    assert torch.equal(in_turn, after(with_record, params))


def bfgs(pairs):
    """The Hessian's estimate as a matrix, by one textbook update for each pair."""
    s, y = pairs[-1]
    hessian = torch.eye(len(s), dtype=s.dtype) * (s @ y) / (s @ s)
    for s, y in pairs:
        along = hessian @ s
        hessian = hessian - along.outer(along) / (s @ along) + y.outer(y) / (y @ s)
    return hessian


def test_deltagrad(with_record):
    record, pairs, estimated = with_record[1].record, [], 0
    path = plain_training(record)
    w, is_accurate = path[0], True
    for step, (batch, rate) in enumerate(zip(record.batches(), RATES, strict=True)):
        removed, moved = np.intersect1d(batch, FORGET), w - path[step]
        recorded_gradient = gradient(path[step], batch, DECAY)
        estimate = bfgs(pairs) @ moved if pairs else None
        may_estimate = step >= 6 and (step - 6) % 3 and pairs and is_accurate
        if may_estimate and rate * estimate.norm() <= 0.25 * moved.norm():
            whole, estimated = recorded_gradient + estimate, estimated + 1
        else:
            whole = gradient(w, batch, DECAY)
            change = whole - recorded_gradient
            if pairs:
                is_accurate = rate * (estimate - change).norm() < 0.1 * moved.norm()
            pairs = [*pairs, (moved, change)][-2:] if moved @ change > 0 else []
        of_removed = sum(gradient(w, [row], DECAY) for row in removed)
        w = w - rate * (len(batch) * whole - of_removed) / (len(batch) - len(removed))
    assert estimated == 12
    assert_near(after(with_record, m.DeltaGrad(burn_in=6, period=3)), w, path[-1])

    exact = plain_training(record, FORGET)[-1]
    assert_near(after(with_record, m.DeltaGrad(period=1)), exact, path[-1])
    assert 1e-3 < (w - exact).norm() / (path[-1] - exact).norm() < 0.5


def replays(folder, hidden, orders):
    """Yields a model that is recorded in each order of batches, and its inputs without a person."""
    recipe = Recipe(optimizer="sgd", momentum=0, lr=0.1, epochs=6, batch_size=32, schedule="cosine")
    setup = Setup(folder, samples.blobs, Mlp(hidden=hidden), Preprocessing(), recipe)
    for order in range(orders):
        assignment = Assignment.of(setup.dataset, bytes([order]))
        model, record = recorded_by(assignment, without(setup), folder / str(order))
        yield model, replace(without(setup, range(4, 8)), record=record)


@pytest.mark.parametrize(
    ("hidden", "orders", "most_left", "most_exact"),
    [pytest.param([32, 16], 60, 0.5, 0.65, marks=pytest.mark.slow), ([], 3, 0.15, 32 / 78)],
    ids=["relu", "convex"],
)
def test_deltagrad_nears_the_exact_replay_in_every_order_of_batches(
    tmp_path, monkeypatch, hidden, orders, most_left, most_exact
):
    """On the convex loss, only the 32 of 78 steps that `burn_in` and `period` name are exact."""
    sizes, backward = [], Splitter.backward

    def counted(splitter, batch, *arguments):
        sizes.append(len(batch.x))
        return backward(splitter, batch, *arguments)

    monkeypatch.setattr(Splitter, "backward", counted)
    left, exact_steps = [], 0
    for setting in replays(tmp_path, hidden, orders):
        exact = after(setting, m.DeltaGrad(period=1))
        sizes.clear()
        estimated = after(setting, m.DeltaGrad())
        exact_steps += sum(size > 4 for size in sizes)  # the person has four rows
        left.append((estimated - exact).norm() / (weights(setting[0]) - exact).norm())
    assert max(left) < most_left
    assert exact_steps / (78 * orders) <= most_exact


def test_a_replay_that_diverges_fails_with_its_cause(tmp_path):
    [(model, inputs)] = replays(tmp_path, [32, 16], 1)
    recipe = inputs.factory.recipe.model_copy(update={"lr": 1e30})
    inputs = replace(inputs, factory=replace(inputs.factory, recipe=recipe))
    with pytest.raises(Diverged, match="not convex and smooth enough"):
        apply_method(model, inputs, m.DeltaGrad())


@pytest.mark.parametrize("rescale", [True, False])
def test_ntk(tmp_path, rescale):
    start, inputs = make(FORGET, ())
    setting = fine_tuned(start, inputs, tmp_path, decay=0.1, epochs=20)
    w = weights(setting[0])

    def trained_on(rows):
        g = torch.func.jacrev(lambda w: logits(w, X[rows]).flatten())(w).T
        errors = (logits(w, X[rows]).softmax(1) - F.one_hot(Y[rows], 3)).flatten()
        return -g @ torch.linalg.inv(g.T @ g + len(rows) * 0.1 * torch.eye(len(errors))) @ errors

    delta = trained_on(KEPT) - trained_on(KEPT + FORGET)
    e = w - weights(start) - trained_on(KEPT)
    length = delta.norm() + rescale * 2 * e.norm() * F.cosine_similarity(delta, e, 0).abs()
    assert_near(after(setting, m.Ntk(rescale=rescale)), w + length * delta / delta.norm(), w)


@pytest.mark.parametrize("block_size", [None, 20])
def test_ssse(block_size):
    setting = make(FORGET, ())
    w = weights(setting[0])
    each = torch.stack([gradient(w, [row]) for row in range(33)])

    def sherman_morrison(gradients):
        inverse = torch.eye(gradients.shape[1], dtype=w.dtype) / 0.05
        for g in gradients:
            inverse -= (inverse @ g).outer(inverse @ g) / (33 + g @ inverse @ g)
        return inverse

    inverse = torch.block_diag(*map(sherman_morrison, each.split(block_size or 51, dim=1)))
    expected = w + 2 / (33 - 2) * inverse @ each[FORGET].sum(0)
    params = m.Ssse(epsilon=2, damping=0.05, block_size=block_size)
    assert_near(after(setting, params), expected, w)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_decay_to_init_is_a_penalty_on_the_distance_from_the_start(tmp_path, optimizer):
    start, inputs = make(FORGET, ())
    recipe = {"optimizer": optimizer, "lr": 0.05, "epochs": 9, "weight_decay": 0.0}
    ours, free = (fine_tuned(start, inputs, tmp_path, decay, **recipe)[0] for decay in (2.0, 0.0))
    net, anchor = plain(start), weights(start).float()

    def loss():
        moved = parameters_to_vector(net.parameters()) - anchor
        return F.cross_entropy(net(X), Y) + 2.0 / 2 * moved.square().sum()

    descend({"sgd": sgd, "adam": torch.optim.Adam}[optimizer](net.parameters(), 0.05), loss, 9)
    assert_near(weights(ours), weights(net), weights(free))


def test_the_memory_that_a_method_would_take_is_stated(tmp_path):
    setting = fine_tuned(*make(FORGET, ()), tmp_path)
    jacobian, kernels, fisher = 4 * 51 * 99, 2 * 8 * 99**2, 2 * 8 * 51**2
    for kind, size in ((m.Ntk, jacobian + kernels), (m.Ssse, fisher)):
        with pytest.raises(InvalidInput, match=rf"would take .*\({size:,} bytes\)"):
            apply_method(*setting, kind(max_bytes=size - 1))
        apply_method(*setting, kind(max_bytes=size))
        apply_method(*setting, kind(max_bytes=size - 1, layers=["head"]))


@pytest.mark.parametrize(
    ("params", "said"),
    [
        (m.Transpose(), "needs a convolution"),
        (m.Ntk(), "`training.decay_to_init`"),
        (m.AmnesiacSubtract(), "the strategy `recorded`"),
        (m.DeltaGrad(), "departs from that in 'momentum'"),
    ],
    ids=str,
)
def test_what_a_model_lacks_is_named(params, said):
    with pytest.raises(InvalidInput, match=said):
        apply_method(*make(), params)


@pytest.mark.parametrize("layer", [{"batch_norm": True}, {"dropout": 0.5}], ids=str)
def test_deltagrad_needs_each_row_to_have_a_gradient_of_its_own(tmp_path, layer):
    setting = recorded(make(**layer)[1], tmp_path, **PLAIN_SGD)
    assert setting[1].record.gradients is None
    with pytest.raises(InvalidInput, match="BatchNorm or dropout"):
        apply_method(*setting, m.DeltaGrad())
