"""Follows one forward pass, to learn which weights it reads and where the network can be cut."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode

from unlearnd.engine.models.modes import freezing
from unlearnd.engine.models.task_model import TaskModel


@dataclass(frozen=True)
class LayerCut:
    """A layer at which the network splits in two: no skip connection passes around its input."""

    layer: str
    lower: frozenset[str]
    """The `state_dict` keys that are read below it. Empty for the first layer."""
    share: float
    """The share of the network's arithmetic that is done from this layer on."""


@dataclass(frozen=True)
class Dataflow:
    """What a forward pass in eval mode does with a network's weights."""

    cuts: list[LayerCut]
    """From the input upwards. The first restarts the whole network."""
    unused: list[str]
    """The keys of floating-point tensors that the pass never reads, such as an EMA copy's."""


@torch.no_grad()
def trace(model: TaskModel, sample: Tensor) -> Dataflow:
    """Runs the model on a few rows, and reads its dataflow from the operations that it calls."""
    state = model.network.state_dict(keep_vars=True)
    recorder = _Recorder({id(tensor) for tensor in state.values()})
    entries: dict[str, tuple[int, int, int]] = {}

    def enter(path: str, _: nn.Module, inputs: tuple[Any, ...]) -> None:
        # Where the rows are not the first dimension, features cannot be taken row by row.
        if not entries or (inputs and _has_rows(inputs[0], len(sample))):
            entries.setdefault(
                path, (recorder.steps, id(next(iter(inputs), None)), counter.get_total_flops())
            )

    with ExitStack() as stack:
        for path, layer in model.network.named_modules():
            if _may_begin_a_top(layer):
                stack.enter_context(layer.register_forward_pre_hook(partial(enter, path)))
        with _counting_flops(model) as counter, recorder:
            model.eval()(sample)

    first_read = {key: recorder.spans[id(t)][0] for key, t in state.items() if id(t) in recorder}
    cuts = [LayerCut(next(iter(entries), ""), frozenset(), 1.0)]
    for path, (step, features, flops) in entries.items():
        lower = frozenset(key for key, read in first_read.items() if read < step)
        if lower > cuts[-1].lower and recorder.alive_at(step) <= {features}:
            cuts.append(LayerCut(path, lower, 1 - flops / max(1, counter.get_total_flops())))
    return Dataflow(
        cuts,
        [key for key, t in state.items() if key not in first_read and t.is_floating_point()],
    )


@contextmanager
def _counting_flops(model: nn.Module) -> Iterator[FlopCounterMode]:
    # Under `no_grad` alone, torch's counter fails on a layer that reads a view of a parameter.
    with freezing(model.parameters()), FlopCounterMode(display=False) as counter, torch.no_grad():
        yield counter


def flops_per_row(model: TaskModel, sample: Tensor) -> float:
    """Counts the floating-point operations of one row's forward pass, in eval mode."""
    with _counting_flops(model) as counter:
        model.eval()(sample)
    return float(counter.get_total_flops() / len(sample))


def cut_named(cuts: Sequence[LayerCut], layer: str) -> LayerCut | None:
    """Finds the cut at a layer, or the first one inside a block."""
    return next((cut for cut in cuts if f"{cut.layer}.".startswith(f"{layer}.")), None)


def _has_rows(value: object, rows: int) -> bool:
    return isinstance(value, Tensor) and value.ndim > 1 and len(value) == rows


def _may_begin_a_top(layer: nn.Module) -> bool:
    """Tells whether a cut may lie at a layer. BatchNorm stays with the layer before it."""
    has_weights = next(layer.parameters(recurse=False), None) is not None
    return has_weights and not isinstance(layer, _BatchNorm)


class _Recorder(TorchFunctionMode):
    """Notes the first and the last step of each weight, and of each tensor that depends on one."""

    def __init__(self, weights: set[int]) -> None:
        super().__init__()
        self.steps = 0
        self.spans: dict[int, list[int]] = {}
        self._weights = weights
        self._kept: list[Tensor] = []  # so that no id is used twice

    def __contains__(self, tensor_id: int) -> bool:
        return tensor_id in self.spans

    def alive_at(self, step: int) -> set[int]:
        """Gives the ids of the tensors that cross from before this step to it or beyond."""
        return {key for key, (first, last) in self.spans.items() if first < step <= last}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        written = list(_tensors(args[0] if func is Tensor.__setitem__ else result))
        read = [id(t) for t in _tensors((args, list((kwargs or {}).values())))]
        read = [key for key in read if key in self.spans or key in self._weights]
        if written and read:  # asking for a shape or a type reads no values
            self._kept += written
            for key in (*read, *map(id, written)):
                self.spans.setdefault(key, [self.steps, self.steps])[1] = self.steps
            self.steps += 1
        return result


def _tensors(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)


@contextmanager
def on_input(model: TaskModel, layer: str, hook: Callable[[Tensor], object]) -> Iterator[None]:
    """Calls `hook` with a layer's input whenever the layer runs."""

    def call(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        hook(inputs[0])

    was_fast = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # it passes nested tensors between layers
    try:
        with model.network.get_submodule(layer).register_forward_pre_hook(call):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fast)


class _Reached(BaseException):
    """Ends a forward pass at a layer, and carries its input. No network may catch it."""


def _stop(features: Tensor) -> None:
    raise _Reached(features)


def input_of(model: TaskModel, layer: str, x: Tensor) -> Tensor:
    """Runs the model on a batch as far as `layer`, and gives what that reads."""
    try:
        with on_input(model, layer, _stop):
            model(x)
    except _Reached as reached:
        features: Tensor = reached.args[0][: len(x)]
        return features
    raise AssertionError(f"{layer} did not run")
