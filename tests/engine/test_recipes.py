"""Each field of a recipe does what it does in plain PyTorch."""

import copy

import pytest
import torch
import transformers
from pydantic import ValidationError
from torch import nn, optim
from torch.optim import lr_scheduler

from tests.support.loops import ROWS, assert_same, by_hand, by_the_service, inputs_for, start
from unlearnd.contracts.methods import Finetune, Retrain
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.experiment.stacked.methods import stack_key
from unlearnd.engine.methods import apply_method

WEIGHTS = [1.0, 9.0, 0.5, 2.0]
THREE_EPOCHS = {"epochs": 3, "batch_size": 16, "lr": 0.05}  # nine steps
FALLING = {"intervals": 3, "points": [[0, 1], [2, 0.2]]}


def adam(weights):
    return optim.Adam(weights, 0.05)


FIELDS = {
    "class_weights": (
        {"class_weights": WEIGHTS},
        adam,
        lambda _: {"loss": nn.CrossEntropyLoss(torch.tensor(WEIGHTS))},
    ),
    "label_smoothing": (
        {"label_smoothing": 0.2},
        adam,
        lambda _: {"loss": nn.CrossEntropyLoss(label_smoothing=0.2)},
    ),
    "linear": (
        {"schedule": "linear"},
        adam,
        lambda o: {"each_step": lr_scheduler.LinearLR(o, 1, 0, 9)},
    ),
    "warmup_epochs": (
        {"warmup_epochs": 1, "schedule": "cosine"},
        adam,
        lambda o: {"each_step": transformers.get_cosine_schedule_with_warmup(o, 3, 9)},
    ),
    "a fraction of an epoch's warm-up": (
        {"warmup_epochs": 0.5, "schedule": "linear"},
        adam,
        lambda o: {"each_step": transformers.get_linear_schedule_with_warmup(o, 2, 9)},
    ),
    "milestones": (
        {"milestones": [1, 2], "gamma": 0.3, "schedule": "step"},
        adam,
        lambda o: {"each_epoch": lr_scheduler.MultiStepLR(o, [1, 2], 0.3)},
    ),
    "nesterov": (
        {"optimizer": "sgd", "nesterov": True},
        lambda weights: optim.SGD(weights, 0.05, 0.9, nesterov=True),
        lambda _: {},
    ),
    "betas": (
        {"optimizer": "adamw", "betas": [0.5, 0.8], "weight_decay": 0.1},
        lambda weights: optim.AdamW(weights, 0.05, (0.5, 0.8), weight_decay=0.1),
        lambda _: {},
    ),
    "clip_grad_norm": (
        {"optimizer": "sgd", "clip_grad_norm": 0.1},
        lambda weights: optim.SGD(weights, 0.05, 0.9),
        lambda _: {"clip": 0.1},
    ),
}


@pytest.mark.parametrize("name", FIELDS)
def test_nine_steps_equal_plain_pytorchs(name):
    fields, optimizer_for, options_for = FIELDS[name]
    recipe = Recipe(**THREE_EPOCHS, **fields)
    network = start(recipe).network
    optimizer = optimizer_for(network.parameters())
    ours = by_the_service(recipe)

    assert_same(ours, by_hand(network, optimizer, **options_for(optimizer)))
    without = by_the_service(Recipe(**THREE_EPOCHS, optimizer=recipe.optimizer))
    assert (without[0].weight - ours[0].weight).abs().max() > 1e-3


def test_methods_train_with_the_recipes_loss_and_metrics_do_without():
    recipe = Recipe(**THREE_EPOCHS, class_weights=WEIGHTS, label_smoothing=0.1)
    model, params = start(recipe), Finetune(optimizer="adam", **THREE_EPOCHS)
    tuned, _ = apply_method(model, inputs_for(recipe), params, seed=1)

    network = copy.deepcopy(model.network)
    loss = nn.CrossEntropyLoss(torch.tensor(WEIGHTS), label_smoothing=0.1)
    assert_same(tuned.network, by_hand(network, adam(network.parameters()), loss))
    x, y, _ = next(ROWS.in_order(48))
    logits = tuned(x).detach()
    measured = tuned.task.utility([logits], y.numpy(), "log_loss", ()).mean()
    assert measured == pytest.approx(nn.functional.cross_entropy(logits, y).item())


@pytest.mark.parametrize(
    "name", [name for name in FIELDS if name not in ("linear", "label_smoothing")]
)
def test_runs_are_not_stacked_where_a_stack_would_ignore_a_field(name):
    assert stack_key(Retrain(), inputs_for(Recipe(**THREE_EPOCHS, **FIELDS[name][0]))) is None


@pytest.mark.parametrize(
    "fields",
    [
        {"nesterov": True},
        {"betas": [0.5, 0.9], "optimizer": "sgd"},
        {"warmup_epochs": 3},
        {"warmup_epochs": 1, "schedule": "one_cycle"},
        {"class_weights": [1, 0]},
        {"label_smoothing": 1},
        {"curve": FALLING, "schedule": "cosine"},
        {"curve": FALLING | {"intervals": 2}},
        {"momentum_curve": FALLING},
        {"options": {"rho": 0.5}},
        {"loss_delta": 2},
        {"pos_weight": [2], "class_weights": [1, 2]},
    ],
)
def test_a_field_that_could_have_no_effect_is_refused(fields):
    with pytest.raises(ValidationError, match=next(iter(fields))):
        Recipe(epochs=3, **fields)
