"""Names the calls that torch reports during tracing, as the allow-list names them."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from unlearnd.graph.run.operations import NAMES

_METHODS = "add and eq floordiv getitem invert matmul mod ne or pow setitem sub truediv xor"
_OPERATORS = {
    f"Tensor.__{method}__": NAMES[getattr(operator, f"__{method}__")] for method in _METHODS.split()
} | {"Tensor.__div__": "operator.truediv"}
_SAME_AS = {
    "Tensor.__ipow__": "Tensor.pow_",
    "Tensor.__idiv__": "Tensor.div_",
    "Tensor.positive": "operator.pos",
    "torch.rsub": "Tensor.__rsub__",
    "torch.relu_": "Tensor.relu_",
    "torch.special.expit": "torch.sigmoid",
    "torch.special.erf": "torch.erf",
    "torch.max_pool1d": "functional.max_pool1d",
    "torch.max_pool2d": "functional.max_pool2d",
    "torch.selu": "functional.selu",
    "torch.layer_norm": "functional.layer_norm",
}

CASTS = frozenset(
    f"Tensor.{name}"
    for name in "bfloat16 byte char cpu cuda double half short to type type_as".split()  # noqa: SIM905
) | {"torch.as_tensor", "torch.asarray", "torch.tensor"}
"""Each becomes a cast to its result's dtype. The service has one device and one precision."""

_NO_VALUES = """
    __format__ __hash__ __len__ __repr__ _assert _is_all_true data_ptr dim element_size get_device
    is_complex is_contiguous is_floating_point is_signed ndimension nelement new_tensor numel
    register_hook requires_grad_ result_type retain_grad size storage_offset stride
"""
_TENSOR_ATTRIBUTES = "H T data imag mH mT real"
_RANDOM = ("rand", "bernoulli", "normal", "uniform", "dropout", "gumbel", "rrelu")


def name_of(function: Callable[..., Any]) -> str:
    """Names a function. The name need not be on the allow-list."""
    if function in NAMES:
        return NAMES[function]
    short = getattr(function, "__name__", type(function).__name__)
    if short in ("__get__", "__set__"):
        kind = "attribute" if short == "__get__" else "assignment"
        descriptor = function.__self__  # type: ignore[attr-defined]
        return f"{kind}.{getattr(descriptor, 'fget', descriptor).__name__}"
    if getattr(Tensor, short, None) is function or "TensorBase" in repr(function):
        name = f"Tensor.{short}"
    else:
        name = (torch.overrides.resolve_name(function) or f"torch.{short}").replace(
            "torch.Tensor.", "Tensor."
        )
    return _SAME_AS.get(name, name)


def reads_no_values(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Tells whether a call only asks for a shape or a type, or else changes no result."""
    namespace, _, short = name.rpartition(".")
    if namespace == "attribute":
        return short not in _TENSOR_ATTRIBUTES.split()
    is_a_question = name == "Tensor.type" and len(args) == 1 and not kwargs
    return is_a_question or short in _NO_VALUES.split() or name == "assignment.requires_grad"


def is_random(name: str) -> bool:
    """Tells whether an operation on the allow-list may draw random numbers."""
    return any(word in name for word in _RANDOM)


def as_listed(name: str, args: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """Rewrites Python's operators and torch's old spellings as operations on the allow-list."""
    if name in _OPERATORS:
        return _OPERATORS[name], args
    if (reflected := name.replace(".__r", ".__")) in _OPERATORS:
        return _OPERATORS[reflected], args[::-1]
    sizes = args[1:]
    if name == "Tensor.new" and sizes and all(isinstance(s, int | torch.Size) for s in sizes):
        return "Tensor.new_zeros", args
    return name, args
