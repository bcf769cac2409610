"""Each method against a plain statement of its formula.

Batches hold all rows, so their order does not matter, and the plain side is a few lines of torch.
"""

import copy
import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from unlearnd.contracts import methods as m
from unlearnd.contracts.architectures import Mlp, Preprocessing
from unlearnd.contracts.errors import Diverged, InvalidInput
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.blueprint import Blueprint
from unlearnd.engine.checkpoints import Layout
from unlearnd.engine.loop import seeded
from unlearnd.engine.methods import METHODS, apply_method
from unlearnd.engine.rows import Rows
from unlearnd.engine.task import Task
from unlearnd.engine.training import train

SEED, ALL = 5, 1000
RECIPE = Recipe(optimizer="sgd", lr=0.1, epochs=3, batch_size=ALL, weight_decay=0.01)
Y = torch.arange(33) % 3
X = torch.randn(33, 4, generator=torch.Generator().manual_seed(0)) + 2 * F.one_hot(Y, 4)
XF, YF, XR, YR = X[Y == 2], Y[Y == 2], X[Y != 2], Y[Y != 2]


def make(forget=None, removed=(2,), **architecture):
    """A trained model, and the task of forgetting class 2."""
    blueprint = Blueprint(Mlp(hidden=[6], **architecture), Preprocessing(), (4,), 3, RECIPE)
    rows = Rows(X.numpy(), Y.numpy(), np.arange(33))
    with seeded(0):
        model = blueprint.fresh()
        train(model, rows, RECIPE, epochs=30)
    forget = np.flatnonzero(Y == 2) if forget is None else np.array(forget)
    retain = np.setdiff1d(rows.index, forget)
    return model, Task(blueprint, rows.at(forget), rows.at(retain), rows.at(retain[:0]), removed)


@pytest.fixture
def setting():
    return make()


@pytest.fixture
def net(setting):
    """The same weights in plain torch."""
    plain = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 3))
    plain.load_state_dict(setting[0].network.state_dict())
    return plain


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
    original, task = setting
    model, _ = apply_method(original, task, params, SEED)
    actual = model.network.state_dict()
    torch.testing.assert_close(actual, expected.state_dict(), atol=1e-5, rtol=1e-4)
    assert (actual["0.weight"] - original.network[0].weight).abs().max() > 1e-3


def test_retrain(setting):
    net = fresh_start()
    descend(sgd(net.parameters(), 0.1, weight_decay=0.01), lambda: F.cross_entropy(net(XR), YR), 3)
    assert_gives(setting, m.Retrain(), net)


def test_finetune(setting, net):
    descend(sgd(net.parameters(), 0.3), lambda: F.cross_entropy(net(XR), YR), 4)
    assert_gives(setting, m.Finetune(lr=0.3, epochs=4, batch_size=ALL), net)


@pytest.mark.parametrize("squared", [True, False])
@pytest.mark.parametrize("layers", [None, ["2"]])
def test_regret(setting, net, squared, layers):
    covered = list((net[2] if layers else net).parameters())
    w0 = copy.deepcopy(covered)

    def loss():
        distance = sum(((w - start) ** 2).sum() for w, start in zip(covered, w0, strict=True))
        if not squared:
            distance = distance.sqrt() if distance > 0 else distance
        return F.cross_entropy(net(XR), YR) + 2 * torch.exp(-distance)

    descend(sgd(net.parameters(), 0.3), loss, 4)
    params = m.Regret(lr=0.3, epochs=4, batch_size=ALL, c=2, squared=squared, layers=layers)
    assert_gives(setting, params, net)


@pytest.mark.parametrize("thesis", [False, True], ids=["competition", "thesis"])
def test_fanchuan(setting, net, thesis):
    alpha, uniform = 0.1, torch.full((3,), 1 / 3)

    def divergence():
        p = net(XF).softmax(1)
        first, second = (p, uniform) if thesis else (uniform, p)
        return (first * (first / second).log()).sum(1).mean()

    def contrast():
        s_f, s_r = (
            (net(XF).softmax(1), net(XR).softmax(1)) if thesis else (net(XF), net(XR).detach())
        )
        return -F.log_softmax(s_f @ s_r.T / 1.15, dim=1).mean()

    descend(sgd(net.parameters(), 1.25 * alpha), divergence)
    second, third = sgd(net.parameters(), 0), sgd(net.parameters(), alpha, weight_decay=0.01)
    for cosine in (1, 0.5):
        descend(second, contrast, rates=[0.075 * 1.25 * alpha * cosine])
        descend(third, lambda: F.cross_entropy(net(XR), YR))

    form = {"contrast": "probabilities", "divergence": "model_to_uniform", "detach_retain": False}
    params = m.Fanchuan(lr=alpha, epochs=2, batch_size=ALL, **(form if thesis else {}))
    assert_gives(setting, params, net)


def neighbours(net, epsilon, runner_up=True):
    x = XF.clone().requires_grad_()
    F.cross_entropy(net(x), YF).backward()
    best, second = net(XF + epsilon * x.grad.sign()).topk(2).indices.T
    assert 0 < (best == YF).sum() < len(YF), "some rows must flip and some not"
    return torch.where(best == YF, second, best) if runner_up else best


def shrink(net, labels):
    descend(sgd(net.parameters(), 0.05), lambda: F.cross_entropy(net(XF), labels), 3)


def expand(net):
    extra = torch.randn(6) * math.sqrt(2 / (6 + 4))  # Xavier-normal, for 6 inputs and 4 outputs
    head = nn.Linear(6, 4)
    head.weight.data = torch.cat([net[2].weight.data, extra[None]])
    head.bias.data = torch.cat([net[2].bias.data, torch.zeros(1)])
    wide = nn.Sequential(net[0], net[1], head)
    descend(sgd(wide.parameters(), 0.05), lambda: F.cross_entropy(wide(XF), YF * 0 + 3), 3)
    net[2].weight.data, net[2].bias.data = head.weight.data[:3], head.bias.data[:3]


