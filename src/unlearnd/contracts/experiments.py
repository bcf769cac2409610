"""Requests for experiments, which compare methods and settings over repeated runs."""

import itertools
import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictInt, TypeAdapter, ValidationError, model_validator

from unlearnd.contracts.base import (
    FIRST_RESERVED_SEED,
    Contract,
    Count,
    Name,
    ResourceId,
    Seed,
    TaskName,
)
from unlearnd.contracts.methods import ALGORITHMS, Algorithm, Auto, ConcreteMethod, for_task
from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.requests import ForgetRule

MOST_SETTINGS = 500
MOST_RUNS = 20_000
MOST_RETRAINED = 800
FEWEST_RUNS_FOR_EPSILON = 8
_MOST_EPOCHS = 1_000_000  # the lowest of the methods' own bounds
_LONGEST_GRID = 20_000

_ALGORITHM: TypeAdapter[Auto | ConcreteMethod] = TypeAdapter(Algorithm)


class Setting(Contract):
    """One point of a method's grid."""

    values: dict[str, Any] = {}
    """The grid's values at this point."""
    algorithm: Algorithm


class MethodGrid(Contract):
    """A method, and the parameter values to try it with."""

    name: Name = Field(json_schema_extra={"enum": list(ALGORITHMS)})
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default={}, max_length=50)
    """For each parameter, the values to try. Every combination is one setting."""

    @property
    def size(self) -> int:
        """The number of settings in the grid."""
        return math.prod(map(len, self.grid.values()))

    def settings(self, epochs: int | None = None) -> list[Setting]:
        """Expands the grid into its settings.

        `epochs` is the budget: it applies wherever the grid names none, except to `retrain`.
        """
        has_epochs = "epochs" in ALGORITHMS[self.name].model_fields and self.name != "retrain"
        fixed = {"name": self.name, **({"epochs": epochs} if epochs and has_epochs else {})}
        points = (
            dict(zip(self.grid, p, strict=True)) for p in itertools.product(*self.grid.values())
        )
        return [Setting(values=p, algorithm=_ALGORITHM.validate_python(fixed | p)) for p in points]

    @model_validator(mode="after")
    def _every_setting_is_valid(self) -> Self:
        if self.name not in ALGORITHMS:
            raise ValueError(f"unknown method; use one of {', '.join(ALGORITHMS)}")
        known = [name for name in ALGORITHMS[self.name].model_fields if name != "name"]
        if unknown := [name[:80] for name in self.grid if name not in known]:
            raise ValueError(f"{self.name} does not take {unknown}; it takes {', '.join(known)}")
        if self.size > MOST_SETTINGS:
            raise ValueError(f"the grid has over {MOST_SETTINGS} settings; list fewer values")
        if len(repr(self.grid)) > _LONGEST_GRID:
            raise ValueError(f"the grid is over {_LONGEST_GRID} characters long; shorten it")
        try:
            self.settings()
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(str(part)[:80] for part in fault["loc"][1:]) or "a setting"
            cause = fault["msg"].removeprefix("Value error, ")
            raise ValueError(f"in the grid of {self.name}, {place}: {cause}") from None
        return self


