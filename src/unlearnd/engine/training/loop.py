"""The optimiser loop that every method shares."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice

import torch
from torch import Tensor, nn

from unlearnd.contracts.errors import Diverged
from unlearnd.contracts.methods import Amnesiac
from unlearnd.contracts.methods.base import ForgetTraining, RetainTraining
from unlearnd.contracts.recipe import Optimizer, Recipe, Schedule
from unlearnd.contracts.recipe_parts import ParameterGroup
from unlearnd.engine.models.inspection import gpus_in_use
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.training.optimizers import optimizer_for, set_momentum
from unlearnd.engine.training.pace import Pace
from unlearnd.engine.training.rows import MiniBatch, Rows
from unlearnd.engine.training.schedules import recipe_rate_factor
from unlearnd.engine.training.splitter import Splitter

OnStep = Callable[[float], None]
"""A progress callback, given the share of the work that is done. It may raise to stop the work."""
LoopSettings = RetainTraining | ForgetTraining | Amnesiac
"""The parameters of a method that `fit` can run."""

_STEPS_BETWEEN_READINGS = 50


def no_progress(fraction: float) -> None:
    """Ignores progress: the default `OnStep`."""


def portion(on_step: OnStep, start: float, end: float) -> OnStep:
    """Maps a subtask's progress onto the range from `start` to `end` of the whole."""
    return lambda fraction: on_step(start + (end - start) * fraction)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds torch's generator for a block, and restores it afterwards.

    Methods draw all their randomness from that generator, so this fixes a whole run.
    """
    with torch.random.fork_rng(devices=gpus_in_use()):
        torch.manual_seed(seed)
        yield


def simple_recipe(
    optimizer: Optimizer, lr: float, schedule: Schedule = "constant", weight_decay: float = 0.0
) -> Recipe:
    """Gives a method's own optimiser settings as the recipe that an `OptimizerLoop` takes."""
    return Recipe.model_construct(
        optimizer=optimizer, lr=lr, schedule=schedule, weight_decay=weight_decay, epochs=1
    )


