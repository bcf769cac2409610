"""A recipe that is read from a loop trains as that loop did, or the reading is refused."""

import copy
import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn, optim
from torch.optim import lr_scheduler as s
from torch.optim.swa_utils import SWALR

from tests.support.loops import (
    ROWS,
    assert_same,
    by_hand,
    by_the_service,
    inputs_for,
    start,
    watching_rates,
)
from unlearnd.client import Recorder, recipe_from_optimizer
from unlearnd.client.recipes.history import curve_of
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.methods import Retrain
from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.recipe_parts import Curve
from unlearnd.engine.experiment.stacked.methods import stack_key, train_stack_from_start
from unlearnd.engine.methods import apply_method
from unlearnd.engine.strategies.plain import train_from_start
from unlearnd.engine.tasks import task_named
from unlearnd.engine.training.recipe import train

SIZE = {"epochs": 3, "batch_size": 16}
EPOCHS, BATCHES = 12, 3
WEIGHTS = torch.tensor([1.0, 9.0, 0.5, 2.0])


def network():
    return start(Recipe(epochs=1)).network


def as_sent(read):
    return Recipe.model_validate_json(json.dumps(read | {"init": "default"}))


def warmed(o, n):
    return s.SequentialLR(o, [s.LinearLR(o, 0.1, 1, 3), s.CosineAnnealingLR(o, n - 3, 1e-3)], [3])


class Inverse(s.LRScheduler):
    def get_lr(self):
        return [rate / (1 + self.last_epoch) for rate in self.base_lrs]


