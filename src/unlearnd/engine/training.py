"""Trains a model by a recipe."""

import copy
import math
from itertools import islice

import torch
from torch import Tensor
from torch.nn import functional as F

from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.augment import augment
from unlearnd.engine.classifier import Classifier
from unlearnd.engine.inference import predict
from unlearnd.engine.loop import Descent, OnStep, seeded, steps_for, unobserved
from unlearnd.engine.replay import Replayed, can_record
from unlearnd.engine.rows import Batch, Rows
from unlearnd.engine.task import Task

_FEWEST_REPLAYS = 200  # recording has its own cost


def train(
    model: Classifier,
    rows: Rows,
    recipe: Recipe,
    on_step: OnStep = unobserved,
    *,
    validation: Rows | None = None,
    epochs: float | None = None,
) -> None:
    """`epochs` replaces the recipe's. `patience` needs `validation` rows, never test rows."""
    frozen = model.parameters_under(recipe.frozen)
    for parameter in frozen:
        parameter.requires_grad_(False)
    descent = Descent(
        model.parameters(),
        recipe.optimizer,
        recipe.lr,
        steps_for(rows, recipe.batch_size, epochs or recipe.epochs),
        schedule=recipe.schedule,
        momentum=recipe.momentum,
        weight_decay=recipe.weight_decay,
    )

    def loss(batch: Batch) -> Tensor:
        return F.cross_entropy(model(augment(batch.x, recipe.augment)), batch.y)

    replayed = (
        _replayed(model, rows, recipe.batch_size) if descent.steps >= _FEWEST_REPLAYS else None
    )
    best_loss, best_state, epochs_without_gain = math.inf, None, 0
    while descent.done < descent.steps and epochs_without_gain < (recipe.patience or math.inf):
        model.start_training()
        if replayed is None:
            descent.run(rows.shuffled(recipe.batch_size), loss, on_step)
        else:
            for batch in islice(rows.shuffled(recipe.batch_size), descent.steps - descent.done):
                if replayed.fits(batch.x):
                    descent.watch(replayed(augment(batch.x, recipe.augment), batch.y))
                    descent.update()
                else:
                    descent.step(loss(batch))
                on_step(descent.done / descent.steps)
        if recipe.patience and validation:
            labels = torch.from_numpy(validation.labels)
            validation_loss = F.cross_entropy(predict(model, validation), labels).item()
            epochs_without_gain += 1
            if validation_loss < best_loss:
                best_loss, epochs_without_gain = validation_loss, 0
                best_state = copy.deepcopy(model.state_dict())
    if best_state is not None:
        model.load_state_dict(best_state)
    for parameter in frozen:
        parameter.requires_grad_()
    model.eval()


def _replayed(model: Classifier, rows: Rows, batch_size: int) -> Replayed | None:
    if not (can_record(model.device) and model.built_in) or model.takes_tokens or batch_size < 2:
        return None
    model.start_training()
    x, y, _ = next(rows.in_order(batch_size))
    try:
        return Replayed(model, x, y)
    except torch.OutOfMemoryError:  # plain steps can take a batch in parts
        return None


def train_from_start(task: Task, seed: int, on_step: OnStep = unobserved) -> Classifier:
    """A new model, by the blueprint's recipe, on the task's retained rows."""
    assert task.blueprint.recipe is not None
    with seeded(seed):
        model = task.blueprint.fresh()
        train(model, task.retain, task.blueprint.recipe, on_step, validation=task.validation)
    return model
