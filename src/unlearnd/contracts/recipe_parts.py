"""The parts of a recipe that the client records: curves, groups, options and starting values."""

from bisect import bisect_right
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictInt, model_validator

from unlearnd.contracts.base import Contract, Count, Name

Rate = Annotated[float, Field(ge=0, le=1e30)]
MOST_POINTS = 20_000

_ROUNDING = 1e-6  # of an interval


class Curve(Contract):
    """A value that changes in the course of a training.

    The training is cut into `intervals` equal parts, such as its epochs or its steps, and the value
    is constant within each. So a training on fewer rows, or for other `epochs`, has the same shape.
    """

    intervals: Count
    points: list[tuple[Annotated[StrictInt, Field(ge=0)], Rate]] = Field(
        min_length=1, max_length=MOST_POINTS
    )
    """Pairs of an interval's number, from 0, and its value. The intervals between two points lie on
    a straight line, and those after the last point keep its value."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        numbers = [number for number, _ in self.points]
        if numbers[0] or any(a >= b for a, b in pairwise([*numbers, self.intervals])):
            raise ValueError("the numbers of `points` must rise from 0, and stay below `intervals`")
        return self

    def at(self, done: float, steps: float) -> float:
        """Gives the value for the step that follows `done` of a training's `steps`."""
        number = int(done * self.intervals / steps + _ROUNDING)
        after = bisect_right(self.points, number, key=lambda point: point[0])
        if after == len(self.points):
            return self.points[-1][1]
        (start, first), (end, last) = self.points[after - 1 : after + 1]
        return first + (last - first) * (number - start) / (end - start)


class ParameterGroup(Contract):
    """Parameters with a rate or a weight decay of their own."""

    parameters: list[Name] = Field(min_length=1, max_length=10_000)
    """Layers or parameters, such as `head` or `head.bias`."""
    lr_factor: Rate = 1.0
    """Their rate as a multiple of the recipe's `lr`."""
    weight_decay: Rate | None = None
    """By default, the recipe's."""
    curve: Curve | None = None
    """It replaces the recipe's `curve` or `schedule`."""


def _option(**limits: Any) -> Any:
    return Field(default=None, exclude_if=lambda value: value is None, **limits)


class OptimizerOptions(Contract):
    """Further arguments of the optimiser, with the names and defaults of `torch.optim`."""

    eps: float | None = _option(ge=0)
    amsgrad: bool | None = _option()
    dampening: float | None = _option(ge=0, le=1)
    alpha: float | None = _option(ge=0, le=1)
    centered: bool | None = _option()
    momentum: float | None = _option(ge=0, lt=1)
    """For `rmsprop`. That of `sgd` is a field of the recipe."""
    rho: float | None = _option(ge=0, le=1)
    lr_decay: float | None = _option(ge=0)
    initial_accumulator_value: float | None = _option(ge=0)
    momentum_decay: float | None = _option(ge=0)
    decoupled_weight_decay: bool | None = _option()


OPTIONS: dict[str, dict[str, float]] = {
    "sgd": {"dampening": 0},
    "adam": {"eps": 1e-8, "amsgrad": False},
    "adamw": {"eps": 1e-8, "amsgrad": False},
    "adamax": {"eps": 1e-8},
    "nadam": {"eps": 1e-8, "momentum_decay": 4e-3, "decoupled_weight_decay": False},
    "radam": {"eps": 1e-8, "decoupled_weight_decay": False},
    "adagrad": {"eps": 1e-10, "lr_decay": 0, "initial_accumulator_value": 0},
    "rmsprop": {"eps": 1e-8, "alpha": 0.99, "momentum": 0, "centered": False},
    "adadelta": {"eps": 1e-6, "rho": 0.9},
    "muon": {},
}
"""The options that each optimiser takes, with torch's defaults."""
WITH_BETAS = ("adam", "adamw", "adamax", "nadam", "radam")


class Draw(Contract):
    """How a parameter's starting values are drawn. With a `std` of 0, they all equal `mean`."""

    distribution: Literal["normal", "uniform", "orthogonal"] = "normal"
    mean: float = Field(default=0.0, ge=-1e9, le=1e9)
    std: float = Field(default=0.0, ge=0, le=1e9)
