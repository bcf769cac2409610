"""The steps of a training, as the strategy `recorded` keeps them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unlearnd.contracts.recipe import Recipe
from unlearnd.data.arrays import Index, Mask
from unlearnd.engine.models.record_size import GRADIENTS, ORDER, WEIGHTS
from unlearnd.engine.training.vectors import flat


@dataclass(frozen=True)
class TrainingRecord:
    """Each step's rows and weights. The arrays are mapped from files."""

    rows: Index
    """The rows that it trained on, in the dataset's order."""
    order: NDArray[np.uint32]
    """For each epoch, positions in `rows`. A purge of other rows does not change these."""
    weights: NDArray[np.float32]
    """The trained parameters as one vector: before each step, and after the last."""
    gradients: NDArray[np.float32] | None
    """Each step's gradient, with the recipe's penalties. Only plain SGD keeps them."""

    @classmethod
    def read(cls, files: Mapping[str, Path], trained_on: Mask) -> Self:
        """Opens a record's files, which are given by their slots."""
        arrays = {slot: np.load(path, mmap_mode="r") for slot, path in files.items()}
        return cls(
            np.flatnonzero(trained_on), arrays[ORDER], arrays[WEIGHTS], arrays.get(GRADIENTS)
        )

    @property
    def steps(self) -> int:
        """The number of steps."""
        return len(self.weights) - 1

    def batches(self) -> Iterator[Index]:
        """Yields each step's rows."""
        for order in self.order:
            yield from np.array_split(self.rows[order], self.steps // len(self.order))


@torch.no_grad()
def step_gradient(
    weights: Sequence[Tensor], recipe: Recipe, anchors: Mapping[Tensor, Tensor]
) -> Tensor:
    """Gives the gradients that the parameters hold as one vector, with the recipe's penalties."""

    def penalised(weight: Tensor) -> Tensor:
        if weight.grad is None:  # the optimiser skips it
            return torch.zeros_like(weight)
        gradient = weight.grad + recipe.weight_decay * weight
        return gradient + recipe.decay_to_init * (weight - anchors[weight]) if anchors else gradient

    return flat(map(penalised, weights))
