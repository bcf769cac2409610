"""Learning-rate schedules: the multiplier of the rate at each step."""

import math

from unlearnd.contracts.recipe import GAMMA, Recipe, Schedule

_WARM_UP = 0.3
_ROUNDING = 1e-9  # of a step


def rate_factor(schedule: Schedule, done: float, steps: float, gamma: float = GAMMA) -> float:
    """Gives the schedule's learning-rate multiplier after `done` of `steps` steps."""
    match schedule:
        case "constant":
            return 1.0
        case "cosine":
            return (1 + math.cos(math.pi * done / steps)) / 2
        case "linear":
            return 1 - done / steps
        case "step":
            return gamma ** ((done >= steps / 2) + (done >= steps * 3 / 4))
        case "one_cycle":
            rising = math.ceil(_WARM_UP * steps)
            if done < rising:
                return (done + 1) / rising
            return rate_factor("cosine", done - rising, steps - rising)


def recipe_rate_factor(recipe: Recipe, done: float, steps: float) -> float:
    """Works like `rate_factor`, with a recipe's curve, or its warm-up and milestones.

    `steps` span its epochs.
    """
    if recipe.curve:
        return recipe.curve.at(done, steps)
    an_epoch, schedule = steps / recipe.epochs, recipe.schedule
    drops = sum(done + _ROUNDING >= milestone * an_epoch for milestone in recipe.milestones)
    if schedule == "step" and recipe.milestones:
        schedule = "constant"
    warm_up = math.ceil(recipe.warmup_epochs * an_epoch - _ROUNDING)
    if done < warm_up:
        return recipe.gamma**drops * done / warm_up
    return recipe.gamma**drops * rate_factor(
        schedule, done - warm_up, steps - warm_up, recipe.gamma
    )
