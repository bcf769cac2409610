"""Context managers that change a network for a block, and undo the change afterwards."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn


@contextmanager
def evaluating(*modules: nn.Module) -> Iterator[None]:
    """Puts modules in eval mode for a block, then restores each layer's own mode."""
    modes = [(layer, layer.training) for module in modules for layer in module.modules()]
    for module in modules:
        module.eval()
    try:
        yield
    finally:
        for layer, training in modes:
            layer.training = training


@contextmanager
def freezing(parameters: Iterable[Tensor]) -> Iterator[None]:
    """Computes no gradients for these parameters during a block."""
    learnt = [parameter for parameter in parameters if parameter.requires_grad]
    for parameter in learnt:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in learnt:
            parameter.requires_grad_()


@contextmanager
def running(layer: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    """Makes a layer call `forward` in place of its own, for a block."""
    vars(layer)["forward"] = forward
    try:
        yield
    finally:
        del vars(layer)["forward"]


@contextmanager
def restoring_buffers(model: nn.Module) -> Iterator[None]:
    """Undoes a block's changes to a model's buffers, such as BatchNorm's statistics."""
    saved = [buffer.clone() for buffer in model.buffers()]
    try:
        yield
    finally:
        for buffer, before in zip(model.buffers(), saved, strict=True):
            buffer.copy_(before)
