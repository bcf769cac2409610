"""The optimiser loop for a stack. Batches are drawn exactly as `Rows` draws them for one run."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Self

import torch
from torch import Tensor

from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.experiment.stacked.stack import Stack
from unlearnd.engine.training.device_cache import wait_for
from unlearnd.engine.training.loop import OnStep, OptimizerLoop
from unlearnd.engine.training.rows import MiniBatch, Rows


@dataclass(frozen=True)
class StackedRows:
    """A set of rows from which each run of a stack draws batches with its own generator."""

    rows: Rows
    generators: Sequence[torch.Generator]
    kept: Tensor | None = None
    """For each run, the positions that it uses. By default, all."""

    def __len__(self) -> int:
        return len(self.rows) if self.kept is None else self.kept.shape[1]

    def batch_count(self, size: int) -> int:
        """Counts the batches of one pass, as `Rows.batch_count` does."""
        return self.rows.at(self.rows.index[: len(self)]).batch_count(size)

    def share(self, fraction: float) -> Self:
        """Draws a fraction of the rows for each run, as `Rows.share` does."""
        count = max(1, round(fraction * len(self)))
        if count >= len(self):
            return self
        drawn = self._orders()[:, :count]
        in_dataset_order = torch.from_numpy(self.rows.index)[drawn].argsort(dim=1)
        return type(self)(self.rows, self.generators, drawn.gather(1, in_dataset_order))

    def shuffled(self, size: int) -> Iterator[MiniBatch]:
        """Gives one pass of batches, with the runs as their first dimension."""
        starts = [size * n for n in range(1, self.batch_count(size))]
        return map(self._take, self._orders().tensor_split(starts, dim=1))

    def endless(self, size: int) -> Iterator[MiniBatch]:
        """Yields batches without end, reshuffling for each pass."""
        while True:
            yield from self.shuffled(size)

    def _orders(self) -> Tensor:
        orders = torch.stack([torch.randperm(len(self), generator=g) for g in self.generators])
        return orders if self.kept is None else self.kept.gather(1, orders)

    def _take(self, positions: Tensor) -> MiniBatch:
        x, y, _ = self.rows.take(positions.flatten())
        return MiniBatch(x.unflatten(0, positions.shape), y.view(positions.shape), positions)


class StackedOptimizerLoop:
    """Optimises all runs of a stack. Adjacent runs with equal recipes share an `OptimizerLoop`.

    That is sound because every optimiser here updates each weight independently of the others.
    """

    def __init__(self, stack: Stack, recipes: Sequence[Recipe], steps: int) -> None:
        self.steps, self.done = steps, 0
        self._stack = stack
        groups = [(recipe, len(list(runs))) for recipe, runs in groupby(recipes)]
        self._sizes = [size for _, size in groups]
        self._blocks = stack.weights.detach().split(self._sizes)
        self._loops = [
            OptimizerLoop([block], recipe, steps)
            for block, (recipe, _) in zip(self._blocks, groups, strict=True)
        ]

    def may_stop_after(self, steps: int) -> None:
        """Says that early stopping may end the runs after this many steps."""
        for loop in self._loops:
            loop.pace.sure_steps = steps

    def run(
        self, batches: Iterable[MiniBatch], losses: Callable[[MiniBatch], Tensor], on_step: OnStep
    ) -> None:
        """Takes a step on each batch, until the batches or the steps run out.

        `losses` gives one loss for each run. A run that diverges is marked, and affects no other.
        """
        for batch in islice(batches, self.steps - self.done):
            loss = losses(batch)
            self._stack.diverged |= ~loss.isfinite()
            (gradient,) = torch.autograd.grad(loss.sum(), self._stack.weights)
            parts = zip(self._loops, self._blocks, gradient.split(self._sizes), strict=True)
            for loop, block, part in parts:
                block.grad = part
                loop.update()
            self.done += 1
            on_step(self.done / self.steps)
        wait_for(str(self._stack.weights.device))  # callers time the runs
