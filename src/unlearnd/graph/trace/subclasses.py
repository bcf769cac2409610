"""Recognises a functional call that does just what a listed layer does.

timm's `BatchNormAct2d` calls `F.batch_norm` on its own tensors. Recorded as a call of the layer,
it obeys the engine, which freezes and folds BatchNorm and cuts networks at layers.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

_CONVOLUTION = {"weight": None, "bias": None, "stride": 1, "padding": 0, "dilation": 1, "groups": 1}
_AFFINE = {"weight": None, "bias": None}
# For each function: its layer, and its arguments after the input, which are the layer's attributes.
_FUNCTIONS: dict[str, tuple[type[nn.Module], Mapping[str, object]]] = {
    "functional.linear": (nn.Linear, _AFFINE),
    "functional.conv1d": (nn.Conv1d, _CONVOLUTION),
    "functional.conv2d": (nn.Conv2d, _CONVOLUTION),
    "functional.conv3d": (nn.Conv3d, _CONVOLUTION),
    "functional.layer_norm": (nn.LayerNorm, {"normalized_shape": None, **_AFFINE, "eps": 1e-5}),
    "functional.group_norm": (nn.GroupNorm, {"num_groups": None, **_AFFINE, "eps": 1e-5}),
    "functional.batch_norm": (
        _BatchNorm,
        {"running_mean": None, "running_var": None, **_AFFINE}
        | {"training": False, "momentum": 0.1, "eps": 1e-5},
    ),
}


def layer_for(
    name: str, args: Sequence[Any], kwargs: Mapping[str, Any], owners: Mapping[int, nn.Module]
) -> nn.Module | None:
    """Finds the layer that gives the same result as a call. `owners` has layers by tensor id."""
    if name not in _FUNCTIONS or not args:
        return None
    kind, defaults = _FUNCTIONS[name]
    given = {**defaults, **dict(zip(defaults, args[1:], strict=False)), **kwargs}
    layer = next((owners[id(v)] for v in given.values() if id(v) in owners), None)
    if not isinstance(layer, kind) or getattr(layer, "padding_mode", "zeros") != "zeros":
        return None
    if isinstance(layer, _BatchNorm) and (layer.momentum is None or not layer.training):
        del given["momentum"]  # it follows from the layer's counter, or has no effect
    return layer if all(_same(v, getattr(layer, key, ...)) for key, v in given.items()) else None


def _same(given: Any, own: Any) -> bool:
    if isinstance(given, Tensor) or isinstance(own, Tensor):
        return given is own
    if isinstance(own, tuple):
        return own == (tuple(given) if isinstance(given, list | tuple) else (given,) * len(own))
    return bool(given == own)