SCHEDULERS = {  # each for `n` steps of its own
    "LambdaLR": lambda o, n: s.LambdaLR(o, lambda t: 1 / math.sqrt(1 + t)),
    "MultiplicativeLR": lambda o, n: s.MultiplicativeLR(o, lambda t: 0.9),
    "StepLR": lambda o, n: s.StepLR(o, n // 4, 0.5),
    "MultiStepLR": lambda o, n: s.MultiStepLR(o, [n // 2, n // 2, n - 2]),
    "ConstantLR": lambda o, n: s.ConstantLR(o, 0.2, n // 3),
    "LinearLR": lambda o, n: s.LinearLR(o, 0.3, 0.9, n // 2),
    "ExponentialLR": lambda o, n: s.ExponentialLR(o, 0.9),
    "PolynomialLR": lambda o, n: s.PolynomialLR(o, n - 2, 2),
    "CosineAnnealingLR": lambda o, n: s.CosineAnnealingLR(o, 5, eta_min=0.02),
    "CosineAnnealingLR, cut short": lambda o, n: s.CosineAnnealingLR(o, 10 * n),
    "CosineAnnealingWarmRestarts": lambda o, n: s.CosineAnnealingWarmRestarts(o, 2, 2, 1e-3),
    "CyclicLR": lambda o, n: s.CyclicLR(o, 0.01, 0.1, 2, 3, "triangular2"),
    "OneCycleLR": lambda o, n: s.OneCycleLR(o, 0.1, n),
    "OneCycleLR, three phases": lambda o, n: s.OneCycleLR(o, 0.1, n, three_phase=True),
    "SequentialLR": warmed,
    "SequentialLR, nested": lambda o, n: s.SequentialLR(
        o, [s.ConstantLR(o, 0.5, 2), s.StepLR(o, 2, 0.7), s.ExponentialLR(o, 0.8)], [2, 7]
    ),
    "ChainedScheduler": lambda o, n: s.ChainedScheduler(
        [s.ConstantLR(o, 0.1, 2), s.LinearLR(o, 0.5, 1, 4), s.ExponentialLR(o, 0.9)]
    ),
    "ReduceLROnPlateau": lambda o, n: s.ReduceLROnPlateau(o, factor=0.5, patience=2),
    "SWALR": lambda o, n: SWALR(o, 0.01, 5),
    "a subclass": lambda o, n: Inverse(o),
}


def run(optimizer, net, after_batch=lambda *_: None, after_epoch=lambda: None):
    x, y, _ = ROWS.whole()
    with torch.random.fork_rng(), watching_rates() as rates:
        torch.manual_seed(1)
        for epoch in range(EPOCHS):
            for number, batch in enumerate(torch.randperm(48).split(16)):
                optimizer.zero_grad()
                nn.functional.cross_entropy(net(x[batch]), y[batch]).backward()
                optimizer.step()
                after_batch(epoch, number)
            after_epoch()
    return rates


def assert_retrains_alike(read, net, rates):
    with watching_rates() as ours:
        retrained = by_the_service(as_sent(read))
    assert ours == pytest.approx(rates, rel=1e-8, abs=1e-14)
    assert_same(retrained, net)


def test_the_cases_cover_every_scheduler_of_torch():
    assert set(s.__all__) - {"LRScheduler"} <= SCHEDULERS.keys()


@pytest.mark.parametrize("each_batch", [False, True])
@pytest.mark.parametrize("name", SCHEDULERS)
def test_the_retrainings_rates_equal_the_users(name, each_batch):
    net, is_plateau = network(), name == "ReduceLROnPlateau"
    optimizer = optim.SGD(net.parameters(), 0.05, 0.8)
    scheduler = SCHEDULERS[name](optimizer, EPOCHS * BATCHES if each_batch else EPOCHS)

    def step(*_):
        scheduler.step(*[1.0] * is_plateau)

    with Recorder(net, optimizer) as recorder:
        rates = run(optimizer, net, **{"after_batch" if each_batch else "after_epoch": step})
    size = {"epochs": EPOCHS, "batch_size": 16}
    assert len(set(rates)) > 1
    assert_retrains_alike(recorder.recipe(**size), net, rates)

    before = copy.deepcopy(optimizer.state_dict()["param_groups"]), scheduler.get_last_lr()
    if is_plateau:
        for given in (scheduler, None):
            with pytest.raises(InvalidInput, match="Recorder"):
                recipe_from_optimizer(optimizer, **size, scheduler=given)
    else:
        read = recipe_from_optimizer(optimizer, **size, scheduler=scheduler)
        assert_retrains_alike(read, net, rates)
    assert (optimizer.state_dict()["param_groups"], scheduler.get_last_lr()) == before


def test_warm_restarts_that_are_stepped_to_fractions_of_epochs():
    optimizer = optim.Adam((net := network()).parameters(), 0.05)
    scheduler = s.CosineAnnealingWarmRestarts(optimizer, 5)
    rates = run(optimizer, net, lambda epoch, batch: scheduler.step(epoch + batch / BATCHES))
    read = recipe_from_optimizer(optimizer, epochs=EPOCHS, batch_size=16, scheduler=scheduler)
    assert_retrains_alike(read, net, rates)


def in_groups(net):
    head, body = net[2].parameters(), net[0]
    return [
        {"params": [body.weight]},
        {"params": [body.bias], "weight_decay": 0.0},
        {"params": head, "lr": 0.01, "weight_decay": 0.3},
    ]


OPTIMIZERS = {
    "sgd": lambda n: optim.SGD(n.parameters(), 0.05, 0.8, dampening=0.3, weight_decay=0.01),
    "nesterov": lambda n: optim.SGD(n.parameters(), 0.05, 0.8, nesterov=True),
    "adam": lambda n: optim.Adam(n.parameters(), 0.05, (0.5, 0.6), 1e-2, 0.1, amsgrad=True),
    "decoupled": lambda n: optim.Adam(n.parameters(), weight_decay=2, decoupled_weight_decay=True),
    "adamw": lambda n: optim.AdamW(n.parameters(), torch.tensor(0.05), eps=1e-3),
    "adamax": lambda n: optim.Adamax(n.parameters(), 0.05, (0.7, 0.9), 1e-3),
    "nadam": lambda n: optim.NAdam(n.parameters(), 0.05, momentum_decay=0.1),
    "radam": lambda n: optim.RAdam(n.parameters(), weight_decay=2, decoupled_weight_decay=True),
    "adagrad": lambda n: optim.Adagrad(n.parameters(), 0.05, 0.1, 0.01, 0.2),
    "rmsprop": lambda n: optim.RMSprop(n.parameters(), 0.01, 0.9, 1e-3, 0.1, 0.5, centered=True),
    "adadelta": lambda n: optim.Adadelta(n.parameters(), 1.0, 0.5, 1e-3),
    "groups": lambda n: optim.AdamW(in_groups(n), 0.05, weight_decay=0.1),
    "only the head": lambda n: optim.Adam(n[2].parameters(), 0.05),
    "requires_grad": lambda n: optim.Adam([n[0].weight.requires_grad_(False), n[2].bias], 0.05),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_setting_of_an_optimiser_is_carried(name):
    optimizer = OPTIMIZERS[name](net := network())
    scheduler = s.StepLR(optimizer, 1, 0.5)
    loss = nn.CrossEntropyLoss(WEIGHTS, label_smoothing=0.1)
    by_hand(net, optimizer, loss, each_epoch=scheduler)
    wrapped = nn.DataParallel(net)
    read = recipe_from_optimizer(optimizer, **SIZE, scheduler=scheduler, loss=loss, model=wrapped)
    assert_same(by_the_service(as_sent(read)), net)


def test_each_group_follows_its_own_curve_and_clipping_is_noticed():
    optimizer = optim.AdamW(in_groups(net := network()), 0.05, weight_decay=0.1)
    scheduler = s.LambdaLR(optimizer, [lambda t: 0.8**t, lambda t: 1, lambda t: t / 9])
    with Recorder(net, optimizer) as recorder:
        by_hand(net, optimizer, each_step=scheduler, clip=0.5)
    read = recorder.recipe(**SIZE)
    assert [group["parameters"] for group in read["groups"]] == [["0.bias"], ["2"]]
    assert read["clip_grad_norm"] == 0.5
    assert_same(by_the_service(as_sent(read)), net)


def test_the_recorder_keeps_the_start_and_may_end_at_the_best_epoch(tmp_path):
    optimizer = optim.SGD((net := network()).parameters(), 0.05)
    states = []

    def by_the_loop():
        states.append(copy.deepcopy(net))
        optimizer.param_groups[0]["lr"] *= 0.7

    with Recorder(net, optimizer, keep_in=tmp_path) as recorder:
        rates = run(optimizer, net, after_epoch=by_the_loop)
    read = recorder.recipe(epochs=EPOCHS, batch_size=16, best_epoch=5)
    torch.testing.assert_close(torch.load(read["init"]), network().state_dict())
    assert_retrains_alike(read, states[4], rates[: 5 * BATCHES])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda o, n: n[0].weight.requires_grad_(False), "frozen layers"),
        (lambda o, n: o.param_groups[0].update(weight_decay=0.1), "weight_decay"),
        (lambda o, n: o.add_param_group({"params": [nn.Parameter(torch.ones(1))]}), "groups"),
    ],
)
def test_the_recorder_refuses_other_changes_but_lets_the_training_end(change, message):
    optimizer = optim.Adam((net := network()).parameters())
    with Recorder(net, optimizer) as recorder:
        assert len(run(optimizer, net, after_epoch=lambda: change(optimizer, net))) == 36
    with pytest.raises(InvalidInput, match=message):
        recorder.recipe(**SIZE)
    with pytest.raises(InvalidInput, match="trained already"), Recorder(net, optimizer):
        pass


class Counting(s.LRScheduler):
    def get_lr(self):
        self.is_warm = self.last_epoch > 3 or getattr(self, "is_warm", False)
        return [rate * (1 if self.is_warm else 0.1) for rate in self.base_lrs]


class Adam(optim.Adam):
    pass


class Focal(nn.CrossEntropyLoss):
    pass


def stepped(optimizer, *schedulers, times=3):
    for _ in range(times):
        optimizer.step()
        for scheduler in schedulers:
            scheduler.step()
    return {"optimizer": optimizer, "scheduler": schedulers[0]}


def unfrozen_later(net):
    net[0].requires_grad_(False)
    by_hand(net, optimizer := optim.Adam(net.parameters()))
    by_hand(net.requires_grad_(), optimizer)
    return {"optimizer": optimizer}


def stepped_only_at_first(optimizer, net):
    given = stepped(optimizer, s.LinearLR(optimizer), times=6)
    by_hand(net, optimizer)
    return given


REFUSED = {
    "has taken 6 steps": stepped_only_at_first,
    "LBFGS": lambda o, n: {"optimizer": optim.LBFGS(n.parameters())},
    "test_recipes_of_loops.Adam": lambda o, n: {"optimizer": Adam(n.parameters())},
    "maximize": lambda o, n: {"optimizer": optim.Adam(n.parameters(), maximize=True)},
    "as `model`": lambda o, n: {"optimizer": optim.AdamW(in_groups(n))},
    "differ in eps": lambda o, n: {
        "optimizer": optim.Adam([{"params": n[0].parameters(), "eps": 1}, {"params": n[2].bias}])
    },
    'scheduler="constant"': lambda o, n: {
        "optimizer": optim.Adam([{"params": n[2].bias, "lr": 1}])
    },
    "outside `model`": lambda o, n: {"model": n[0]},
    "frozen for a part": lambda o, n: unfrozen_later(n),
    "not passed as `scheduler`": lambda o, n: stepped(o, s.StepLR(o, 1)) | {"scheduler": None},
    "second scheduler": lambda o, n: stepped(o, s.StepLR(o, 2), s.ExponentialLR(o, 0.9)),
    "has taken 7 steps": lambda o, n: stepped(o, s.StepLR(o, 2), times=7),
    "has taken 0 steps": lambda o, n: {"scheduler": s.ExponentialLR(o, 0.9)},
    "cannot be rewound": lambda o, n: stepped(o, Counting(o), times=6),
    "another optimiser": lambda o, n: {"scheduler": s.StepLR(optim.SGD(n.parameters()), 2)},
    "Focal": lambda o, n: {"loss": Focal()},
    "reduction 'sum'": lambda o, n: {"loss": nn.MSELoss(reduction="sum")},
    "ignore_index": lambda o, n: {"loss": nn.CrossEntropyLoss(ignore_index=0)},
    "`weight` of BCE": lambda o, n: {"loss": nn.BCEWithLogitsLoss(WEIGHTS)},
    "KLDivLoss": lambda o, n: {"loss": nn.KLDivLoss()},
    "class_weights": lambda o, n: {"loss": nn.CrossEntropyLoss(torch.tensor([0.0, 1.0]))},
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_stated_or_known_is_refused(message):
    optimizer = optim.Adam((net := network()).parameters())
    with pytest.raises(InvalidInput, match=message):
        recipe_from_optimizer(**{"optimizer": optimizer} | REFUSED[message](optimizer, net), **SIZE)


def test_frozen_layers_that_the_client_could_not_see_are_refused_with_the_network():
    recipe = as_sent(recipe_from_optimizer(optim.Adam(network()[2].parameters()), **SIZE))
    with pytest.raises(InvalidInput, match="trained 36 weights, and this recipe would train 108"):
        inputs_for(recipe).factory.check(ROWS.example())


@pytest.mark.parametrize(
    ("task", "outputs", "loss"),
    [
        ("classification", 1, nn.BCEWithLogitsLoss(pos_weight=torch.tensor(19.0))),
        ("classification", 1, nn.BCEWithLogitsLoss()),
        ("multilabel", 4, nn.BCEWithLogitsLoss(pos_weight=WEIGHTS)),
        ("multilabel", 2, nn.BCEWithLogitsLoss(pos_weight=torch.tensor([3.0]))),
        ("regression", 2, nn.HuberLoss(delta=0.3)),
        ("regression", 2, nn.SmoothL1Loss(beta=0.3)),
        ("regression", 2, nn.SmoothL1Loss(beta=0)),
        ("regression", 2, nn.MSELoss()),
    ],
)
def test_a_loss_has_the_value_of_torchs(task, outputs, loss):
    read = recipe_from_optimizer(optim.Adam(network().parameters()), **SIZE, loss=loss)
    ours = task_named(task).with_loss_of(as_sent(read))
    logits = torch.linspace(-2, 3, 12 * outputs).view(12, outputs)
    targets = (torch.arange(12 * outputs) % 5 == 0).float().view(12, outputs)
    labels = targets[:, 0].long() if task == "classification" else targets
    torch.testing.assert_close(ours.loss(ours.shaped(logits), labels), loss(logits, targets))


def test_a_long_curve_is_small_and_near():
    values = [min(n / 5000, (1 + math.cos(math.pi * n / 60_000)) / 2) for n in range(60_000)]
    curve = Curve(**curve_of(values))
    assert len(curve.points) <= 1000
    ours = [curve.at(n, len(values)) for n in range(0, len(values), 7)]
    assert ours == pytest.approx(values[::7], rel=1e-3, abs=1e-9)


FALLING = {"intervals": 3, "points": [[0, 1], [2, 0.2]]}
GROUPS = [{"parameters": ["2"], "lr_factor": 0.1, "curve": {"intervals": 1, "points": [[0, 1]]}}]


def test_a_curve_keeps_its_epochs_on_fewer_rows_and_over_the_stages_of_a_strategy():
    recipe = Recipe(**SIZE, lr=1, optimizer="adadelta", curve=FALLING, groups=GROUPS)
    with watching_rates() as rates:
        train(start(recipe), ROWS.at(np.arange(30)), recipe)
    assert rates == pytest.approx([1, 1, 0.6, 0.6, 0.2, 0.2])

    staged = start(recipe)
    with watching_rates() as rates, torch.random.fork_rng():
        torch.manual_seed(1)
        state = train(staged, ROWS, recipe, epochs=1, part=(0, 1 / 3)).state()
        train(staged, ROWS, recipe, epochs=2, part=(1 / 3, 1), resumed=state)
    assert rates == pytest.approx([1] * 3 + [0.6] * 3 + [0.2] * 3)
    assert_same(staged.network, by_the_service(recipe))


def test_a_short_retraining_replaces_the_curves_by_one_cycle_and_keeps_the_groups():
    recipe = Recipe(epochs=20, batch_size=16, curve=FALLING, groups=GROUPS)
    plain = Recipe(epochs=20, batch_size=16, groups=[GROUPS[0] | {"curve": None}])
    ours, same, without = (
        apply_method(start(r), inputs_for(r), Retrain(fraction=0.25, lr=0.05), seed=1)[0].network
        for r in (recipe, plain, plain.model_copy(update={"groups": []}))
    )
    assert_same(ours, same)
    assert (ours[2].weight - without[2].weight).abs().max() > 0.01


def test_a_stack_follows_curves_and_options_and_leaves_groups_to_single_runs():
    momenta = {"intervals": 2, "points": [[0, 0.5], [1, 0.9]]}
    recipe = Recipe(**SIZE, lr=0.05, curve=FALLING, momentum_curve=momenta, options={"eps": 0.01})
    inputs = inputs_for(recipe)
    stack = train_stack_from_start(inputs, [3, 4])
    assert_same(stack.member(1).network, train_from_start(inputs, 4).network)
    for field in ({"groups": GROUPS}, {"decay_biases_and_norms": False}, {"drop_last": True}):
        factory = replace(inputs.factory, recipe=Recipe(**SIZE, **field))
        assert stack_key(Retrain(), replace(inputs, factory=factory)) is None
