"""The optimiser loop that every method shares."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Protocol, Self

import torch
from torch import Tensor, nn, optim

from unlearnd.contracts.errors import Diverged
from unlearnd.contracts.methods import BatchNormMode
from unlearnd.contracts.recipe import ADAM_BETAS, SGD_MOMENTUM, Optimizer, Recipe, Schedule
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.models.generators import gpus_in_use
from unlearnd.engine.training.muon import Muon
from unlearnd.engine.training.pace import Pace
from unlearnd.engine.training.rows import MiniBatch, Rows
from unlearnd.engine.training.schedules import rate_factor, recipe_rate_factor
from unlearnd.engine.training.splitter import Splitter

OnStep = Callable[[float], None]
"""A progress callback, given the share of the work that is done. It may raise to stop the work."""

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


class OptimizerLoop:
    """Runs an optimiser with its learning-rate schedule for a known number of steps."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        optimizer: Optimizer,
        lr: float,
        steps: int,
        *,
        schedule: Schedule = "constant",
        momentum: float = SGD_MOMENTUM,
        nesterov: bool = False,
        betas: tuple[float, float] = ADAM_BETAS,
        weight_decay: float = 0.0,
        clip_grad_norm: float | None = None,
        lr_factors: Mapping[Tensor, Tensor] | None = None,
        part: tuple[float, float] = (0, 1),
    ) -> None:
        """`lr_factors` maps a parameter to element-wise multipliers of its learning rate.

        The steps cover `part` of the schedule, for a training that is run in stages.
        """
        self.steps, self.done, self.pace = steps, 0, Pace(steps)
        self._scheduled = steps / (part[1] - part[0])
        self._before = part[0] * self._scheduled
        self._lr_factors = lr_factors or {}
        self._anchors: Mapping[Tensor, Tensor] = {}
        self._decay_to_init = 0.0
        self._unread_losses = torch.zeros(())
        self._splitter = Splitter()
        self._lr, self._clip_grad_norm = lr, clip_grad_norm
        self._rate: Callable[[float, float], float] = partial(rate_factor, schedule)
        self._optimizer: optim.Optimizer
        match optimizer:
            case "sgd":
                self._optimizer = optim.SGD(
                    parameters,
                    lr,
                    momentum,
                    weight_decay=weight_decay,
                    nesterov=nesterov,
                    fused=True,
                )
            case "adam":
                self._optimizer = optim.Adam(
                    parameters, lr, betas, weight_decay=weight_decay, fused=True
                )
            case "adamw":
                self._optimizer = optim.AdamW(
                    parameters, lr, betas, weight_decay=weight_decay, fused=True
                )
            case "rmsprop":
                self._optimizer = optim.RMSprop(parameters, lr, weight_decay=weight_decay)
            case "adadelta":
                self._optimizer = optim.Adadelta(parameters, lr, weight_decay=weight_decay)
            case "muon":
                self._optimizer = Muon(parameters, lr, weight_decay)

    @classmethod
    def by_recipe(
        cls,
        parameters: Iterable[Tensor],
        recipe: Recipe,
        steps: int,
        part: tuple[float, float] = (0, 1),
        *,
        anchors: Mapping[Tensor, Tensor],
    ) -> Self:
        """Builds the loop with a recipe's optimiser, and with its schedule fitted to `steps`.

        `anchors` holds what the recipe's `decay_to_init` draws each parameter to.
        """
        loop = cls(
            parameters,
            recipe.optimizer,
            recipe.lr,
            steps,
            momentum=recipe.momentum,
            nesterov=recipe.nesterov,
            betas=recipe.betas,
            weight_decay=recipe.weight_decay,
            clip_grad_norm=recipe.clip_grad_norm,
            part=part,
        )
        loop._rate = partial(recipe_rate_factor, recipe)
        loop._anchors, loop._decay_to_init = anchors, recipe.decay_to_init
        return loop

    def state(self) -> dict[str, Tensor]:
        """Gives the optimiser's moments and counters, by their parameter's position and name."""
        states = self._optimizer.state_dict()["state"].items()
        return {f"{n}.{k}": v for n, state in states for k, v in state.items() if v is not None}

    def resume(self, saved: Mapping[str, Tensor]) -> None:
        """Continues from what `state` gave."""
        parameters = self._optimizer.param_groups[0]["params"]
        states: dict[int, dict[str, Tensor]] = {}
        for key, value in saved.items():
            position, _, name = key.partition(".")
            like = parameters[int(position)]
            # Fused steps pair values by their place in memory, so the strides must be equal.
            own = torch.empty_like(like).copy_(value) if value.ndim else value.clone()
            states.setdefault(int(position), {})[name] = own
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": states})

    def step(self, loss: Tensor) -> None:
        """Backpropagates a loss and takes one optimiser step."""
        self.watch(loss)
        self._optimizer.zero_grad()
        loss.backward()
        self.update()

    def step_on(self, batch: MiniBatch, loss: Callable[[MiniBatch], Tensor]) -> None:
        """Takes one step on a batch's mean loss, in parts if the device's memory is too small."""
        (group,) = self._optimizer.param_groups
        self.watch(self._splitter.backward(batch, loss, group["params"]))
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
                f"Lower `lr` (now {self._lr:g})."
            )

    def update(self) -> None:
        """Takes one optimiser step with the gradients that the parameters hold."""
        factor = self._rate(self._before + self.done, self._scheduled)
        for weight, anchor in self._anchors.items():
            if weight.requires_grad and weight.grad is not None:
                weight.grad.add_(weight.detach() - anchor, alpha=self._decay_to_init)
        for group in self._optimizer.param_groups:
            group["lr"] = self._lr * factor
            if self._clip_grad_norm:
                nn.utils.clip_grad_norm_(group["params"], self._clip_grad_norm)
        # The step is scaled, not the gradient: Adam would undo that.
        starts = {weight: weight.detach().clone() for weight in self._lr_factors}
        self._optimizer.step()
        for weight, factors in self._lr_factors.items():
            weight.data.copy_(starts[weight].lerp_(weight.data, factors))
        self.done += 1
        self.pace.note(self.done)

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


class LoopSettings(Protocol):
    """The parameters of a method that `fit` reads."""

    @property
    def optimizer(self) -> Optimizer:
        """The optimiser's name."""

    @property
    def lr(self) -> float:
        """The learning rate."""

    @property
    def epochs(self) -> int:
        """The number of passes over the rows."""

    @property
    def batch_size(self) -> int:
        """The number of rows in a batch."""

    @property
    def batch_norm(self) -> BatchNormMode:
        """Whether BatchNorm's statistics are updated or frozen."""


def fit(
    model: Classifier,
    rows: Rows,
    settings: LoopSettings,
    loss: Callable[[MiniBatch], Tensor],
    on_step: OnStep,
    extra_parameters: Iterable[Tensor] = (),
    lr_factors: Mapping[Tensor, Tensor] | None = None,
) -> None:
    """Minimises `loss` over the rows at a constant learning rate, changing the model in place.

    `extra_parameters` are trained along with the model's. For `lr_factors`, see `OptimizerLoop`.
    """
    steps = steps_for(rows, settings.batch_size, settings.epochs)
    parameters = [*model.parameters(), *extra_parameters]
    model.start_training(settings.batch_norm)
    loop = OptimizerLoop(parameters, settings.optimizer, settings.lr, steps, lr_factors=lr_factors)
    loop.run(rows.endless(settings.batch_size), loss, on_step)
