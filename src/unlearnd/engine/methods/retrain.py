"""Retraining from scratch: exact unlearning."""

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.methods import Retrain
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep
from unlearnd.engine.training.recipe import train
from unlearnd.engine.training.short_recipe import compressed

_OVERRIDABLE = {"optimizer", "lr", "epochs", "batch_size"}


def retrain(
    model: Classifier, inputs: UnlearningInputs, params: Retrain, on_step: OnStep
) -> Retrain:
    """Reinitialises the model, and trains it by its recipe on the retained rows.

    It is exact only if the initialisation does not depend on the forget rows; see
    `ModelFactory.fresh`.
    """
    recipe, resolved = recipe_for(inputs, params)
    model.load_state_dict(inputs.factory.fresh().state_dict())
    epochs = recipe.epochs * (params.fraction or 1)
    train(model, inputs.retain, recipe, on_step, validation=inputs.validation, epochs=epochs)
    return resolved


def shortened(recipe: Recipe, settings: Recipe, epochs: float) -> Retrain:
    """Gives the retraining of `epochs` by the optimiser and rate of `settings`, or the whole."""
    if epochs >= recipe.epochs:
        return Retrain()
    return Retrain(fraction=epochs / recipe.epochs, optimizer=settings.optimizer, lr=settings.lr)


def recipe_for(inputs: UnlearningInputs, params: Retrain) -> tuple[Recipe, Retrain]:
    """Gives the model's recipe with the overrides in `params`, and the resolved parameters."""
    if inputs.factory.recipe is None:
        raise InvalidInput("Retraining needs a recipe. Set the model's `training`.")
    overrides = params.model_dump(include=_OVERRIDABLE, exclude_none=True)
    recipe = compressed(inputs.factory.recipe) if params.is_short else inputs.factory.recipe
    recipe = recipe.model_copy(update=overrides)
    resolved = recipe.model_dump(include=_OVERRIDABLE) | {"fraction": params.fraction or 1.0}
    return recipe, params.model_copy(update=resolved)
