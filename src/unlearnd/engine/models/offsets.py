"""Finds the tensors that a traced network only adds to others, such as a global mean.

A graph does not say how its owner's code set them, and a wrong start is slow to train away.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from torch import Tensor, nn

from unlearnd.contracts.architectures import Architecture
from unlearnd.contracts.graph import Graph, LooseTensor
from unlearnd.data.arrays import Index
from unlearnd.data.dataset import PreparedDataset
from unlearnd.engine.tasks import task_named
from unlearnd.graph.run.values import stored_values

_ADDING = {"add", "add_", "iadd"}
_SELECTING = {"getitem", "index_select", "squeeze", "unsqueeze", "view", "reshape", "expand"}
_ROUNDING = 0.002
"""A value is taken for a mean if it differs from it by at most this share."""
_DRIFT = 0.5
"""How far training may move a parameter from the mean, in deviations of the labels."""
_FROM_OTHER_ROWS = 0.02
"""How far the mean may lie from that of the owner's rows, as a share."""


def with_offsets(
    graph: Architecture,
    data: PreparedDataset,
    retain: Index,
    uploaded: Callable[[], Mapping[str, Tensor]],
) -> Architecture:
    """Marks how a fresh start sets each of a graph's offsets: to the labels' mean, or to zero.

    `uploaded` gives the state of the owner's network, which is empty if the service trains it.
    """
    if not isinstance(graph, Graph):
        return graph
    tensors = dict(graph.tensors)
    predicts_numbers = not task_named(data.summary.task).has_probabilities
    for path, tensor in graph.tensors.items():
        is_flat = tensor.dtype == "float32" and sum(side > 1 for side in tensor.shape) < 2
        if tensor.start or tensor.kind == "constant" or not (is_flat and _is_added(graph, path)):
            continue
        if predicts_numbers and math.prod(tensor.shape) == 1:
            value = uploaded().get(path, stored_values(tensor) if tensor.data else None)
            if value is not None and _is_the_mean(tensor, float(value), data, retain):
                tensors[path] = tensor.model_copy(update={"start": "label_mean", "data": None})
                continue
        if tensor.kind == "parameter":
            tensors[path] = tensor.model_copy(update={"start": "zero"})
    return graph.model_copy(update={"tensors": tensors})


def _is_added(graph: Graph, path: str) -> bool:
    """Tells whether the network does nothing with a tensor's values but add them to others."""
    own: set[int] = set()
    is_added = False
    for number, step in enumerate(graph.eval.steps, start=1):
        name = step.op.rpartition(".")[2]
        if step.op == "tensor" and step.path == path:
            own.add(number)
        elif own.intersection(step.inputs):
            if name in _SELECTING:
                own.add(number)
            elif name not in _ADDING:
                return False
            is_added |= name in _ADDING
    return is_added


def _is_the_mean(tensor: LooseTensor, value: float, data: PreparedDataset, retain: Index) -> bool:
    if tensor.kind == "buffer":
        taken_over = (data.targets, data.targets[data.train], data.targets[retain])
        return any(math.isclose(value, _mean(labels), rel_tol=_ROUNDING) for labels in taken_over)
    labels = data.targets[retain]
    return abs(value - _mean(labels)) < min(_DRIFT * float(labels.std()), abs(_mean(labels)) / 2)


def _mean(labels: np.ndarray) -> float:
    return float(labels.mean(dtype=np.float64))


def _means_in(graph: Architecture) -> dict[str, LooseTensor]:
    tensors = graph.tensors if isinstance(graph, Graph) else {}
    return {path: tensor for path, tensor in tensors.items() if tensor.start == "label_mean"}


def label_mean(graph: Architecture, data: PreparedDataset, retain: Index) -> float | None:
    """Gives the retained rows' mean label, if a fresh start needs it."""
    return _mean(data.targets[retain]) if _means_in(graph) else None


@contextmanager
def starting_at(mean: float | None, network: nn.Module, graph: Architecture) -> Iterator[None]:
    """Sets the tensors that stand for the labels' mean, around a block that sets up a start.

    The block may give such a parameter another value, unless that is only the owner's old mean.
    """
    if mean is None:
        yield
        return
    means, state = _means_in(graph), network.state_dict()
    for path in means:
        state[path].fill_(mean)
    yield
    for path, tensor in means.items():
        is_old = math.isclose(float(state[path]), mean, rel_tol=_FROM_OTHER_ROWS)
        if is_old or tensor.kind == "buffer":
            state[path].fill_(mean)
