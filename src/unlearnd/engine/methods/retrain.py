"""Retraining from scratch: exact unlearning."""

from collections.abc import Sequence

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.methods import Retrain
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep
from unlearnd.engine.training.recipe import train
from unlearnd.engine.training.short_recipe import compressed
from unlearnd.engine.training.stages import stage_ends, train_in_stages

_OVERRIDABLE = {"optimizer", "lr", "epochs", "batch_size"}


def retrain(
    model: TaskModel, inputs: UnlearningInputs, params: Retrain, on_step: OnStep
) -> Retrain:
    """Reinitialises the model, and trains it by its recipe on the retained rows.

    It is exact only if the initialisation does not depend on the forget rows; see
    `ModelFactory.fresh`.
    """
    recipe, resolved = recipe_for(inputs, params)
    model.load_state_dict(inputs.factory.fresh().state_dict())

    def cycle(settings: Recipe, epochs: float, on_step: OnStep) -> None:
        train(model, inputs.retain, settings, on_step, validation=inputs.validation, epochs=epochs)

    ends = stage_ends(params.stage_ends, recipe.epochs * (params.fraction or 1))
    train_in_stages(model, params.name, recipe, ends, cycle, on_step)
    return resolved


def shortened(
    recipe: Recipe, settings: Recipe, epochs: float, ends: Sequence[float] = ()
) -> Retrain:
    """Gives the retraining of `epochs` by the optimiser and rate of `settings`, or the whole."""
    if epochs >= recipe.epochs:
        return Retrain()
    return Retrain(
        fraction=epochs / recipe.epochs,
        stage_ends=list(ends),
        optimizer=settings.optimizer,
        lr=settings.lr,
    )


def recipe_for(inputs: UnlearningInputs, params: Retrain) -> tuple[Recipe, Retrain]:
    """Gives the model's recipe with the overrides in `params`, and the resolved parameters."""
    if inputs.factory.recipe is None:
        raise InvalidInput("Retraining needs a recipe. Set the model's `training`.")
    overrides = params.model_dump(include=_OVERRIDABLE, exclude_none=True)
    recipe = compressed(inputs.factory.recipe) if params.is_short else inputs.factory.recipe
    recipe = recipe.model_copy(update=overrides)
    resolved = recipe.model_dump(include=_OVERRIDABLE) | {"fraction": params.fraction or 1.0}
    return recipe, params.model_copy(update=resolved)
