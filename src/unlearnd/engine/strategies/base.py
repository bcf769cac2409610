"""The input and the result of every strategy."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from unlearnd.contracts.columns import CategoryColumn, Column
from unlearnd.contracts.digested import recipe_text
from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.report import UnusedWeights
from unlearnd.contracts.strategies import (
    Layered,
    Recorded,
    Sisa,
    Strategy,
    StrategyStatus,
    StrategyUse,
    TriedSettings,
)
from unlearnd.data.arrays import Index, Mask
from unlearnd.engine.models.checkpoints.layout import CheckpointLayout
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.strategies.assignment import Assignment
from unlearnd.engine.strategies.states import States, key_of
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, no_progress, seeded
from unlearnd.engine.training.rows import Rows
from unlearnd.engine.training.unused import renew, unused_keys


@dataclass(frozen=True)
class Training:
    """One training by a strategy, on the rows that stay."""

    inputs: UnlearningInputs
    stays: Mask
    """The rows of every split that no request excludes. A saved state may hold no others."""
    assignment: Assignment
    seed: int
    """The model's seed. A request's seed plays no part."""
    states: States
    layout: CheckpointLayout | None = None
    """The layout of the uploaded checkpoint, if there is one."""
    max_parameters: float = math.inf
    """The limit for an ensemble's networks together."""
    on_step: OnStep = no_progress
    max_record_bytes: float = math.inf
    fitted: Layered | None = None
    """Settings from a search, which replace the recipe's strategy."""

    @property
    def strategy(self) -> Strategy:
        """The strategy to train by."""
        return self.fitted or self.recipe.strategy

    @property
    def recipe(self) -> Recipe:
        """The model's recipe."""
        assert self.inputs.factory.recipe is not None
        return self.inputs.factory.recipe

    @cached_property
    def rows(self) -> Rows:
        """The retained training rows, in the order of their hashes."""
        return self.inputs.retain.at(self.assignment.ordered(self.inputs.retain.index))

    def key(self, rows: Index, *settings: object) -> str:
        """Gives the key of a state that the recipe and these settings make from these rows."""
        named = self.assignment.row[rows].tobytes()
        if (mean := self.inputs.factory.label_mean) is not None:  # all rows shape every start
            settings = (*settings, mean)
        return key_of(recipe_text(self.recipe), repr((self.seed, settings)), named)

    def seed_for(self, *part: object) -> int:
        """Gives the seed of one part of the training."""
        return int(key_of(repr((self.seed, part)))[:15], 16)

    def blank(self) -> TaskModel:
        """Builds the network, to load weights into."""
        with seeded(self.seed_for("blank")):  # it may draw buffers that no checkpoint holds
            return self.inputs.factory.blank()

    def fresh(self, *part: object) -> TaskModel:
        """Builds the network as the recipe starts it, from the seed of one part of the training."""
        with seeded(self.seed_for(*part)):
            return self.inputs.factory.fresh()

    def by_kind(self, rows: Index) -> list[tuple[Index, bool]]:
        """Parts rows into training rows and held-out ones, and tells which each part holds."""
        is_trained_on = self.mask(self.rows.index)[rows]
        return [(rows[is_trained_on == kind], kind) for kind in set(is_trained_on.tolist())]

    def mask(self, rows: Index) -> Mask:
        """Gives the mask of these rows in the dataset."""
        mask = np.zeros_like(self.stays)
        mask[rows] = True
        return mask

    def fine_tunes_on(self, core: Rows) -> bool:
        """Tells whether a core changes pretrained layers."""
        return len(core) > 0 and self.recipe.pretrained_file is not None

    def classes_missing_from(self, rows: Rows) -> int:
        """Counts the retained classes or labels that have no row in the set."""
        factory = self.inputs.factory
        retained, own = (
            factory.task.examples(some.labels, factory.classes) for some in (self.rows, rows)
        )
        return int(np.count_nonzero(retained[own == 0]))

    def round(self, model: TaskModel) -> None:
        """Rounds the weights to the checkpoint's precision."""
        if self.layout is not None and self.rounded:
            self.layout.round(model.network)

    def finish(self, model: TaskModel) -> UnusedWeights | None:
        """Makes a trained network ready to store, and says what became of its unused weights."""
        inputs = replace(self.inputs, retain=self.rows)
        renewed = renew(model, inputs, keys) if (keys := unused_keys(model, inputs)) else None
        self.round(model)
        return renewed

    @cached_property
    def rounded(self) -> list[tuple[str, str]]:
        """The tensors that the checkpoint holds in another precision than float32."""
        entries = self.layout.entries.items() if self.layout else ()
        return [(k, str(t)) for k, (_, t) in entries if t.is_floating_point and t != torch.float32]


@dataclass(frozen=True)
class Trained:
    """A strategy's result."""

    model: TaskModel
    settings: Layered | Sisa | Recorded
    """The strategy's settings, with every default resolved."""
    retrained: list[str]
    warnings: list[str] = field(default_factory=list)
    unused_weights: UnusedWeights | None = None
    logits: Callable[[Index], Tensor] | None = None
    """Gives the model's logits for rows of the dataset, faster than running it."""
    tried: list[TriedSettings] = field(default_factory=list)

    def use(self, training: Training, status: StrategyStatus) -> StrategyUse:
        """Describes this result for a report."""
        columns = training.inputs.factory.preprocessing.columns or []
        return StrategyUse(
            settings=self.settings,
            status=status,
            fitted=bool(self.tried or training.fitted),
            tried=self.tried,
            retrained=self.retrained,
            damaged_states=list(training.states.damaged),
            pretrained=training.recipe.pretrained_file is not None,
            fitted_on_rows=[column.name for column in columns if _may_be_fitted(column)],
            class_weights_fitted=training.recipe.class_weights_fitted,
            warnings=self.warnings,
        )


def _may_be_fitted(column: Column) -> bool:
    return isinstance(column, CategoryColumn) or bool(column.mean or column.fill or column.std != 1)
