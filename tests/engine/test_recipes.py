"""Each field of a recipe does what it does in plain PyTorch, and can be read from there."""

import copy

import numpy as np
import pytest
import torch
import transformers
from pydantic import ValidationError
from torch import nn, optim
from torch.optim import lr_scheduler

from tests.support import samples
from unlearnd.client import UnlearndError, recipe_from_optimizer, recipe_from_training_arguments
from unlearnd.contracts.architectures import Mlp, Preprocessing
from unlearnd.contracts.methods import Finetune, Retrain
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.experiment.stacked.methods import stack_key
from unlearnd.engine.methods import apply_method
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import seeded
from unlearnd.engine.training.recipe import train
from unlearnd.engine.training.rows import Rows

ARRAYS = samples.blobs(train=48, spread=3)
ROWS = Rows(ARRAYS["x_train"], ARRAYS["y_train"], np.arange(48))
WEIGHTS = [1.0, 9.0, 0.5, 2.0]
THREE_EPOCHS = {"epochs": 3, "batch_size": 16, "lr": 0.05}  # nine steps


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


def test_a_recipe_read_from_a_used_optimiser_trains_the_same_model():
    network = start(Recipe(epochs=1)).network
    optimizer = optim.SGD(network.parameters(), 0.05, 0.8, weight_decay=0.01, nesterov=True)
    scheduler = lr_scheduler.StepLR(optimizer, 1, 0.5)
    loss = nn.CrossEntropyLoss(torch.tensor(WEIGHTS), label_smoothing=0.1)
    by_hand(network, optimizer, loss, each_epoch=scheduler)

    read = recipe_from_optimizer(optimizer, epochs=3, batch_size=16, scheduler=scheduler, loss=loss)
    assert_same(by_the_service(Recipe(**read)), network)


@pytest.mark.parametrize(
    "scheduler_for",
    [
        lambda o: transformers.get_linear_schedule_with_warmup(o, 3, 9),
        lambda o: transformers.get_cosine_schedule_with_warmup(o, 3, 9),
        lambda o: lr_scheduler.SequentialLR(
            o, [lr_scheduler.LinearLR(o, 1e-12, 1, 3), lr_scheduler.CosineAnnealingLR(o, 6)], [3]
        ),
    ],
)
def test_a_warm_up_is_read_from_its_scheduler(scheduler_for):
    network = start(Recipe(epochs=1)).network
    scheduler = scheduler_for(optimizer := adam(network.parameters()))
    by_hand(network, optimizer, each_step=scheduler)

    read = recipe_from_optimizer(optimizer, epochs=3, batch_size=16, scheduler=scheduler)
    assert_same(by_the_service(Recipe(**read)), network)


@pytest.mark.parametrize(
    ("loss", "fields"),
    [
        (nn.L1Loss(), {"loss": "l1"}),
        (nn.SmoothL1Loss(), {"loss": "huber"}),
        (nn.BCEWithLogitsLoss(pos_weight=torch.tensor([3.0])), {"class_weights": [1, 3]}),
        (nn.BCEWithLogitsLoss(pos_weight=torch.tensor(WEIGHTS)), {"class_weights": WEIGHTS}),
    ],
)
def test_the_losses_of_other_tasks_are_read(loss, fields):
    optimizer = adam(nn.Linear(2, 2).parameters())
    read = recipe_from_optimizer(optimizer, epochs=1, batch_size=1, loss=loss)
    assert read.items() >= fields.items()


def test_what_a_recipe_cannot_state_is_named():
    first, second = nn.Linear(2, 2).parameters()
    size = {"epochs": 1, "batch_size": 1}
    with pytest.warns(UserWarning, match="leaves out: amsgrad"):
        recipe_from_optimizer(optim.Adam([first], amsgrad=True), **size)
    plain = optim.Adam([first])
    refused = {
        "LBFGS": (optim.LBFGS([first]), {}),
        "one rate": (optim.Adam([{"params": [first]}, {"params": [second], "lr": 1}]), {}),
        "ReduceLROnPlateau": (plain, {"scheduler": lr_scheduler.ReduceLROnPlateau(plain)}),
        "HuberLoss": (plain, {"loss": nn.HuberLoss(delta=2)}),
    }
    for message, (optimizer, options) in refused.items():
        with pytest.raises(UnlearndError, match=message):
            recipe_from_optimizer(optimizer, **size, **options)


class Arguments:
    """`TrainingArguments` cannot be built without accelerate, so this has their real defaults."""

    def __init__(self, **given):
        fields = transformers.TrainingArguments.__dataclass_fields__
        vars(self).update({name: field.default for name, field in fields.items()} | given)
        self.train_batch_size = self.per_device_train_batch_size


def test_a_recipe_read_from_training_arguments_trains_as_the_trainer_does():
    given = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 4}
    arguments = Arguments(**given, learning_rate=0.05, warmup_steps=2)
    with pytest.raises(UnlearndError, match="`rows`"):
        recipe_from_training_arguments(arguments)
    recipe = Recipe(**recipe_from_training_arguments(arguments, rows=48))

    network = start(recipe).network
    optimizer = optim.AdamW(network.parameters(), 0.05, weight_decay=0)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 2, 9)
    assert_same(by_the_service(recipe), by_hand(network, optimizer, each_step=schedule, clip=1))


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
    ],
)
def test_a_field_that_could_have_no_effect_is_refused(fields):
    with pytest.raises(ValidationError, match=next(iter(fields))):
        Recipe(epochs=3, **fields)
