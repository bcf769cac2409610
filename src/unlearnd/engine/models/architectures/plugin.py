"""Architectures that an operator has installed, as entry points of `unlearnd.architectures`."""

from functools import partial
from importlib.metadata import entry_points
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from unlearnd.contracts.architectures import Plugin
from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.engine.models.architectures.recurrent import allow_gradients_in_eval
from unlearnd.engine.models.network import Network

GROUP = "unlearnd.architectures"
_SQUASHING = ("softmax", "sigmoid")
_KEEPING_VALUES = ("view", "reshape", "squeeze", "flatten", "contiguous", "float")


def plugin_network(spec: Plugin, squashes: bool = False) -> Network:
    """Builds a network by calling the plugin's entry point, whose code is trusted."""
    installed = entry_points(group=GROUP)
    if spec.plugin not in installed.names:
        known = f"has {some(sorted(installed.names))}" if installed else "has none"
        raise InvalidInput(
            f"No plugin {spec.plugin!r} is installed; this worker {known}. Ask your operator to "
            f"install it as an entry point of {GROUP}."
        )
    try:
        module = installed[spec.plugin].load()(**spec.arguments)
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise InvalidInput(
            f"The plugin {spec.plugin!r} failed with {type(error).__name__}: {error}. "
            "Check its `arguments`."
        ) from error
    if not isinstance(module, nn.Module):
        raise InvalidInput(f"The plugin {spec.plugin!r} gave no nn.Module. Tell your operator.")
    allow_gradients_in_eval(module)
    return Network(
        module.requires_grad_(),
        partial(_run, squashes=squashes),
        takes_tokens=spec.takes_tokens,
        channels_last=False,
        built_in=False,
    )


class _LastSquashing(TorchFunctionMode):
    """Records the input and the output of the latest softmax or sigmoid."""

    logits: Tensor | None = None
    probabilities: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "")
        if name in _SQUASHING and args:
            self.logits, self.probabilities = args[0], result
        elif name in _KEEPING_VALUES and args and args[0] is self.probabilities:
            self.probabilities = result
        return result


def _run(module: nn.Module, x: Tensor, squashes: bool) -> Tensor:
    """Runs the module. Unless `squashes` is set, a final softmax or sigmoid is undone."""
    with _LastSquashing() as last:
        output: Tensor = module(x.clone())  # it may change its input in place
    if last.logits is not None and output is last.probabilities and not squashes:
        output = last.logits.reshape(output.shape)
    return output.reshape(1, -1) if len(x) == 1 and output.ndim < 2 else output
