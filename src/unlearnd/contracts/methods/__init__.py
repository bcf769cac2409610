"""Each method's parameters. Their defaults are defined here and nowhere else.

A default of `None` depends on the model or the data; the report gives the value that was used.
"""

from typing import Annotated, TypeVar, cast, get_args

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
from unlearnd.contracts.methods.language import LanguageMethod, Npo, RefusalDpo, Rmu, SimNpo, Undial
from unlearnd.contracts.methods.leading import NegGradPlus, SalUn, Scrub, Ssd, Transpose
from unlearnd.contracts.methods.thesis import Fanchuan, Finetune, Kookmin, Regret, Seif
from unlearnd.contracts.recipe import Recipe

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
    "LanguageMethod",
    "Method",
    "NegGradPlus",
    "NegativeGradient",
    "Npo",
    "Ntk",
    "RandomLabels",
    "RefusalDpo",
    "Regret",
    "RestartTop",
    "Retrain",
    "Rmu",
    "SalUn",
    "Scrub",
    "Seif",
    "Share",
    "ShrinkPerturb",
    "SimNpo",
    "Ssd",
    "Ssse",
    "Transpose",
    "Undial",
    "asks_for_the_recipe",
    "for_task",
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
    | Npo
    | SimNpo
    | RefusalDpo
    | Rmu
    | Undial
)
Algorithm = Annotated[Auto | ConcreteMethod, Field(discriminator="name")]
ALGORITHMS: dict[str, type[Method]] = {
    method.model_fields["name"].default: method for method in (Auto, *get_args(ConcreteMethod))
}
_Params = TypeVar("_Params", bound=Auto | ConcreteMethod)


def for_task(algorithm: _Params, task: TaskName, recipe: Recipe | None) -> _Params:
    """Gives a method with the task's defaults for the parameters that were not set.

    Raises `InvalidInput` if it does not suit the task. JSON does not keep which parameters were
    set, so this must come before a method is stored.
    """
    if not algorithm.suits(task):
        if "classes" in algorithm.needs:
            cause = "needs one class for each row"
        else:
            cause = f"is {'not ' * (task == 'generation')}for language models"
        others = (name for name, method in ALGORITHMS.items() if method.suits(task))
        raise InvalidInput(
            f"{algorithm.name} {cause}, and this dataset's task is {task}. "
            f"Use one of {', '.join(others)}."
        )
    defaults = algorithm.language_defaults(recipe) if task == "generation" else {}
    unset = {k: v for k, v in defaults.items() if k not in algorithm.model_fields_set}
    return cast(_Params, algorithm.model_copy(update=unset))


def may_retrain(algorithm: Auto | ConcreteMethod) -> bool:
    """Tells whether an algorithm is `retrain`, or may fall back on it."""
    if isinstance(algorithm, Auto):
        return algorithm.fallback == "retrain"
    return isinstance(algorithm, Retrain)
