"""Each method against a plain statement of its formula.

Batches hold all rows, so their order does not matter, and the plain side is a few lines of torch.
"""

import copy
import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.support.plain_methods import (
    ALL,
    SEED,
    XF,
    XR,
    YF,
    YR,
    X,
    Y,
    assert_gives,
    descend,
    fresh_start,
    make,
    plain,
    sgd,
)
from unlearnd.contracts import methods as m


@pytest.fixture
def setting():
    return make()


@pytest.fixture
def net(setting):
    return plain(setting[0])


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
    means = torch.stack([hidden[label == Y].mean(0) for label in (0, 1, 2)])
    moved = hidden[Y == 2] - means[2] + teacher[Y == 2] @ means[:2]

    def loss():
        outputs = F.kl_div((net(X) / 2).log_softmax(1)[:, :2], teacher, reduction="batchmean")
        drawn = (net[:2](XF) - moved).square().sum()
        held = (net[:2](XR) - hidden[Y != 2]).square().sum()
        return 4 * outputs + 5 * (drawn + 2 * held) / len(X) / hidden.var(0).sum()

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


def test_distill_starts_a_removed_class_from_the_mean_of_the_other_outputs(setting, net):
    teacher, head = (net(X).detach()[:, :2] / 2).softmax(1), net[2]
    head.weight.data[2], head.bias.data[2] = head.weight[:2].mean(0), head.bias[:2].mean()

    def loss():
        return 4 * F.kl_div((net(X) / 2).log_softmax(1)[:, :2], teacher, reduction="batchmean")

    descend(sgd(net.parameters(), 0.05), loss)
    params = m.Distill(optimizer="sgd", lr=0.05, epochs=1, batch_size=ALL, reset_outputs=True)
    assert_gives(setting, params, net)


def test_shrink_perturb(setting, net):
    for weight, start in zip(net.parameters(), fresh_start().parameters(), strict=True):
        weight.data = 0.2 * weight.data + 0.8 * start.data
    optimizer = sgd(net.parameters(), 0, weight_decay=0.01)
    descend(optimizer, lambda: F.cross_entropy(net(XR), YR), 3, [0.1, 0.075, 0.025])
    assert_gives(setting, m.ShrinkPerturb(epochs=3), net)
