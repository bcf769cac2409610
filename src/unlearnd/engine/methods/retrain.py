"""The exact answer: the recipe on the retained rows, from a start that owes the model nothing."""

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.methods import Retrain
from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.classifier import Classifier
from unlearnd.engine.loop import OnStep
from unlearnd.engine.task import Task
from unlearnd.engine.training import train

_OVERRIDABLE = {"optimizer", "lr", "epochs", "batch_size"}


def retrain(model: Classifier, task: Task, params: Retrain, on_step: OnStep) -> Retrain:
    recipe, resolved = recipe_for(task, params)
    model.load_state_dict(task.blueprint.fresh().state_dict())
    train(model, task.retain, recipe, on_step, validation=task.validation)
    return resolved


def recipe_for(task: Task, params: Retrain) -> tuple[Recipe, Retrain]:
    """The recipe to train by, and the resolved parameters."""
    if task.blueprint.recipe is None:
        raise InvalidInput("Retraining needs a recipe. Set the model's `training`.")
    overrides = params.model_dump(include=_OVERRIDABLE, exclude_none=True)
    recipe = task.blueprint.recipe.model_copy(update=overrides)
    return recipe, Retrain(**recipe.model_dump(include=_OVERRIDABLE))
