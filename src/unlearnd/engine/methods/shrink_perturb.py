"""Shrink and perturb: a partial reinitialisation, followed by a short training."""

import torch

from unlearnd.contracts.methods import ASSUMED_RECIPE, ShrinkPerturb
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep
from unlearnd.engine.training.recipe import train

_FROM_RECIPE = {"optimizer", "lr", "batch_size"}


def shrink_perturb(
    model: TaskModel, inputs: UnlearningInputs, params: ShrinkPerturb, on_step: OnStep
) -> ShrinkPerturb:
    """Mixes the weights with a fresh initialisation, then trains briefly on the retained rows."""
    recipe, resolved = recipe_for(inputs, params)
    perturb(model, inputs, params.keep)
    train(model, inputs.retain, recipe, on_step, epochs=resolved.epochs)
    return resolved


def recipe_for(inputs: UnlearningInputs, params: ShrinkPerturb) -> tuple[Recipe, ShrinkPerturb]:
    """Gives the recipe to train by, and the resolved parameters, whose `epochs` override it."""
    overrides = params.model_dump(include=_FROM_RECIPE, exclude_none=True)
    recipe = (inputs.factory.recipe or ASSUMED_RECIPE).with_schedule("cosine", **overrides)
    enough = params.min_steps / inputs.retain.batch_count(recipe.batch_size)
    epochs = params.epochs or max(recipe.epochs / 5, enough)
    resolved = {**recipe.model_dump(include=_FROM_RECIPE), "epochs": epochs}
    return recipe, params.model_copy(update=resolved)


@torch.no_grad()
def perturb(model: TaskModel, inputs: UnlearningInputs, keep: float) -> None:
    """Sets w to keep * w + (1 - keep) * a fresh initialisation, and resets the buffers."""
    fresh = inputs.factory.fresh()
    for weight, initial in zip(model.parameters(), fresh.parameters(), strict=True):
        if model.may_change(weight):
            weight.lerp_(initial, 1 - keep)
    # BatchNorm's statistics include the forget rows, and no longer fit the weights.
    for statistic, initial_value in zip(model.buffers(), fresh.buffers(), strict=True):
        if model.may_change(statistic):
            statistic.copy_(initial_value)
