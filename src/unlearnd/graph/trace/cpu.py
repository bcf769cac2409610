"""Keeps tracing on the CPU, whichever device the module is on or its `forward` names.

A GPU would have to hold several more copies of the model, and cuDNN has no gradient for a
recurrent layer in eval mode.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


class OnTheCpu(TorchFunctionMode):
    """Replaces every device in a torch call with the CPU."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        options = {name: _moved(value) for name, value in (kwargs or {}).items()}
        if options.get("device") is not None:
            options["device"] = "cpu"
        if func is Tensor.cuda:
            return args[0].cpu()
        if func is Tensor.to and len(args) > 1 and isinstance(args[1], str | int | torch.device):
            args = (args[0], "cpu", *args[2:])
        if func is Tensor.type and len(args) > 1 and isinstance(args[1], str | type):
            kind = args[1] if isinstance(args[1], str) else f"torch.{args[1].__name__}"
            args = (args[0], kind.replace(".cuda.", "."), *args[2:])
        return func(*map(_moved, args), **options)


def _moved(value: Any) -> Any:
    """Moves to the CPU a tensor that the module does not hold, such as a global one."""
    return (
        value.cpu() if isinstance(value, Tensor) and not (value.is_cpu or value.is_meta) else value
    )
