"""Reads a recipe from the objects that a training used.

Each setting that changes the training is carried into the recipe, or refused. The libraries are
imported only once the caller hands over their objects.
"""

from unlearnd.client.recipes.loops import Recorder, recipe_from_optimizer
from unlearnd.client.recipes.trainer import RecipeCallback, recipe_from_trainer
from unlearnd.client.recipes.training_arguments import recipe_from_training_arguments

__all__ = [
    "RecipeCallback",
    "Recorder",
    "recipe_from_optimizer",
    "recipe_from_trainer",
    "recipe_from_training_arguments",
]
