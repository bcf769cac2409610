"""Lets all models of a job share an adapter's base, and hides it from code that walks a model.

A layer computes with the base's weights as usual. But `parameters`, `state_dict` and
`load_state_dict` skip them, and a deep copy shares them. So nothing that trains, saves, averages or
perturbs a model can change the base, or needs to know of it.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn


class _Parameters(dict[str, Any]):
    """Takes the place of a layer's `_parameters`. torch lists those by `items`."""

    hidden: frozenset[str] = frozenset()

    def items(self) -> Any:
        return [(name, self[name]) for name in self if name not in self.hidden]

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Parameters":
        own = _Parameters(self)
        own.update(copy.deepcopy(self.items(), memo))
        own.hidden = self.hidden
        return own


class SharedWeights:
    """A base's weights, of which each device gets one copy."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self._weights = weights
        self._placed: dict[torch.device, dict[str, nn.Parameter]] = {}

    def __deepcopy__(self, _: object) -> Self:
        return self

    def on(self, device: torch.device) -> dict[str, nn.Parameter]:
        """Gives the weights on a device."""
        if device not in self._placed:
            moved = {key: weight.detach().to(device) for key, weight in self._weights.items()}
            self._placed[device] = {key: nn.Parameter(w, False) for key, w in moved.items()}
        return self._placed[device]


class FrozenBase(nn.Module):
    """A child of an adapted model, which never runs. It moves the base along with that model."""

    def __init__(
        self,
        shared: SharedWeights,
        places: list[tuple[nn.Module, str, str]],
        saved_keys: dict[str, str],
    ) -> None:
        """Hides the base.

        Each of `places` is a layer, the name of one of its parameters, and that one's key in
        `shared`. `saved_keys` gives the key in the model for each key of an adapter's file.
        """
        super().__init__()
        self.shared, self.places, self.saved_keys = shared, places, saved_keys
        for layer, name, _ in places:
            own = _Parameters(layer._parameters)
            own.hidden = getattr(layer._parameters, "hidden", frozenset()) | {name}
            layer._parameters = own
        self.cpu()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        weights = self.shared.on(fn(torch.empty(0)).device)
        for layer, name, key in self.places:
            layer._parameters[name] = weights[key]
        return self


def all_parameters(layer: nn.Module) -> dict[str, nn.Parameter]:
    """Gives a layer's own parameters, with those of a base."""
    return {name: w for name, w in dict.items(layer._parameters) if w is not None}


@contextmanager
def replacing_parameters(layer: nn.Module, others: Mapping[str, nn.Parameter]) -> Iterator[None]:
    """Gives a layer other parameters for a block, and leaves its own as they are."""
    own = {name: layer._parameters[name] for name in others}
    layer._parameters.update(others)
    try:
        yield
    finally:
        layer._parameters.update(own)
