"""Builds and loads a large network without writing to memory, which takes most of that time."""

import mmap
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_DRAWS = {"normal_", "uniform_", "kaiming_uniform_"}
_LEAST_BYTES = 2**18


class ZeroWeights(TorchFunctionMode):
    """Fills parameters with zeros where torch would draw them."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        target = args[0] if args else (kwargs or {}).get("tensor")
        if not (isinstance(target, nn.Parameter) and getattr(func, "__name__", "") in _DRAWS):
            return func(*args, **(kwargs or {}))
        if not _is_large_and_plain(target):
            return nn.init.zeros_(target)
        pages = mmap.mmap(-1, target.nbytes, access=mmap.ACCESS_COPY)  # zeros until written to
        target.data = torch.frombuffer(pages, dtype=target.dtype).view(target.shape)
        return target


def take_over(network: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Lets a network's large parameters use the memory of their values in `weights`.

    That is for a file that was mapped privately. `load_state_dict` then has less to copy.
    """
    for key, parameter in network.named_parameters():
        given = weights.get(key)
        if given is None or (given.dtype, given.shape) != (parameter.dtype, parameter.shape):
            continue
        if _is_large_and_plain(parameter) and _is_large_and_plain(given):
            parameter.data = given


def _is_large_and_plain(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.is_contiguous() and tensor.nbytes >= _LEAST_BYTES
