"""The methods that Chen et al. (2023) propose or compare with."""

from typing import Any, Literal

from pydantic import Field

from unlearnd.contracts.base import Count
from unlearnd.contracts.methods.base import (
    BatchNormMode,
    ForgetTraining,
    Layers,
    Method,
    ReadsForgetRows,
    like_the_recipe,
)
from unlearnd.contracts.recipe import Optimizer, Rate, Recipe


class _Shrinking(ForgetTraining):
    needs = ("forget_rows", "other_class", "input_gradients", "classes")
    epsilon: Rate = 0.25
    """The adversarial step, in input units: pixels run from 0 to 1."""
    unflipped: Literal["runner_up", "keep"] = "runner_up"
    """The label for a row whose prediction the step did not flip. The authors `keep` its own label,
    so the row is not forgotten."""


class BoundaryShrink(_Shrinking):
    """Trains each forget row on the class across its nearest boundary (Chen et al., 2023)."""

    name: Literal["boundary_shrink"] = "boundary_shrink"


class BoundaryExpand(ForgetTraining):
    """Trains the forget rows into an extra output, then removes it (Chen et al., 2023)."""

    needs = ("forget_rows", "classes")
    name: Literal["boundary_expand"] = "boundary_expand"


class BoundaryExpandShrink(_Shrinking):
    """Runs both boundary methods, one after the other (Chen et al., 2023)."""

    name: Literal["boundary_expand_shrink"] = "boundary_expand_shrink"
    order: Literal["expand_first", "shrink_first"] = "expand_first"


class NegativeGradient(ForgetTraining):
    """Runs gradient ascent on the cross-entropy of the forget rows."""

    suits_language_models = True
    name: Literal["negative_gradient"] = "negative_gradient"
    lr: Rate = 1e-4
    epochs: Count = 5

    def language_defaults(self, recipe: Recipe | None) -> dict[str, Any]:
        """Gives a small share of the recipe's rate, since nothing holds the retained rows.

        An adapter gets more, since a step moves only its few weights.
        """
        return like_the_recipe(recipe, 0.06 if recipe and recipe.lora else 0.02)


class RandomLabels(ForgetTraining):
    """Trains on the forget rows with random other labels, drawn anew in each pass."""

    needs = ("forget_rows", "other_class", "classes")
    name: Literal["random_labels"] = "random_labels"
    lr: Rate = 1e-4


class Amnesiac(ReadsForgetRows):
    """Gives the forget rows random other labels, then trains on all rows (Graves et al., 2021)."""

    needs = ("forget_rows", "retain_rows", "other_class", "classes")
    name: Literal["amnesiac"] = "amnesiac"
    optimizer: Optimizer = "adam"
    lr: Rate = 1e-4
    epochs: Count = 3
    batch_size: Count = 64
    batch_norm: BatchNormMode = "train"
    layers: Layers = None


class Fisher(Method):
    """Adds most noise to the weights that the retained rows need least (Golatkar et al., 2020)."""

    needs = ("retain_rows", "classes")
    name: Literal["fisher"] = "fisher"
    alpha: float = Field(default=1e-6, ge=0, le=1)
    """The noise has the variance `alpha` * min(1 / F, `cap`), where F is the Fisher information."""
    cap: float = Field(default=1000.0, ge=0, le=1e9)
    max_retain_rows: Count = 500
    """F is taken on a sample of this size. Each row costs a backward pass for each class."""
    max_classes: Count = 10
    """A row's F is the sum of p · (∇ log p)² over this many of its likeliest classes. It is exact
    for a model with no more classes than that."""
