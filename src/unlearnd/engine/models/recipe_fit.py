"""Checks that a recipe fits its network, and the weights that it is said to have made."""

import torch
from torch import Tensor

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.models.task_model import TaskModel

_ROUNDING = 2**-7  # of bfloat16, in which either file may have been saved


def check_recipe_fits(recipe: Recipe, model: TaskModel, logits: Tensor) -> None:
    """Raises `InvalidInput` if the recipe describes the training of another network.

    `logits` are the model's outputs for a few rows.
    """
    frozen = model.parameters_under(recipe.frozen)
    for group in recipe.groups:
        model.parameters_named(group.parameters, "groups")
    model.parameters_named(list(recipe.start), "start")
    trained = sum(weight.numel() for weight in model.parameters() if weight not in frozen)
    if recipe.trained_weights and recipe.trained_weights < trained:
        raise InvalidInput(
            f"Your optimiser trained {recipe.trained_weights:,} weights, and this recipe would "
            f"train {trained:,}. Pass your module as `model` when you read the recipe, so that it "
            "can name the `frozen` layers. A recipe cannot state a second optimiser."
        )
    if (weights := len(recipe.class_weights or ())) > logits.shape[1]:
        raise InvalidInput(
            f"`training.class_weights` has {weights} values, and the model "
            f"{logits.shape[1]} outputs. Give one for each class."
        )
    is_binary = recipe.loss == "binary_cross_entropy" and model.task.has_classes
    if is_binary and logits[:, 0].any():  # a single logit comes after a column of zeros
        raise InvalidInput(
            "`training.loss` is binary_cross_entropy, which for classes needs a model with a "
            "single logit. If you trained one logit for each class by it, make the dataset's "
            "`task` multilabel."
        )


@torch.no_grad()
def check_frozen_stayed(recipe: Recipe, start: TaskModel, trained: TaskModel) -> None:
    """Raises `InvalidInput` if layers that the client found frozen are not those of `init`."""
    if not (recipe.trained_weights and recipe.pretrained_file):
        return
    frozen, before = trained.parameters_under(recipe.frozen), start.network.get_parameter
    if moved := [
        name
        for name, weight in trained.network.named_parameters()
        if weight in frozen and not torch.allclose(weight, before(name), _ROUNDING, 1e-6)
    ]:
        raise InvalidInput(
            f"`training.frozen` holds {some(moved)}, which differ between `training.init` and the "
            "checkpoint. Either `init` is not where the training began, or an earlier phase or a "
            "second optimiser trained them, which a recipe cannot state."
        )
