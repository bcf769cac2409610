"""Each method's parameters. Their defaults stand here and nowhere else.

A default of `None` depends on the model or the data; the report gives the value that was used.
"""

from typing import Annotated, ClassVar, Literal, Self, get_args

from pydantic import Field, model_validator

from unlearnd.contracts.base import Contract, Count, Name
from unlearnd.contracts.recipe import Optimizer, Rate, Recipe

Need = Literal["forget_rows", "retain_rows", "recipe", "whole_class"]
BatchNormMode = Literal["frozen", "train"]
Share = Annotated[float, Field(gt=0, le=1)]
Passes = Annotated[float, Field(gt=0, le=1e6)]


class Method(Contract):
    needs: ClassVar[tuple[Need, ...]] = ()


class Budget(Contract):
    """How much `auto` may spend on candidates and their checks. Exactly one key."""

    fraction: float | None = Field(default=None, gt=0, le=100)
    """Of the work of one retraining."""
    seconds: float | None = Field(default=None, gt=0, le=1e7)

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
    name: Literal["auto"] = "auto"
    budget: Budget | None = None
    """By default 0.2 of a retraining for classes, else 0.35; without a recipe, 600 seconds."""
    fallback: Literal["retrain", "none"] = "retrain"
    """Whether a model with a recipe is retrained where that is quick, or nothing else passes."""


class Retrain(Method):
    """The model's recipe on the retained rows, from a fresh start. Unset values are its own."""

    needs = ("retain_rows", "recipe")
    name: Literal["retrain"] = "retrain"
    optimizer: Optimizer | None = None
    lr: Rate | None = None
    epochs: Count | None = None
    batch_size: Count | None = None


class _RetainTraining(Method):
    needs = ("retain_rows",)
    optimizer: Optimizer = "sgd"
    lr: Rate = 0.01
    epochs: Count = 5
    batch_size: Count = 64
    batch_norm: BatchNormMode = "train"


class Finetune(_RetainTraining):
    """Cross-entropy on the retained rows."""

    name: Literal["finetune"] = "finetune"


class Regret(_RetainTraining):
    """Fine-tuning with a penalty for staying near the original weights (Jutglar Puig, 2025)."""

    name: Literal["regret"] = "regret"
    c: Rate = 1.0
    """The weight of the penalty."""
    squared: bool = True
    """Whether the distance in the exponent is squared."""
    layers: list[Name] | None = Field(default=None, min_length=1)
    """Layers that the penalty covers, such as `layer3` or `4`. By default, all."""


class _ReadsForgetRows(Method):
    needs: ClassVar[tuple[Need, ...]] = ("forget_rows",)
    forget_fraction: Share = 1.0
    """The share of the forget rows to use."""


class Fanchuan(_ReadsForgetRows):
    """Towards uniform outputs, then contrast and repair (first in the NeurIPS 2023 competition)."""

    needs = ("forget_rows", "retain_rows")
    name: Literal["fanchuan"] = "fanchuan"
    optimizer: Optimizer = "sgd"
    lr: Rate = 0.004
    """The rate of the repair step."""
    uniform_lr: Rate | None = None
    """By default 1.25 times `lr`."""
    contrastive_lr: Rate | None = None
    """By default 0.075 times `uniform_lr`."""
    contrastive_schedule: Literal["constant", "cosine"] = "cosine"
    epochs: Count = 8
    batch_size: Count = 64
    retain_batch_size: Count = 256
    """For the repair step."""
    weight_decay: Rate = 0.01
    """For the repair step."""
    temperature: float = Field(default=1.15, gt=0)
    contrast: Literal["logits", "probabilities"] = "logits"
    """The competition contrasts logits, the thesis probabilities."""
    divergence: Literal["uniform_to_model", "model_to_uniform"] = "uniform_to_model"
    """KL(uniform || p) as in the competition, or KL(p || uniform) as in the thesis."""
    detach_retain: bool = True
    batch_norm: BatchNormMode = "train"


class _Boundary(_ReadsForgetRows):
    optimizer: Optimizer = "sgd"
    lr: Rate = 1e-5
    epochs: Count = 10
    batch_size: Count = 64
    batch_norm: BatchNormMode = "frozen"
    """The authors use `train`, which leaves statistics of the forget rows in the model."""


class _Shrinking(_Boundary):
    epsilon: Rate = 0.25
    """The adversarial step, in input units: pixels run from 0 to 1."""
    unflipped: Literal["runner_up", "keep"] = "runner_up"
    """The label of a row that the step did not move. The authors `keep` it, so it stays known."""


class BoundaryShrink(_Shrinking):
    """Teaches each forget row the class across its nearest boundary (Chen et al., 2023)."""

    name: Literal["boundary_shrink"] = "boundary_shrink"


class BoundaryExpand(_Boundary):
    """Sends the forget rows to an extra output, then removes it (Chen et al., 2023)."""

    name: Literal["boundary_expand"] = "boundary_expand"


class BoundaryExpandShrink(_Shrinking):
    """Both boundary methods, one after the other (Chen et al., 2023)."""

    name: Literal["boundary_expand_shrink"] = "boundary_expand_shrink"
    order: Literal["expand_first", "shrink_first"] = "expand_first"


class Distill(Method):
    """Learns the original's outputs with the forgotten classes masked."""

    needs = ("forget_rows", "retain_rows", "whole_class")
    name: Literal["distill"] = "distill"
    optimizer: Optimizer = "adam"
    lr: Rate = 5e-4
    epochs: Passes | None = None
    """By default one, or as many as `min_steps` takes."""
    min_steps: Count = 120
    batch_size: Count = 64
    temperature: float = Field(default=2.0, gt=0)
    sharpness: float = Field(default=1.0, gt=0, le=100)
    """Scales the original's logits on the forget rows. Memorised rows have no clear runner-up,
    so at 1 they can end up less certain than rows that were never seen."""
    feature_weight: Rate = 0.0
    """How hard forget rows are also drawn, in the last hidden layer, into the nearest class."""
    forget_fraction: Share | None = None
    """By default all forget rows, up to `max_forget_rows`."""
    min_forget_share: float = Field(default=0.0, ge=0, le=0.9)
    """Forget rows are repeated until they are about this share of each pass."""
    max_forget_rows: Count = 1500
    max_retain_rows: Count = 6000


class ShrinkPerturb(Method):
    """Mixes the weights with a fresh start, then trains briefly on the retained rows."""

    needs = ("retain_rows",)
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


# What `shrink_perturb` takes a model's recipe to be where none was given.
ASSUMED_RECIPE = Recipe(optimizer="adam", lr=2e-3, epochs=25)

ConcreteMethod = (
    Retrain
    | Finetune
    | Regret
    | Fanchuan
    | BoundaryShrink
    | BoundaryExpand
    | BoundaryExpandShrink
    | Distill
    | ShrinkPerturb
)
Algorithm = Annotated[Auto | ConcreteMethod, Field(discriminator="name")]
ALGORITHMS: dict[str, type[Method]] = {
    method.model_fields["name"].default: method for method in (Auto, *get_args(ConcreteMethod))
}


def may_retrain(algorithm: Auto | ConcreteMethod) -> bool:
    if isinstance(algorithm, Auto):
        return algorithm.fallback == "retrain"
    return isinstance(algorithm, Retrain)
