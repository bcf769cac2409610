"""What is known of whether a model's recipe reproduces it."""

from typing import Literal

from unlearnd.contracts.base import Reply


class RecipeCheck(Reply):
    """Whether a retraining by the model's present recipe gave a model that is as good."""

    status: Literal["unchecked", "checking", "passed", "failed"] = "unchecked"
    reason: str
    job: str | None = None
    """The upload's job, or the latest trial of POST /models/{id}/check-recipe."""
