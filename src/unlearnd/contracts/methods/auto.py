"""`auto`, its budget, and the methods that it chooses among."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from unlearnd.contracts.base import Contract, Count, Policy
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.methods.base import Layers, Method, Passes, Share
from unlearnd.contracts.recipe import Augmentation, Epochs, Optimizer, Rate, Recipe

StageEnds = Annotated[
    list[Passes],
    Field(
        max_length=100,
        description="The epochs after which one cycle of the rate ends, and the next begins from "
        "its weights, at a lower peak. `auto` adds such stages while they gain utility.",
        exclude_if=lambda ends: not ends,
    ),
]


class Budget(Contract):
    """How much `auto` may spend on candidates and their checks. Give exactly one field.

    The budget is counted in rows processed, so the machine's load does not change the result. One
    candidate always runs and is checked, however small the budget.
    """

    fraction: float | None = Field(default=None, gt=0, le=100)
    """A share of the work of one retraining."""
    seconds: float | None = Field(default=None, gt=0, le=1e7)
    """They are turned into rows by the recipe's `seconds`, or by a short timing that is rounded
    down to a power of two. Only where that timing limits the search can two runs of a request
    differ."""

    @model_validator(mode="after")
    def _exactly_one_key(self) -> Self:
        if (self.fraction is None) == (self.seconds is None):
            raise ValueError("give either fraction or seconds")
        return self


CLASS_BUDGET, ROWS_BUDGET = Budget(fraction=0.2), Budget(fraction=0.35)
BUDGET_WITHOUT_RECIPE = Budget(seconds=600)


class Auto(Method):
    """Tries the cheapest promising method first, and adapts it until the checks pass."""

    needs = ("forget_rows", "retain_rows")
    suits_language_models = True
    name: Literal["auto"] = "auto"
    budget: Budget | None = None
    """By default 0.2 of a retraining for classes and 0.35 for rows, and at least 5 seconds' worth.
    Where no whole retraining can follow, restarts have no default limit, and `distill` without a
    recipe has 600 seconds."""
    fallback: Literal["retrain", "none"] = "retrain"
    """Whether a model with a recipe is retrained where that is quick, or nothing else passes. With
    `none`, `auto` never runs `retrain`."""


class Retrain(Method):
    """Trains a new model on the retained rows. Unset parameters come from the model's recipe."""

    needs = ("retain_rows", "recipe")
    suits_language_models = True
    name: Literal["retrain"] = "retrain"
    optimizer: Optimizer | None = None
    lr: Rate | None = None
    epochs: Epochs | None = None
    batch_size: Count | None = None
    fraction: Share | None = None
    """Trains for only this share of the steps: one cycle, by default at twice the recipe's rate.
    That is as exact as any retraining, but later utility checks do not compare with it."""
    stage_ends: StageEnds = []

    @model_validator(mode="after")
    def _only_a_short_one_has_stages(self) -> Self:
        if self.stage_ends and not self.is_short:
            raise ValueError("`stage_ends` needs a `fraction` under 1")
        return self

    @property
    def is_short(self) -> bool:
        """Whether it takes fewer steps than the recipe."""
        return self.fraction is not None and self.fraction < 1


def asks_for_the_recipe(algorithm: Method, policy: Policy, *, adopted: bool) -> bool:
    """Tells whether a request is one for the model's strategy, which has or has not been `adopted`.

    Adopting one may end in a plain retraining, so `auto` must be allowed to fall back.
    """
    if isinstance(algorithm, Retrain):
        return not (
            algorithm.is_short
            or algorithm.model_dump(exclude={"name", "fraction"}, exclude_none=True)
        )
    if policy == "exact":
        return True
    return isinstance(algorithm, Auto) and (adopted or algorithm.fallback == "retrain")


class RestartTop(Method):
    """Reinitialises the upper layers, and trains them on the retained rows."""

    needs = ("retain_rows",)
    name: Literal["restart_top"] = "restart_top"
    layer: str | None = Field(default=None, max_length=1000)
    """The lowest layer to restart; by default the middle one. From the first layer it is exact. One
    tensor must carry all that later layers read there, so it cannot lie inside a residual block. A
    wrong one is answered with the choices."""
    optimizer: Optimizer | None = None
    """By default the recipe's, as is `batch_size`."""
    lr: Rate | None = None
    """The peak of its first cycle; by default twice the recipe's rate."""
    epochs: Passes | None = None
    """By default a tenth of the recipe's, or as many as `min_steps` takes."""
    stage_ends: StageEnds = []
    min_steps: Count = 300
    batch_size: Count | None = None
    augment: list[Augmentation] | None = Field(default=None, max_length=2)
    """For pictures, as in a recipe. By default the recipe's."""


class Distill(Method):
    """Distils the original's outputs with the forgotten classes masked."""

    needs = ("forget_rows", "retain_rows", "whole_class", "classes")
    name: Literal["distill"] = "distill"
    optimizer: Optimizer = "adam"
    lr: Rate = 5e-4
    epochs: Passes | None = None
    """By default one, or as many as `min_steps` takes."""
    min_steps: Count = 120
    batch_size: Count = 64
    temperature: float = Field(default=2.0, gt=0)
    sharpness: float = Field(default=1.0, gt=0, le=100)
    """Scales the original's logits on the forget rows. Memorised rows have no clear runner-up, so
    at 1 they can end up less certain than unseen rows, which gives them away. The entropy check
    passes where the two effects balance, but an attack that reads more may still tell the rows
    apart."""
    feature_weight: Rate = 0.0
    """Masking the outputs leaves most of the class in the last hidden layer. This weighs a loss
    that moves each forget row there: away from its class's mean, and towards the other classes'
    means in proportion to the outputs that it is taught. Retained rows are held in place, twice as
    hard."""
    reset_outputs: bool = False
    """Whether a removed class's output weights first become the mean of the others'. That alone
    stops the class from being named."""
    forget_fraction: Share | None = None
    """By default all forget rows, up to `max_forget_rows`."""
    min_forget_share: float = Field(default=0.0, ge=0, le=0.9)
    """Forget rows are repeated until they are about this share of each pass. A small class would
    otherwise hardly count."""
    max_forget_rows: Count = 1500
    max_retain_rows: Count = 6000
    layers: Layers = None


class ShrinkPerturb(Method):
    """Mixes the weights with a fresh initialisation, then trains briefly on the retained rows."""

    needs = ("retain_rows",)
    suits_language_models = True
    name: Literal["shrink_perturb"] = "shrink_perturb"
    keep: float = Field(default=0.2, ge=0, le=1)
    """The share of the old weights in the mix."""
    optimizer: Optimizer | None = None
    """By default the recipe's, as are `lr` and `batch_size`."""
    lr: Rate | None = None
    epochs: Passes | None = None
    """By default a fifth of the recipe's, or as many as `min_steps` takes."""
    min_steps: Count = 300
    batch_size: Count | None = None
    layers: Layers = None

    def language_defaults(self, recipe: Recipe | None) -> dict[str, Any]:
        """Gives no least number of steps, since a whole fine-tuning may have under 300."""
        if recipe is None:
            raise InvalidInput(
                "shrink_perturb moves the weights towards their start, and without a recipe that "
                "is random, which would undo the pretraining. Set `training` with its `init`, or "
                "use auto."
            )
        return {"min_steps": 1}


# The recipe that `shrink_perturb` assumes for a model without one.
ASSUMED_RECIPE = Recipe(optimizer="adam", lr=2e-3, epochs=25)
