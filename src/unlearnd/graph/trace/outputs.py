"""Finds the logits in what `forward` returns, which may differ between its modes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from unlearnd.contracts.errors import some
from unlearnd.graph.trace.refusals import Unsupported

OutputPath = tuple[object, ...]
"""The keys, positions or attributes that lead to a tensor in an output."""

_MAIN_NAMES = ("logits", "logit", "out", "output", "main")


def logits_at(output: Any, paths: list[OutputPath]) -> Tensor:
    """Takes the tensor at one path of an output, or the mean of those at several."""
    found = _tensors_by_path(output)
    first, *others = (found[path] for path in paths)
    return sum(others, first) / len(paths) if others else first


def paths_in_eval(output: Any, model: nn.Module, rows: int, classes: int) -> list[OutputPath]:
    """Lists the paths that may hold the logits. The first is the one to take."""
    found = {p: t for p, t in _tensors_by_path(output).items() if t.is_floating_point()}
    if not found:
        raise Unsupported("`forward` returns no floating-point tensor; return the logits")
    widths = (classes, 1) if classes == 2 else (classes,)
    fitting = [p for p, t in found.items() if t.ndim < 3 and t.numel() / rows in widths]
    named = [p for p in found if p and p[-1] == "logits"]
    named = named or [p for name in _MAIN_NAMES for p in fitting if p and p[-1] == name]
    if named or len(found) == 1:
        return [*named, *found][:1]
    reached = {path: _weights_behind(found[path], model) for path in fitting}
    for path in fitting:  # the others are its features or its probabilities
        if all(reached[path] >= weights for weights in reached.values()):
            return [path]
    if fitting and len(reached[fitting[0]]) == max(map(len, reached.values())):
        return fitting
    raise Unsupported(
        f"`forward` returns {len(fitting)} tensors that could be the logits of {classes} "
        'classes; return the logits alone, or in a dict under "logits"'
    )


def paths_in_training(output: Any, model: nn.Module, in_eval: Tensor) -> list[OutputPath]:
    """Finds what to train: the outputs that come from the same weights as the logits `in_eval`.

    That leaves auxiliary heads out. Two heads that eval mode averages are averaged here too.
    """
    found = _tensors_by_path(output)
    if not (alike := [path for path, tensor in found.items() if tensor.shape == in_eval.shape]):
        raise Unsupported(
            f"in train mode `forward` returns {some(str(tuple(t.shape)) for t in found.values())} "
            f"and no logits of shape {tuple(in_eval.shape)}; return them in both modes"
        )
    if len(alike) == 1:
        return alike
    wanted = _weights_behind(in_eval, model)
    reached = {path: _weights_behind(found[path], model) for path in alike}
    best = min(alike, key=lambda path: len(reached[path] ^ wanted))
    return [best, *(p for p in alike if reached[p] <= wanted and reached[p] - reached[best])]


def _tensors_by_path(value: Any, path: OutputPath = ()) -> dict[OutputPath, Tensor]:
    if isinstance(value, Tensor):
        return {path: value}
    parts: Mapping[Any, Any] = {}
    if isinstance(value, Mapping):
        parts = value
    elif isinstance(value, list | tuple):
        parts = dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    elif dataclasses.is_dataclass(value):
        parts = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "logits"):
        parts = {"logits": value.logits}
    inner = (_tensors_by_path(part, (*path, key)) for key, part in parts.items())
    return {path: tensor for found in inner for path, tensor in found.items()}


def _weights_behind(tensor: Tensor, model: nn.Module) -> set[int]:
    """Gives the ids of the parameters that a tensor has a gradient for."""
    seen: set[torch.autograd.graph.Node] = set()
    waiting = [tensor.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
    leaves = {id(getattr(node, "variable", None)) for node in seen}
    return leaves & set(map(id, model.parameters()))
