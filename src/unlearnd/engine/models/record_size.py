"""Computes the size of what `recorded` would store. It needs no torch, so the API can use it."""

import math
from dataclasses import dataclass
from typing import Self

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.strategies import Recorded
from unlearnd.engine.models.anatomy import Anatomy, in_bytes

ORDER, WEIGHTS, GRADIENTS = "record-order", "record-weights", "record-gradients"
"""The slots of a record's saved states."""


@dataclass(frozen=True)
class RecordSize:
    """The dimensions of one training's record."""

    rows: int
    epochs: int
    steps: int
    weights: int
    has_gradients: bool

    @classmethod
    def of(cls, anatomy: Anatomy, recipe: Recipe, rows: int) -> Self:
        """Gives the record's size for a training on this many rows."""
        return cls(
            rows,
            int(recipe.epochs),
            int(recipe.epochs) * math.ceil(rows / recipe.batch_size),
            anatomy.count(anatomy.trained_by(recipe)),
            anatomy.is_rowwise and not recipe.beyond_plain_sgd,
        )

    @property
    def arrays(self) -> dict[str, tuple[str, tuple[int, int]]]:
        """Each array's type and shape, by its slot."""
        arrays = {
            ORDER: ("<u4", (self.epochs, self.rows)),
            WEIGHTS: ("<f4", (self.steps + 1, self.weights)),
        }
        if self.has_gradients:
            arrays[GRADIENTS] = ("<f4", (self.steps, self.weights))
        return arrays

    @property
    def bytes(self) -> int:
        """The size of all arrays."""
        return sum(4 * math.prod(shape) for _, shape in self.arrays.values())

    def check(self, recipe: Recipe, most: float) -> None:
        """Raises `InvalidInput` if the record passes the service's limit, or the recipe's own."""
        assert isinstance(recipe.strategy, Recorded)
        own = recipe.strategy.max_bytes or math.inf
        if self.bytes > (limit := min(own, most)):
            name = "`max_bytes`" if own < most else "UNLEARND_MAX_RECORD_BYTES"
            raise InvalidInput(
                f"The record would take {in_bytes(self.bytes)}, for {self.steps:,} steps of "
                f"{self.weights:,} weights, and the limit is {in_bytes(int(limit))}. Train with "
                f"larger batches, fewer epochs or `frozen` layers, or raise {name}.",
                code="record_too_large",
                fields=["training"],
            )
