"""Chooses the optimiser for a training that is much shorter than the model's recipe."""

from typing import NamedTuple

from unlearnd.contracts.methods import ASSUMED_RECIPE
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.models.dataflow import flops_per_row
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.training import muon
from unlearnd.engine.training.inputs import UnlearningInputs

_PASSES_A_STEP = 3  # a backward pass costs about two forward ones


class ShortRecipe(NamedTuple):
    """The recipe whose optimiser and rate a short training uses, and the cost of its steps."""

    recipe: Recipe
    step_cost: float = 1.0
    """Relative to a step of the model's own recipe."""


def compressed(recipe: Recipe) -> Recipe:
    """Adapts a recipe to a short training: one cycle, whose mean rate is the recipe's rate."""
    return recipe.with_schedule("one_cycle", lr=2 * recipe.lr)


def short_recipe(model: TaskModel, inputs: UnlearningInputs) -> ShortRecipe:
    """Chooses the optimiser and rate of a short training.

    From a fresh start, Adam gets much further in few steps than SGD, and Muon further still. Muon
    is taken where it has kernels to work on, and costs less than a batch's forward pass.
    """
    own = inputs.factory.recipe or ASSUMED_RECIPE
    if own.pretrained_file:
        return ShortRecipe(compressed(own))
    recipe = compressed(ASSUMED_RECIPE if own.optimizer == "sgd" else own)
    if recipe.optimizer in ("adam", "adamw") and (work := muon.operations(model.parameters())):
        forward = flops_per_row(model, inputs.retain.example()) * own.batch_size
        if work < forward:
            with_muon = recipe.model_copy(update={"optimizer": "muon"})
            return ShortRecipe(with_muon, 1 + work / (_PASSES_A_STEP * forward))
    return ShortRecipe(recipe)
