"""Base classes and field types of the methods' parameters."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from unlearnd.contracts.base import Contract, Count, Name, TaskName
from unlearnd.contracts.recipe import Optimizer, Rate, Recipe

Need = Literal[
    "forget_rows",
    "retain_rows",
    "recipe",
    "classes",
    "whole_class",
    "other_class",
    "input_gradients",
    "convolutions",
    "decay_to_init",
    "record",
    "plain_sgd",
    "language_model",
]
BatchNormMode = Literal["frozen", "train"]
Share = Annotated[float, Field(gt=0, le=1)]
Passes = Annotated[float, Field(gt=0, le=1e6)]
HEAD = "head"
"""In `layers`, stands for the output layer, unless the network has a layer of this name."""
ASSUMED_FINE_TUNING = Recipe(optimizer="adamw", lr=5e-5, epochs=3, batch_size=16)
"""Stands in for the recipe of a language model that has none. The rate is `Trainer`'s default."""


def like_the_recipe(recipe: Recipe | None, rate_share: float) -> dict[str, Any]:
    """Gives a language model's optimiser and batch size, and a share of its rate."""
    recipe = recipe or ASSUMED_FINE_TUNING
    lr = float(f"{rate_share * recipe.lr:.6g}")
    return {"optimizer": recipe.optimizer, "lr": lr, "batch_size": recipe.batch_size}


def _name_as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


Layers = Annotated[
    Annotated[list[Name], Field(min_length=1, max_length=10_000)] | None,
    BeforeValidator(_name_as_list),
    Field(
        description="The only layers to change, such as `layer3` or `4`. By default, all. `head` "
        "stands for the output layer, unless a layer has that name. The others keep their weights "
        "and BatchNorm statistics, and so all that they have learnt of the forget rows.",
        exclude_if=lambda layers: layers is None,  # a report lists only resolved parameters
    ),
]


class Method(Contract):
    """Base class of a method's parameters. `needs` lists what the method requires to run."""

    needs: ClassVar[tuple[Need, ...]] = ()
    suits_language_models: ClassVar[bool] = False

    @classmethod
    def suits(cls, task: TaskName) -> bool:
        """Tells whether the method can serve a task."""
        if task == "generation":
            return cls.suits_language_models
        has_classes = task == "classification"
        return "language_model" not in cls.needs and (has_classes or "classes" not in cls.needs)

    def language_defaults(self, recipe: Recipe | None) -> dict[str, Any]:
        """Gives the defaults that replace a classifier's for a language model with this recipe."""
        return {}

    @property
    def only_layers(self) -> list[str] | None:
        """The layers that the method may change, or `None` for all."""
        return getattr(self, "layers", None)


class RetainTraining(Method):
    """Parameters of a method that trains on the retained rows."""

    needs: ClassVar[tuple[Need, ...]] = ("retain_rows",)
    optimizer: Optimizer = "sgd"
    lr: Rate = 0.01
    epochs: Count = 5
    batch_size: Count = 64
    batch_norm: BatchNormMode = "train"
    layers: Layers = None


class ReadsForgetRows(Method):
    """Parameters of a method that uses the forget rows."""

    needs: ClassVar[tuple[Need, ...]] = ("forget_rows",)
    forget_fraction: Share = 1.0
    """The share of the forget rows to use."""


class ForgetTraining(ReadsForgetRows):
    """Parameters of a method that trains on the forget rows alone."""

    optimizer: Optimizer = "sgd"
    lr: Rate = 1e-5
    epochs: Count = 10
    batch_size: Count = 64
    batch_norm: BatchNormMode = "frozen"
    """The authors use `train`, which replaces the model's statistics with the forget rows'."""
    layers: Layers = None
