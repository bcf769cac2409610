"""Trains a stack by a recipe, as `engine.training` trains one model."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.experiment.stacked.loop import StackedOptimizerLoop, StackedRows
from unlearnd.engine.experiment.stacked.stack import Stack
from unlearnd.engine.training.loop import OnStep, steps_for, sure_steps
from unlearnd.engine.training.rows import Rows


class _EarlyStopping:
    """Stops each run on its own. A stopped run goes on computing, but its updates are discarded."""

    def __init__(self, stack: Stack, validation: Rows, patience: int) -> None:
        self._stack, self._validation, self._patience = stack, validation, patience
        self._labels = torch.from_numpy(validation.labels).expand(len(stack), -1)
        self._best_loss = torch.full((len(stack),), math.inf)
        self._best_state = [tensor.clone() for tensor in stack.state]
        self._epochs_without_gain = torch.zeros(len(stack), dtype=torch.long)
        self._diverged = torch.zeros(len(stack), dtype=torch.bool)

    @property
    def running(self) -> Tensor:
        return (self._epochs_without_gain < self._patience) & ~self._diverged

    def end_epoch(self) -> None:
        losses = self._stack.losses(self._stack.predict(self._validation), self._labels)
        self._diverged |= self.running & (self._stack.diverged.cpu() | ~losses.isfinite())
        gained = self.running & (losses < self._best_loss)
        self._epochs_without_gain = (self._epochs_without_gain + 1) * ~gained
        self._best_loss[gained] = losses[gained]
        for best, now in zip(self._best_state, self._stack.state, strict=True):
            best[gained] = now[gained]

    def restore_best(self) -> None:
        self._stack.diverged.copy_(self._diverged)
        for best, now in zip(self._best_state, self._stack.state, strict=True):
            now.copy_(best)


def train_stack(
    stack: Stack,
    rows: Rows,
    recipes: Sequence[Recipe],
    on_step: OnStep,
    *,
    validation: Rows | None = None,
    epochs: float | None = None,
) -> None:
    """Trains each run by its recipe.

    The recipes may differ only in their optimiser, rate and weight decay; see `stack_key`.
    """
    recipe, batches = recipes[0], StackedRows(rows, stack.generators)
    steps = steps_for(rows, recipe.batch_size, epochs or recipe.epochs)
    loop = StackedOptimizerLoop(stack, recipes, steps)
    stopping = None
    if recipe.patience and validation:
        stopping = _EarlyStopping(stack, validation, recipe.patience)
        loop.may_stop_after(sure_steps(steps, rows, recipe))

    stack.template.start_training()
    while loop.done < steps and (stopping is None or stopping.running.any()):
        loop.run(batches.shuffled(recipe.batch_size), stack.task_losses, on_step)
        if stopping:
            stopping.end_epoch()
    if stopping:
        stopping.restore_best()
