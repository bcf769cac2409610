"""The errors for what a recipe cannot state, or the client cannot know."""

from typing import Any

from pydantic import ValidationError

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.recipe import Recipe


def cannot_state(what: str) -> InvalidInput:
    """Builds the error for a training that no recipe describes."""
    return InvalidInput(
        f"A recipe cannot state {what}. Write the nearest recipe by hand and try it with "
        "check_recipe, or have the operator add your own training as a trainer."
    )


def cannot_know(why: str) -> InvalidInput:
    """Builds the error for rates that only a recording would have kept."""
    return InvalidInput(
        f"The training's rates are not known: {why}. Train within a `Recorder`, or give a Trainer "
        "the `RecipeCallback`; or write the recipe by hand, and try it with check_recipe."
    )


def checked(recipe: dict[str, Any]) -> dict[str, Any]:
    """Returns the recipe if the service would take it. Its `init` may still be a path."""
    try:
        Recipe.model_validate(recipe | {"init": "file"})
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, f['loc']))}: {f['msg']}" for f in error.errors())
        raise cannot_state(f"these values ({'; '.join(faults)})") from None
    return recipe