BOUNDARY = {"lr": 0.05, "epochs": 3, "batch_size": ALL}


@pytest.mark.parametrize("unflipped", ["runner_up", "keep"])
def test_boundary_shrink(setting, net, unflipped):
    shrink(net, neighbours(net, 0.6, unflipped == "runner_up"))
    assert_gives(setting, m.BoundaryShrink(epsilon=0.6, unflipped=unflipped, **BOUNDARY), net)


def test_boundary_expand(setting, net):
    torch.manual_seed(SEED)
    expand(net)
    assert_gives(setting, m.BoundaryExpand(**BOUNDARY), net)


@pytest.mark.parametrize("order", ["expand_first", "shrink_first"])
def test_boundary_expand_shrink(setting, net, order):
    labels = neighbours(net, 0.6)
    torch.manual_seed(SEED)
    if order == "shrink_first":
        shrink(net, labels)
        for _ in range(3):  # the method draws an order for each epoch before the extra output
            torch.randperm(len(XF))
    expand(net)
    if order == "expand_first":
        shrink(net, labels)
    assert_gives(setting, m.BoundaryExpandShrink(epsilon=0.6, order=order, **BOUNDARY), net)


def test_distill(setting, net):
    teacher = (net(X).detach()[:, :2] / 2).softmax(1)

    def loss():
        return 4 * F.kl_div((net(X) / 2).log_softmax(1)[:, :2], teacher, reduction="batchmean")

    one_cycle = [0.01 * factor for factor in (0.5, 1, 1, 0.75, 0.25)]
    descend(torch.optim.Adam(net.parameters()), loss, 5, one_cycle)
    assert_gives(setting, m.Distill(lr=0.01, epochs=5, batch_size=ALL), net)


def test_distill_with_sharpness_and_the_feature_term(setting, net):
    hidden, forgotten = net[:2](X).detach(), (Y == 2)[:, None]
    teacher = (net(X).detach()[:, :2] * torch.where(forgotten, 3, 1) / 2).softmax(1)
    means = torch.stack([hidden[label == Y].mean(0) for label in (0, 1)])

    def loss():
        outputs = F.kl_div((net(X) / 2).log_softmax(1)[:, :2], teacher, reduction="batchmean")
        to_nearest = (net[:2](XF)[:, None] - means).square().sum(2).amin(1).sum()
        to_own = (net[:2](XR) - hidden[Y != 2]).square().sum()
        return 4 * outputs + 5 * (to_nearest + to_own) / len(X) / hidden.var(0).sum()

    descend(sgd(net.parameters(), 0), loss, 3, [0.05, 0.05, 0.025])
    additions = {"sharpness": 3, "feature_weight": 5}
    params = m.Distill(optimizer="sgd", lr=0.05, epochs=3, batch_size=ALL, **additions)
    assert_gives(setting, params, net)


def test_distill_repeats_a_small_class(setting, net):
    x = torch.cat([XF, XF, XR])
    teacher = (net(x).detach()[:, :2] / 2).softmax(1)

    def loss():
        return 4 * F.kl_div((net(x) / 2).log_softmax(1)[:, :2], teacher, reduction="batchmean")

    descend(sgd(net.parameters(), 0.05), loss)
    params = m.Distill(optimizer="sgd", lr=0.05, epochs=1, batch_size=ALL, min_forget_share=0.5)
    assert_gives(setting, params, net)


def test_shrink_perturb(setting, net):
    for weight, start in zip(net.parameters(), fresh_start().parameters(), strict=True):
        weight.data = 0.2 * weight.data + 0.8 * start.data
    optimizer = sgd(net.parameters(), 0, weight_decay=0.01)
    descend(optimizer, lambda: F.cross_entropy(net(XR), YR), 3, [0.1, 0.075, 0.025])
    assert_gives(setting, m.ShrinkPerturb(epochs=3), net)


EVERY_METHOD = pytest.mark.parametrize("name", METHODS)


def test_every_listed_algorithm_has_a_method():
    assert {*METHODS, "auto"} == set(m.ALGORITHMS)


@EVERY_METHOD
def test_the_seed_fixes_the_bytes_and_every_parameter_is_resolved(name, tmp_path):
    original, task = make(batch_norm=True, dropout=0.2)
    params = m.ALGORITHMS[name](batch_size=4, epochs=2)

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
    kind = m.ALGORITHMS[name]
    mode = {"batch_norm": "train"} if "batch_norm" in kind.model_fields else {}
    model, _ = apply_method(original, task, kind(batch_size=batch_size, epochs=1, lr=0.01, **mode))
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
    apply_method(original, task, kind(epochs=1))
    sets = {"forget_rows": task.forget, "retain_rows": task.retain}
    assert read == {row for need in kind.needs if need in sets for row in sets[need].index}


def test_retraining_owes_nothing_to_the_weights_or_buffers():
    original, task = make(batch_norm=True)
    other = copy.deepcopy(original)
    for tensor in other.network.state_dict().values():
        tensor += 3
    one, two = (apply_method(model, task, m.Retrain())[0] for model in (original, other))
    torch.testing.assert_close(one.state_dict(), two.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("params", [m.BoundaryShrink(), m.BoundaryExpand(), m.Distill()], ids=str)
def test_by_default_no_statistics_are_gathered_from_the_forget_rows(params):
    original, task = make(batch_norm=True)
    model, _ = apply_method(original, task, params)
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
