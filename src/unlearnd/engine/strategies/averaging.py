"""Averages the weights of networks that were trained from one start, one network at a time."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.training.rows import Rows

_ROWS_FOR_STATISTICS, _ROWS_A_BATCH = 512, 64


def changeable_keys(model: TaskModel, frozen: Sequence[str]) -> list[str]:
    """Lists the parameters that training may change, and the buffers. A tied one is listed once."""
    fixed = model.parameters_under(frozen)
    keys: dict[Tensor, str] = {}
    for key, tensor in model.network.state_dict(keep_vars=True).items():
        if not isinstance(tensor, nn.Parameter) or (tensor.requires_grad and tensor not in fixed):
            keys.setdefault(tensor, key)
    return list(keys.values())


class RunningMean:
    """The mean of state dicts, in the memory of one.

    A value that is equal in all of them keeps its bits, so the ledger can tell which tensors
    training has moved. Integers, such as counters of steps, are those of the first.
    """

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._count = 0

    def add(self, state: Mapping[str, Tensor]) -> None:
        """Adds one state dict to the mean."""
        self._count += 1
        for key, tensor in state.items():
            if key not in self.tensors:
                is_float = tensor.is_floating_point()
                dtype = torch.promote_types(tensor.dtype, torch.float32) if is_float else None
                self.tensors[key] = tensor.to(dtype=dtype, copy=True)
            elif tensor.is_floating_point():
                self.tensors[key] += (tensor - self.tensors[key]).div_(self._count)


@torch.no_grad()
def measure_batch_norms(model: TaskModel, rows: Rows) -> None:
    """Sets BatchNorm's running statistics to those of the first rows, which are a random sample.

    The mean of the shards' statistics does not describe the mean of their weights (Izmailov et al.,
    2018). Unlike torch's `update_bn`, this resets nothing: a network may never update a layer.
    """
    if not (momenta := {norm: norm.momentum for norm in model.batch_norms() if norm.momentum != 0}):
        return
    model.start_training()
    batches = rows.at(rows.index[:_ROWS_FOR_STATISTICS]).shuffled(_ROWS_A_BATCH)
    for count, batch in enumerate(batches, start=1):
        for norm in momenta:
            norm.momentum = 1 / count
        model.loss(batch.x, batch.y)
    for norm, momentum in momenta.items():
        norm.momentum = momentum
    model.eval()
