"""The function behind each operation on the allow-list."""

import builtins
import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from unlearnd.contracts.operations import OPERATIONS
from unlearnd.graph.run import sequences

_NAMESPACES: dict[str, object] = {
    "torch": torch,
    "Tensor": Tensor,
    "functional": torch.nn.functional,
    "fft": torch.fft,
    "linalg": torch.linalg,
    "sequences": sequences,
    "math": math,
    "operator": operator,
    "builtins": builtins,
}
# `view` fails on pictures in the channels-last layout, which trains faster.
_IN_PLACE_OF = {"Tensor.view": "Tensor.reshape", "Tensor.view_as": "Tensor.reshape_as"}
_LARGEST_NUMBER, _LONGEST_TUPLE = 2**63, 1000


def _unguarded(name: str) -> Callable[..., Any]:
    namespace, _, attribute = name.partition(".")
    if namespace == "attribute":
        return operator.attrgetter(attribute)
    function: Callable[..., Any] = getattr(_NAMESPACES[namespace], attribute)
    return function


NAMES = {
    _unguarded(name): name
    for name in sorted(OPERATIONS)
    if not name.startswith(("Tensor.", "attribute."))
}
"""Each allowed function's name, for tracing. Methods and attributes are traced by name already."""


def function_of(name: str) -> Callable[..., Any]:
    """Returns the function that runs an allowed operation.

    Python's own arithmetic is guarded against results that would exhaust time or memory.
    """
    function = _unguarded(_IN_PLACE_OF.get(name, name))
    if name == "Tensor.numel":  # `torch.Size` has this method too
        return lambda value: value.numel()
    if not name.startswith(("operator.", "math.")):
        return function

    def guarded(*operands: Any) -> Any:
        if not isinstance(operands[0], Tensor):
            if any(isinstance(operand, PackedSequence) for operand in operands):
                raise ValueError("a packed sequence cannot be taken apart")
            _refuse_huge_results(name, operands)
        return function(*operands)

    return guarded


def _refuse_huge_results(name: str, operands: tuple[Any, ...]) -> None:
    """Refuses operands with which Python's arithmetic has no limit: 9**9**9, or (0,) * 10**12."""
    whole = [abs(operand) for operand in operands if isinstance(operand, int)]
    lengths = [len(operand) for operand in operands if isinstance(operand, tuple | list)]
    repeats = name in ("operator.mul", "operator.imul") and lengths
    if (
        any(isinstance(operand, str) for operand in operands)
        or max(whole, default=0) > _LARGEST_NUMBER
        or max(lengths, default=0) > _LONGEST_TUPLE
        or (repeats and max(whole, default=0) > _LONGEST_TUPLE)
        or (name == "operator.pow" and len(whole) == 2 and whole[1] > 64)
    ):
        raise ValueError("its operands are not sizes that a network could have")


def changes_a_tensor(name: str) -> bool:
    """Tells whether an operation changes its first operand in place."""
    in_place_operators = ("iadd", "isub", "imul", "itruediv", "setitem")
    namespace, _, attribute = name.partition(".")
    return attribute in in_place_operators if namespace == "operator" else name.endswith("_")