class OptimizerLoop:
    """Runs an optimiser with its learning-rate schedule for a known number of steps."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        recipe: Recipe,
        steps: int,
        *,
        anchors: Mapping[Tensor, Tensor] | None = None,
        groups: Mapping[Tensor, ParameterGroup] | None = None,
        lr_factors: Mapping[Tensor, Tensor] | None = None,
        part: tuple[float, float] = (0, 1),
        size: Callable[[Tensor], int] = len,
    ) -> None:
        """Builds the recipe's optimiser, and fits its schedule to `steps`.

        `anchors` holds what the recipe's `decay_to_init` draws each parameter to, and `groups`
        comes from `groups_of`. `lr_factors` maps a parameter to element-wise multipliers of its
        learning rate. The steps cover `part` of the schedule, for a training that is run in stages.
        `size` is the model's `batch_size`, by which the parts of a split batch are weighed.
        """
        self.steps, self.done, self.pace = steps, 0, Pace(steps)
        self._recipe = recipe
        self._scheduled = steps / (part[1] - part[0])
        self._before = part[0] * self._scheduled
        self._anchors = anchors or {}
        self._lr_factors = lr_factors or {}
        self._unread_losses = torch.zeros(())
        self._splitter = Splitter(recipe.gradient_accumulation_steps)
        self._size = size
        self._optimizer, self._groups = optimizer_for(parameters, recipe, groups or {})
        self._parameters = [w for group in self._optimizer.param_groups for w in group["params"]]

    def state(self) -> dict[str, Tensor]:
        """Gives the optimiser's moments and counters, by their parameter's position and name."""
        states = self._optimizer.state_dict()["state"].items()
        return {f"{n}.{k}": v for n, state in states for k, v in state.items() if v is not None}

    def resume(self, saved: Mapping[str, Tensor]) -> None:
        """Continues from what `state` gave."""
        states: dict[int, dict[str, Tensor]] = {}
        for key, value in saved.items():
            position, _, name = key.partition(".")
            like = self._parameters[int(position)]
            # Fused steps pair values by their place in memory, so the strides must be equal.
            own = torch.empty_like(like).copy_(value) if value.ndim else value.clone()
            states.setdefault(int(position), {})[name] = own
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": states})

    def step_on(self, batch: MiniBatch, loss: Callable[[MiniBatch], Tensor]) -> None:
        """Takes one step on a batch's mean loss, in parts if the device's memory is too small."""
        self.watch(self._splitter.backward(batch, loss, self._parameters, self._size))
        self.update()

    def watch(self, loss: Tensor) -> None:
        """Raises `Diverged` if the loss is not finite.

        Reading a loss on a GPU makes the host wait, so there the losses are summed and read at
        intervals.
        """
        if not loss.is_cpu:
            loss = self._unread_losses = self._unread_losses + loss.detach()
            if (self.done + 1) % _STEPS_BETWEEN_READINGS and self.done + 1 < self.steps:
                return
        if not math.isfinite(value := loss.item()):
            raise Diverged(
                f"The run diverged: the loss is {value} at step {self.done + 1} of {self.steps}. "
                f"Lower `lr` (now {self._recipe.lr:g})."
            )

    def update(self) -> None:
        """Takes one optimiser step with the gradients that the parameters hold."""
        if (scale := self._recipe.gradient_scale) != 1:
            for gradient in (w.grad for w in self._parameters if w.grad is not None):
                gradient.mul_(scale)
        for weight, anchor in self._anchors.items():
            if weight.requires_grad and weight.grad is not None:
                weight.grad.add_(weight.detach() - anchor, alpha=self._recipe.decay_to_init)
        self._follow_schedule()
        if self._recipe.clip_grad_norm:
            nn.utils.clip_grad_norm_(self._parameters, self._recipe.clip_grad_norm)
        # The step is scaled, not the gradient: Adam would undo that.
        starts = {weight: weight.detach().clone() for weight in self._lr_factors}
        self._optimizer.step()
        for weight, factors in self._lr_factors.items():
            weight.data.copy_(starts[weight].lerp_(weight.data, factors))
        self.done += 1
        self.pace.note(self.done)

    def _follow_schedule(self) -> None:
        recipe, now = self._recipe, (self._before + self.done, self._scheduled)
        for settings, group in zip(self._optimizer.param_groups, self._groups, strict=True):
            factor = group.curve.at(*now) if group.curve else recipe_rate_factor(recipe, *now)
            settings["lr"] = recipe.lr * group.lr_factor * factor
            if recipe.momentum_curve:
                set_momentum(settings, recipe.momentum_curve.at(*now))

    def run(
        self, batches: Iterable[MiniBatch], loss: Callable[[MiniBatch], Tensor], on_step: OnStep
    ) -> None:
        """Takes a step on each batch, until the batches or the steps run out."""
        for batch in islice(batches, self.steps - self.done):
            self.step_on(batch, loss)
            on_step(self.done / self.steps)


def steps_for(rows: Rows, batch_size: int, epochs: float) -> int:
    """Gives the number of steps in `epochs` passes over the rows, at least one."""
    return max(1, round(epochs * rows.batch_count(batch_size)))


def sure_steps(steps: int, rows: Rows, recipe: Recipe) -> int:
    """Gives how many of a training's steps run before early stopping can end it."""
    return min(steps, steps_for(rows, recipe.batch_size, recipe.patience or recipe.epochs))


def task_loss(model: TaskModel) -> Callable[[MiniBatch], Tensor]:
    """Gives the function that computes a model's usual training loss on a batch."""
    return lambda batch: model.loss(batch.x, batch.y)


def fit(
    model: TaskModel,
    rows: Rows,
    settings: LoopSettings,
    loss: Callable[[MiniBatch], Tensor],
    on_step: OnStep,
    extra_parameters: Iterable[Tensor] = (),
    lr_factors: Mapping[Tensor, Tensor] | None = None,
    schedule: Schedule = "constant",
) -> None:
    """Minimises `loss` over the rows, changing the model in place.

    `extra_parameters` are trained along with the model's. For `lr_factors`, see `OptimizerLoop`.
    """
    steps = steps_for(rows, settings.batch_size, settings.epochs)
    parameters = [*model.parameters(), *extra_parameters]
    model.start_training(settings.batch_norm)
    parts = {"gradient_accumulation_steps": model.accumulation_steps}
    recipe = simple_recipe(settings.optimizer, settings.lr, schedule).model_copy(update=parts)
    loop = OptimizerLoop(parameters, recipe, steps, lr_factors=lr_factors, size=model.batch_size)
    loop.run(rows.endless(settings.batch_size), loss, on_step)
