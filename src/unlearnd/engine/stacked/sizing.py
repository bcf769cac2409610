"""Whether a model's runs can be stacked, and how many at a time."""

import torch
from torch import nn
from torch.nn.modules.conv import _ConvNd

from unlearnd.engine.classifier import Classifier
from unlearnd.engine.rows import Rows
from unlearnd.engine.stacked.stack import Stack, values_a_row

FEWEST_RUNS = 3
"""A stack's step has about twice the overhead of an ordinary one."""

_MOST_RUNS = 1000
_MOST_PARAMETERS = 50_000  # beyond this a step is mostly arithmetic, which stacking does not save
_MOST_VALUES = 2**23
_MOST_POSITIONS = 2**25  # each run holds its own order of the rows


def most_runs(model: Classifier, rows: Rows, batch_size: int) -> int:
    """How many runs fit into one stack: 1 for a model that does not stack, or would not gain."""
    parameters = sum(weight.numel() for weight in model.parameters())
    if parameters > _MOST_PARAMETERS or not _stacks(model, rows):
        return 1
    a_row = values_a_row(model) + rows.inputs[0].size
    values = parameters + min(batch_size, len(rows)) * a_row
    return max(1, min(_MOST_RUNS, _MOST_VALUES // values, _MOST_POSITIONS // len(rows)))


def _stacks(model: Classifier, rows: Rows) -> bool:
    """Found by trying a step. Dropout fails it, since it cannot draw from each run's generator."""
    if any(isinstance(layer, _ConvNd | nn.RNNBase) for layer in model.modules()):
        return False  # batched, these are slower than one by one
    if any(not w.requires_grad or w.dtype != torch.float32 for w in model.parameters()):
        return False
    stack, x = Stack(model, [0, 1]), next(rows.in_order(4)).x
    stack.template.start_training()
    # An optimiser skips weights that have no gradient, and a stack's has no way to.
    weights = {k: w.detach().requires_grad_() for k, w in stack.template.named_parameters()}
    try:
        stack(torch.stack([x, x])).sum().backward()
        logits = torch.func.functional_call(stack.template, weights, (x,))
        torch.autograd.grad(logits.sum(), list(weights.values()))
    except (RuntimeError, ValueError, TypeError, NotImplementedError):
        return False
    return True