class ExperimentOptions(Contract):
    """What an experiment runs and measures. Its job stores this, and not the forget rule."""

    model: ResourceId
    methods: list[MethodGrid] = Field(min_length=1, max_length=50)
    """An experiment has at most 500 settings and 20,000 runs."""
    version: Count | None = None
    """The version that every run starts from. By default, the head. An older one still holds rows
    that later requests removed. Those that the rule selects are the forget set, and the others stay
    out."""
    repeats: Annotated[StrictInt, Field(ge=1, le=1000)] = 5
    """Runs of each setting, with the seeds from `seed` on."""
    baselines: Annotated[StrictInt, Field(ge=1, le=100)] = 3
    """Retrained models that every run is scored against. Those already stored count."""
    retrained: Annotated[Count, Field(le=MOST_RETRAINED)] | None = None
    """Further retrained models, held out and scored like runs. By default `repeats` up to 3 or,
    from 8 repeats, twice `repeats`: per-row epsilon and its ceiling need that many."""
    attacked: Annotated[StrictInt, Field(ge=0, le=1000)] = 5
    """How many runs of each row the recovery attacks are tried on. They can cost more than the
    runs."""
    short_retraining: bool = True
    """Whether each method's chosen setting is set against a retraining of the same cost. A language
    model needs a recipe for that."""
    epoch_fraction: Annotated[float, Field(gt=0, le=100)] | None = 0.2
    """The share of the recipe's epochs that a setting gets, unless its grid names `epochs`. With
    `null` or without a recipe, each method keeps its own default. `retrain` always keeps the
    recipe's, and `auto` its `budget`. For a language model the default is `null`, since most of its
    methods count passes over the forget rows."""
    seed: Seed = 0
    policy: Literal["outputs", "weights"] = "weights"
    """The checks that `auto` searches by."""
    stacked: bool = True
    """Whether the runs of a small model may train as one batched model."""
    ignore_unmatched: bool = False
    include_twins: bool = False

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        settings = sum(method.size for method in self.methods)
        if settings > MOST_SETTINGS or settings * self.repeats > MOST_RUNS:
            raise ValueError(
                f"{settings} settings of {self.repeats} repeats are too many: an experiment has at "
                f"most {MOST_SETTINGS} settings and {MOST_RUNS} runs; split it, or lower `repeats`"
            )
        if self.seed + 2 * self.repeats > FIRST_RESERVED_SEED:
            raise ValueError(f"the runs' seeds would pass {FIRST_RESERVED_SEED - 1}; lower `seed`")
        return self

    @property
    def retrained_count(self) -> int:
        """The number of held-out retrained models: `retrained`, or its default."""
        if self.retrained is not None:
            return self.retrained
        if self.repeats < FEWEST_RUNS_FOR_EPSILON:
            return min(self.repeats, 3)
        return min(2 * self.repeats, MOST_RETRAINED)

    def for_task(self, task: TaskName, recipe: Recipe | None) -> Self:
        """Gives the options with the task's defaults. This must come before they are stored."""
        if task != "generation":
            return self
        share = self.epoch_fraction if "epoch_fraction" in self.model_fields_set else None
        rivals = self.short_retraining and recipe is not None
        return self.model_copy(update={"epoch_fraction": share, "short_retraining": rivals})

    def epochs(self, recipe: Recipe | None) -> int | None:
        """Gives the epoch budget, or `None` if each method keeps its own."""
        if self.epoch_fraction is None or recipe is None:
            return None
        return min(max(1, round(self.epoch_fraction * recipe.epochs)), _MOST_EPOCHS)

    def settings(self, task: TaskName, recipe: Recipe | None) -> list[Setting]:
        """Lists the distinct settings of all methods, in the order of the request."""
        distinct: dict[str, Setting] = {}
        for method in self.methods:
            for setting in method.settings(self.epochs(recipe)):
                algorithm = for_task(setting.algorithm, task, recipe)
                resolved = setting.model_copy(update={"algorithm": algorithm})
                distinct.setdefault(algorithm.model_dump_json(), resolved)
        return list(distinct.values())


class ExperimentRequest(ExperimentOptions):
    """A request to compare methods and settings on one forget rule."""

    forget: ForgetRule


class Part(Contract):
    """A share of an experiment's work, which one job runs."""

    work: Literal["baselines", "retrained", "runs", "runs_again", "short_retraining"]
    items: tuple[int, int]
    """A half-open range of the models, the settings, the chosen settings to run again, or the
    short retrainings."""
    repeats: tuple[int, int] = (0, 0)

    @property
    def kind(self) -> str:
        """The kind of its job. Parts of one kind run in parallel, after the kinds before them."""
        if self.work in ("runs_again", "short_retraining"):
            return "experiment_reruns"
        return "experiment_baselines" if self.work == "baselines" else "experiment_runs"
