"""Measures how an untrained module's parameters were drawn, for a recipe's `start`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from unlearnd.contracts.errors import InvalidInput
from unlearnd.graph.trace.source import plain_copy

_VALUES_IN_ALL, _FEWEST_BUILDS, _MOST_BUILDS = 5_000_000, 2, 32
_MOST_VALUES_READ = 100_000
_CHANCE, _LEEWAY = 2.5, 0.03
"""A distribution fits within the first over the root of the values' number, plus the second: that
much lies between a normal distribution and a truncated one."""

Start = dict[str, dict[str, Any]]


def built(build: Callable[[], Any], seed: int) -> nn.Module:
    """Calls `build` with a seed, and leaves torch's generator as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        module = None if isinstance(build, nn.Module) else build()
    if not isinstance(module, nn.Module):
        raise InvalidInput(
            "`build` must be a function or a class that returns your module, untrained, when it is "
            "called without arguments."
        )
    return module


def of_function(build: Callable[[], Any]) -> tuple[Start, list[str]]:
    """Gives the draws of what `build` makes, and the parameters that no draw describes."""
    samples = [_values(built(build, 0))]
    size = sum(values.numel() for values in samples[0].values())
    builds = min(max(_VALUES_IN_ALL // max(size, 1), _FEWEST_BUILDS), _MOST_BUILDS)
    return _described([*samples, *(_values(built(build, seed)) for seed in range(1, builds))])


def of_module(module: nn.Module) -> tuple[Start, list[str]]:
    """Works like `of_function`, for a single untrained module."""
    return _described([_values(module)])


def _values(module: nn.Module) -> dict[str, Tensor]:
    """Gives the parameters by name, without the zeros of an embedding's padding."""
    plain = plain_copy(module)
    values = {name: weight.detach() for name, weight in plain.named_parameters()}
    for path, layer in plain.named_modules():
        name, row = f"{path}.weight".lstrip("."), getattr(layer, "padding_idx", None)
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag) and row is not None and name in values:
            values[name] = torch.cat([values[name][:row], values[name][row + 1 :]])
    return {name: tensor for name, tensor in values.items() if tensor.numel()}


def _described(samples: Sequence[dict[str, Tensor]]) -> tuple[Start, list[str]]:
    draws = {name: _draw([sample[name] for sample in samples]) for name in samples[0]}
    return {name: d for name, d in draws.items() if d}, [n for n, d in draws.items() if not d]


def _draw(tensors: Sequence[Tensor]) -> dict[str, Any] | None:
    """Describes one parameter by its values in each build. None if no simple draw gives them."""
    stride = 1 + tensors[0].numel() * len(tensors) // _MOST_VALUES_READ
    values = torch.stack([tensor.flatten()[::stride] for tensor in tensors]).double()
    if values.min() == values.max():
        return {"mean": float(f"{values[0, 0]:.7g}")}
    mean, std, count = float(values.mean()), float(values.std()), values.numel()
    if len(values) > 1 and _repeats_itself(values):
        return None
    if abs(mean) < 4 * std / math.sqrt(count):
        mean, std = 0.0, float(values.square().mean().sqrt())
    found = {"mean": float(f"{mean:.3g}"), "std": float(f"{std:.3g}")}
    if _is_orthogonal(tensors[0]):
        return found | {"distribution": "orthogonal"}
    standard = ((values.flatten() - mean) / std).sort().values
    shares = (torch.arange(count) + 0.5) / count
    distances = {
        "normal": float((torch.special.ndtr(standard) - shares).abs().max()),
        "uniform": float(((standard / math.sqrt(12) + 0.5).clamp(0, 1) - shares).abs().max()),
    }
    nearest = min(distances, key=distances.__getitem__)
    fits = distances[nearest] < _CHANCE / math.sqrt(count) + _LEEWAY
    return found | {"distribution": nearest} if fits else None


def _repeats_itself(values: Tensor) -> bool:
    """Tells whether most of the values' spread is the same in every build, which is a row."""
    return bool(values.var(dim=0).mean() < values.var() / 4)


def _is_orthogonal(tensor: Tensor) -> bool:
    if tensor.ndim < 2 or min(tensor.flatten(1).shape) < 2:
        return False
    matrix = tensor.flatten(1)
    some = (matrix if len(matrix) <= matrix.shape[1] else matrix.T)[:16]
    products = some @ some.T
    return torch.allclose(products / products[0, 0], torch.eye(len(some)), atol=1e-4)
