"""Whether a model's runs can be stacked, and how many at a time."""

from typing import get_args

import torch
from torch import nn
from torch.nn.modules.conv import _ConvNd

from unlearnd.contracts.methods import BatchNormMode
from unlearnd.engine.experiment.stacked.stack import Stack, values_a_row
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.training.rows import Rows

FEWEST_RUNS = 3
"""The smallest stack that saves time: its step has about twice the usual overhead."""

_MOST_RUNS = 1000
_MOST_PARAMETERS = 50_000  # beyond this a step is mostly arithmetic, which stacking does not save
_MOST_VALUES = 2**23  # in one step
_MOST_OUTPUTS = 2**25  # of all runs on a whole set of rows
_FEWEST_ROWS_COUNTED = 1000


def most_runs(model: TaskModel, rows: Rows, batch_size: int) -> int:
    """Gives how many runs fit in one stack: 1 for a model that cannot stack, or would not gain."""
    weights = list(model.parameters())
    parameters = sum(weight.numel() for weight in weights)
    slower_batched = any(isinstance(layer, _ConvNd | nn.RNNBase) for layer in model.modules())
    plain = all(weight.requires_grad and weight.dtype == torch.float32 for weight in weights)
    if parameters > _MOST_PARAMETERS or slower_batched or not plain:
        return 1
    sample = rows.at(rows.index[:4])
    try:
        outputs = _try_a_step(model, sample)
    except Exception:  # a user's network can raise anything; it then runs unstacked
        return 1
    a_step = parameters + min(batch_size, len(rows)) * (values_a_row(model) + rows.inputs[0].size)
    a_pass = max(len(rows), _FEWEST_ROWS_COUNTED) * outputs
    return max(1, min(_MOST_RUNS, _MOST_VALUES // a_step, _MOST_OUTPUTS // a_pass))


def _try_a_step(model: TaskModel, sample: Rows) -> int:
    """Raises if the model cannot run stacked, and else gives its number of outputs.

    Dropout raises, because it cannot draw from each run's generator.
    """
    stack, x = Stack(model, [0, 1]), next(sample.in_order(len(sample))).x
    for mode in get_args(BatchNormMode):
        stack.template.start_training(mode)
        stack(torch.stack([x, x])).sum().backward()
    # Raises for a weight without a gradient: an optimiser skips it, but a stack's cannot.
    alone = stack.member(0).train()
    torch.autograd.grad(alone(x).sum(), list(alone.parameters()))
    return stack.predict(sample).shape[-1]
