"""Has oneDNN compute large float32 matrix products on the processors where MKL is slow.

torch gives them to MKL, which does not use AVX-512 on AMD's processors. There oneDNN, which torch
also ships, is two to three times as fast. The two differ only in the order of their sums.
"""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

_FEWEST_OPERATIONS = 2**22  # a smaller product does not repay oneDNN's set-up


def fast_products() -> AbstractContextManager[object]:
    """Gives a context in which Linear layers compute by `linear`."""
    return _FastProducts() if _mkl_is_slow() else nullcontext()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Computes what `F.linear` does, with its gradients, by the faster library."""
    if not _suits_onednn(x, weight, bias):
        return F.linear(x, weight, bias)
    flat: Tensor = _Linear.apply(x.flatten(0, -2), weight, bias)  # type: ignore[no-untyped-call]
    return flat.reshape(*x.shape[:-1], len(weight))


@cache
def _mkl_is_slow() -> bool:
    name = getattr(torch.cpu, "get_capabilities", dict[str, str])().get("cpu_name", "")
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return "AMD" in name and has_avx512 and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def _suits_onednn(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    given = (x, weight) if bias is None else (x, weight, bias)
    return (
        _mkl_is_slow()
        and x.ndim >= weight.ndim == 2
        and (bias is None or bias.shape == weight.shape[:1])
        and x.shape[-1] == weight.shape[1]
        and x.numel() * len(weight) >= _FEWEST_OPERATIONS
        and all(each.is_cpu and each.dtype == torch.float32 for each in given)
        and not torch.is_autocast_enabled("cpu")
    )


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    bias = None if bias is None else bias.contiguous()
    if not weight.T.is_contiguous():  # any other strides would take oneDNN's slowest path
        weight = weight.contiguous()
    result: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return result


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = context.saved_tensors
        of_x, of_weight, of_bias = context.needs_input_grad
        return (
            _product(gradient, weight.T) if of_x else None,
            _transposed_product(gradient, x) if of_weight else None,
            gradient.sum(0) if of_bias else None,
        )


def _transposed_product(a: Tensor, b: Tensor) -> Tensor:
    """Gives `a.T @ b`. The first factor is copied, so that is the narrower one."""
    return _product(a.T, b.T) if a.shape[1] <= b.shape[1] else _product(b.T, a.T).T


class _FastProducts(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.linear and not kwargs:
            return linear(*args)
        if func is torch.addmm and not kwargs and _suits_onednn(args[1], args[2].T, args[0]):
            return linear(args[1], args[2].T, args[0])  # GPT-2's layers
        return func(*args, **(kwargs or {}))
