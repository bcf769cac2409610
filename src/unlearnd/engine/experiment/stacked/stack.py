"""The weights of many runs in one tensor, and one network that computes with all of them."""

import copy
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.nn import functional as F

from unlearnd.engine.models import work
from unlearnd.engine.models.modes import evaluating
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.training.loop import seeded
from unlearnd.engine.training.rows import MiniBatch, Rows
from unlearnd.engine.training.vectors import assign, flat

_VALUES_A_BATCH = 2**20


class Stack:
    """Many runs of one model. Its weights and buffers have the runs as their first dimension."""

    def __init__(self, model: TaskModel, seeds: Sequence[int]) -> None:
        """Each run begins as a copy of `model`."""
        self.seeds = seeds
        self.generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        self.template = _with_rows_innermost(model)
        self._model = copy.deepcopy(model)
        self._shapes = {key: weight.shape for key, weight in model.named_parameters()}
        self.weights = flat(model.parameters()).repeat(len(seeds), 1).requires_grad_()
        self.buffers = {
            f"network.{key}": buffer.expand(len(seeds), *buffer.shape).clone()
            for key, buffer in model.network.named_buffers()
        }
        self.diverged = torch.zeros(len(seeds), dtype=torch.bool, device=model.device)

    def __len__(self) -> int:
        return len(self.seeds)

    def __call__(self, x: Tensor, *, shared: bool = False) -> Tensor:
        """Gives the logits. `x` holds a batch for each run or, if `shared`, one batch for all."""

        def one_run(state: dict[str, Tensor], x: Tensor) -> Tensor:
            logits: Tensor = functional_call(self.template, state, (x,))
            return logits

        state = self.named_weights() | self.buffers
        with work.counting(None):
            logits: Tensor = vmap(one_run, in_dims=(0, None if shared else 0))(state, x)
        work.count_pass(logits, logits.shape[1])  # for one run
        return logits

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Gives each run's mean loss over its batch."""
        return self.template.task.loss(logits.mT, targets, "none").mean(1)

    def task_losses(self, batch: MiniBatch) -> Tensor:
        """Runs each run on its own batch, and gives the `losses`."""
        return self.losses(self(batch.x), batch.y)

    def named_weights(self) -> dict[str, Tensor]:
        """Gives views of the weights, by parameter name."""
        parts = self.weights.split([shape.numel() for shape in self._shapes.values()], dim=1)
        shapes = zip(self._shapes.items(), parts, strict=True)
        return {key: part.view(len(self), *shape) for (key, shape), part in shapes}

    @property
    def state(self) -> list[Tensor]:
        """The weights and buffers of all runs. Writing to these changes the stack."""
        return [self.weights.detach(), *self.buffers.values()]

    @torch.no_grad()
    def predict(self, rows: Rows) -> Tensor:
        """Gives each run's logits for the rows, on the CPU. It is safe to call during training."""
        size = max(8, _VALUES_A_BATCH // (len(self) * values_a_row(self._model)))
        with evaluating(self.template):
            return torch.cat([self(b.x, shared=True).cpu() for b in rows.in_order(size)], dim=1)

    @torch.no_grad()
    def member(self, run: int) -> TaskModel:
        """Gives one run as an ordinary model. The next call overwrites it: copy it to keep it."""
        assign(list(self._model.parameters()), self.weights[run])
        for key, buffer in self.buffers.items():
            self._model.get_buffer(key).copy_(buffer[run])
        return self._model.eval()

    @torch.no_grad()
    def change_each(self, change: Callable[[int, TaskModel], object]) -> None:
        """Calls `change(run, model)` on each run's model in place, with that run's generator."""
        with seeded(0):
            for run, generator in enumerate(self.generators):
                model = self.member(run)
                torch.set_rng_state(generator.get_state())
                change(run, model)
                generator.set_state(torch.get_rng_state())
                self.weights[run] = flat(model.parameters())
                for key, buffer in self.buffers.items():
                    buffer[run] = model.get_buffer(key)


def values_a_row(model: TaskModel) -> int:
    """Estimates the number of activations that one row produces in a dense network."""
    matrices = [weight for weight in model.parameters() if weight.ndim > 1]
    return sum(sum(weight.shape) for weight in matrices) // 2 + 1


def _with_rows_innermost(model: TaskModel) -> TaskModel:
    """Copies a model so that its Linear layers compute with the batch as the inner dimension.

    A narrow layer leaves the CPU's vector registers half empty; a batch's rows fill them.
    """

    def transposed(layer: nn.Linear, x: Tensor) -> Tensor:
        if x.ndim != 2 or layer.bias is None:
            return F.linear(x, layer.weight, layer.bias)
        return (layer.weight @ x.T).add_(layer.bias[:, None]).T

    model = copy.deepcopy(model)
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.forward = partial(transposed, layer)  # type: ignore[method-assign]
    return model
