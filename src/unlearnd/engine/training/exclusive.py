"""Finds and resets the weights that only the forget rows use, such as a user's embedding.

No retained row gives them a gradient, so training on those rows would leave them as they are.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from unlearnd.engine.models import work
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.training.inference import inference_batch_size
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import seeded
from unlearnd.engine.training.rows import Rows
from unlearnd.graph.run.values import tensors_in


def exclusive_weights(model: TaskModel, forget: Rows, retain: Rows) -> dict[str, Tensor]:
    """Gives, by parameter, the mask of the weights that forget rows use and no retained row does.

    So changing them changes no retained row's output.
    """
    if not len(forget):
        return {}
    used, kept = _used_by(model, forget), _used_by(model, retain)
    masks = {name: used[name] & ~kept[name] for name in used}
    return {name: mask for name, mask in masks.items() if mask.any()}


@torch.no_grad()
def reset_exclusive(model: TaskModel, inputs: UnlearningInputs) -> None:
    """Gives the weights that only the forget rows use the values of a fresh start."""
    if masks := exclusive_weights(model, inputs.forget, inputs.retain):
        fresh = inputs.factory.fresh().network.state_dict()
        for name, mask in masks.items():
            model.network.get_parameter(name)[mask] = fresh[name][mask]


@torch.enable_grad()
def _used_by(model: TaskModel, rows: Rows) -> dict[str, Tensor]:
    """Marks each weight on which a value that is computed for some row depends."""
    weights = {name: w for name, w in model.network.named_parameters() if w.requires_grad}
    used = {name: torch.zeros_like(weight, dtype=torch.bool) for name, weight in weights.items()}
    model.eval()
    with seeded(0), work.counting(None):
        for batch in rows.in_order(inference_batch_size(model, rows)):
            with _RowValues(batch.x) as values:
                outputs = model(batch.x)
            total = values.total + _random_sum(outputs)
            gradients = torch.autograd.grad(total, [*weights.values()], allow_unused=True)
            for mask, gradient in zip(used.values(), gradients, strict=True):
                if gradient is not None:
                    mask |= gradient.to_dense() != 0
    return used


def _random_sum(values: Tensor) -> Tensor:
    """Sums with random factors, so that the gradients of two values cannot cancel."""
    return (values * (1 + torch.rand_like(values))).sum()


class _RowValues(TorchFunctionMode):
    """Sums every value that a pass computes from both the rows and the weights.

    The output's gradient alone would miss a weight behind a dead ReLU or a clamp.
    """

    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self.total = torch.zeros((), device=x.device)
        self._of_rows = {id(x): x}  # holds the tensors, so that no id is used twice

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if any(id(tensor) in self._of_rows for tensor in tensors_in([args, kwargs])):
            for tensor in self._new(result):
                self.total = self.total + _random_sum(tensor)
        return result

    def _new(self, result: object) -> Iterator[Tensor]:
        for tensor in tensors_in(result):
            self._of_rows[id(tensor)] = tensor
            if tensor.requires_grad and tensor.is_floating_point():
                yield tensor
