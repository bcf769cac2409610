"""Trains a stack by a recipe, as `engine.training` trains one model."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.experiment.stacked.loop import (
    OptimizerSettings,
    StackedOptimizerLoop,
    StackedRows,
)
from unlearnd.engine.experiment.stacked.stack import Stack
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, no_progress, seeded, steps_for, sure_steps
from unlearnd.engine.training.rows import MiniBatch, Rows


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

    The recipes may differ only in their `OptimizerSettings`. See `stack_key` for what else.
    """
    recipe, batches = recipes[0], StackedRows(rows, stack.generators)
    settings = [
        OptimizerSettings(r.optimizer, r.lr, r.weight_decay, r.schedule, r.momentum)
        for r in recipes
    ]
    steps = steps_for(rows, recipe.batch_size, epochs or recipe.epochs)
    loop = StackedOptimizerLoop(stack, settings, steps)
    stopping = None
    if recipe.patience and validation:
        stopping = _EarlyStopping(stack, validation, recipe.patience)
        loop.may_stop_after(sure_steps(steps, rows, recipe))

    def losses(batch: MiniBatch) -> Tensor:
        return stack.losses(stack(batch.x), batch.y)

    stack.template.start_training()
    while loop.done < steps and (stopping is None or stopping.running.any()):
        loop.run(batches.shuffled(recipe.batch_size), losses, on_step)
        if stopping:
            stopping.end_epoch()
    if stopping:
        stopping.restore_best()


def restart(stack: Stack, inputs: UnlearningInputs) -> None:
    """Reinitialises every run, each from its own generator."""
    stack.change_each(lambda _, model: model.load_state_dict(inputs.factory.fresh().state_dict()))


def train_stack_from_start(
    inputs: UnlearningInputs, seeds: Sequence[int], on_step: OnStep = no_progress
) -> Stack:
    """Trains one stack that holds, for each seed, the model that `train_from_start` gives."""
    recipe = inputs.factory.recipe
    assert recipe is not None
    with seeded(0):
        stack = Stack(inputs.factory.fresh(), seeds)
    restart(stack, inputs)
    train_stack(stack, inputs.retain, [recipe] * len(seeds), on_step, validation=inputs.validation)
    return stack
