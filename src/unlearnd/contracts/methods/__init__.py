"""Each method's parameters. Their defaults are defined here and nowhere else.

A default of `None` depends on the model or the data; the report gives the value that was used.
"""

from typing import Annotated, get_args

from pydantic import Field

from unlearnd.contracts.base import TaskName
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.methods.auto import (
    ASSUMED_RECIPE,
    BUDGET_WITHOUT_RECIPE,
    CLASS_BUDGET,
    ROWS_BUDGET,
    Auto,
    Budget,
    Distill,
    RestartTop,
    Retrain,
    ShrinkPerturb,
    asks_for_the_recipe,
)
from unlearnd.contracts.methods.base import BatchNormMode, Method, Share
from unlearnd.contracts.methods.boundary import (
    Amnesiac,
    BoundaryExpand,
    BoundaryExpandShrink,
    BoundaryShrink,
    Fisher,
    NegativeGradient,
    RandomLabels,
)
from unlearnd.contracts.methods.earlier import AmnesiacSubtract, DeltaGrad, Ntk, Ssse
from unlearnd.contracts.methods.leading import NegGradPlus, SalUn, Scrub, Ssd, Transpose
from unlearnd.contracts.methods.thesis import Fanchuan, Finetune, Kookmin, Regret, Seif

__all__ = [
    "ALGORITHMS",
    "ASSUMED_RECIPE",
    "BUDGET_WITHOUT_RECIPE",
    "CLASS_BUDGET",
    "ROWS_BUDGET",
    "Algorithm",
    "Amnesiac",
    "AmnesiacSubtract",
    "Auto",
    "BatchNormMode",
    "BoundaryExpand",
    "BoundaryExpandShrink",
    "BoundaryShrink",
    "Budget",
    "ConcreteMethod",
    "DeltaGrad",
    "Distill",
    "Fanchuan",
    "Finetune",
    "Fisher",
    "Kookmin",
    "Method",
    "NegGradPlus",
    "NegativeGradient",
    "Ntk",
    "RandomLabels",
    "Regret",
    "RestartTop",
    "Retrain",
    "SalUn",
    "Scrub",
    "Seif",
    "Share",
    "ShrinkPerturb",
    "Ssd",
    "Ssse",
    "Transpose",
    "asks_for_the_recipe",
    "check_task",
    "may_retrain",
]

ConcreteMethod = (
    Retrain
    | Finetune
    | Regret
    | Fanchuan
    | Kookmin
    | Seif
    | BoundaryShrink
    | BoundaryExpand
    | BoundaryExpandShrink
    | NegativeGradient
    | RandomLabels
    | Amnesiac
    | Fisher
    | NegGradPlus
    | Scrub
    | SalUn
    | Ssd
    | Distill
    | ShrinkPerturb
    | RestartTop
    | Transpose
    | AmnesiacSubtract
    | DeltaGrad
    | Ntk
    | Ssse
)
Algorithm = Annotated[Auto | ConcreteMethod, Field(discriminator="name")]
ALGORITHMS: dict[str, type[Method]] = {
    method.model_fields["name"].default: method for method in (Auto, *get_args(ConcreteMethod))
}


def check_task(algorithm: Auto | ConcreteMethod, task: TaskName) -> None:
    """Raises `InvalidInput` if a method needs classes, and the task has none."""
    if task != "classification" and "classes" in algorithm.needs:
        others = (name for name, method in ALGORITHMS.items() if "classes" not in method.needs)
        raise InvalidInput(
            f"{algorithm.name} needs one class for each row, and this dataset's task is {task}. "
            f"Use one of {', '.join(others)}."
        )


def may_retrain(algorithm: Auto | ConcreteMethod) -> bool:
    """Tells whether an algorithm is `retrain`, or may fall back on it."""
    if isinstance(algorithm, Auto):
        return algorithm.fallback == "retrain"
    return isinstance(algorithm, Retrain)
