"""Runs a program's steps on a tree of layers."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn

from unlearnd.contracts.graph import Program, Step
from unlearnd.contracts.operations import FACTORIES
from unlearnd.graph.run.operations import function_of
from unlearnd.graph.run.values import decode

_FACTORIES = {f"torch.{name}" for name in FACTORIES.split()}


class StepFailed(RuntimeError):
    """A step could not be run on what it was given."""


def at_path(root: nn.Module, path: str) -> Any:
    """Returns the submodule or tensor at a dotted path. The empty path is the root."""
    return reduce(getattr, path.split("."), root) if path else root


class Interpreter:
    """Runs one program. It holds no weights, so copies of a model can share it."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._options = [_with_device(step) for step in program.steps]
        self._functions = [_function(step) for step in program.steps]
        last_use = {used: n for n, step in enumerate(program.steps) for used in step.inputs}
        self._spent: list[list[int]] = [[] for _ in program.steps]
        for used, position in last_use.items():
            if used != program.output:
                self._spent[position].append(used)

    def run(self, root: nn.Module, x: Tensor) -> Any:
        """Runs the steps on a batch, with the layers and tensors of `root`."""
        for path in self._program.eval_layers:
            at_path(root, path).eval()
        results: list[Any] = [x.clone()]  # a step may change it in place
        for step, options, function, spent in zip(
            self._program.steps, self._options, self._functions, self._spent, strict=True
        ):
            args = decode(step.args, results, x.device)
            kwargs = {name: decode(v, results, x.device) for name, v in options.items()}
            try:
                with nullcontext() if step.grad else torch.no_grad():
                    results.append(function(root, *args, **kwargs))
            except (MemoryError, torch.OutOfMemoryError):
                raise
            except Exception as error:
                what = f"{step.op} {step.path or ''}".strip()
                raise StepFailed(f"step {len(results)} ({what}): {error}") from error
            for number in spent:
                results[number] = None
        return results[self._program.output]


def _with_device(step: Step) -> dict[str, Any]:
    """Gives a step's keyword arguments. A tensor made from sizes alone gets the batch's device."""
    has_a_size = len(step.args) > 2 or "size" in step.kwargs
    if step.op in _FACTORIES or (step.op == "torch.normal" and has_a_size):
        return step.kwargs | {"device": {"constant": "device"}}
    return step.kwargs


def _function(step: Step) -> Callable[..., Any]:
    path = step.path
    if path is None:
        function = function_of(step.op)
        return lambda _, /, *args, **kwargs: function(*args, **kwargs)
    if step.op == "layer":
        return lambda root, /, *args, **kwargs: at_path(root, path)(*args, **kwargs)
    return lambda root, /: at_path(root, path)
