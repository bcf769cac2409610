"""A built network, and how it is called."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

Run = Callable[[nn.Module, Tensor], Tensor]


@dataclass(frozen=True)
class Network:
    """A module, with how to call it and which optimisations are safe for it."""

    module: nn.Module
    """It has the keys of the user's checkpoint, so nothing may wrap it."""
    run: Run = operator.call
    takes_tokens: bool = False
    channels_last: bool = True
    """Whether to use that memory format. It is faster, but breaks code that calls `view`."""
    built_in: bool = True
    """Whether its layers run in the declared order, and never synchronise with the device."""
