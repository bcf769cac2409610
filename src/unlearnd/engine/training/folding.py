"""Folds each BatchNorm into the layer before it, which saves inference a pass over memory."""

import copy
from collections import Counter
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from unlearnd.engine.models.classifier import with_head
from unlearnd.engine.models.task_model import TaskModel

_NORM_AFTER: dict[type, type] = {
    nn.Linear: nn.BatchNorm1d,
    nn.Conv1d: nn.BatchNorm1d,
    nn.Conv2d: nn.BatchNorm2d,
    nn.Conv3d: nn.BatchNorm3d,
}
_TOLERANCE = 1e-4  # of the largest logit


@torch.no_grad()
def folded(model: TaskModel, sample: Tensor) -> TaskModel:
    """Gives a copy with BatchNorm folded, or the model itself if that changes `sample`'s logits.

    The model must be in eval mode.
    """
    if not model.task.has_logits or not any(
        type(layer) in _NORM_AFTER.values() for layer in model.modules()
    ):
        return model
    pairs, expected = _pairs(model, sample)
    if not pairs:
        return model
    result = copy.deepcopy(model)
    for layer_path, norm_path in pairs:
        layer: Any = result.network.get_submodule(layer_path)
        norm: Any = result.network.get_submodule(norm_path)
        statistics = norm.running_mean, norm.running_var, norm.eps
        layer.weight, layer.bias = fuse_conv_bn_weights(
            layer.weight, layer.bias, *statistics, norm.weight, norm.bias
        )
        stand_in = nn.Identity()
        for name, child in norm.named_children():  # a subclass's activation
            stand_in.add_module(name, child)
        result.network.set_submodule(norm_path, stand_in)
    # Hooks cannot see whether anything else reads a layer's output, as a shortcut may.
    try:
        same = (result(sample) - expected).abs().max() <= _TOLERANCE * expected.abs().max()
    except (RuntimeError, AttributeError):  # `forward` reads the BatchNorm's tensors directly
        return model
    return result if same else model


@torch.no_grad()
def normalised_layers(model: TaskModel, sample: Tensor) -> list[str]:
    """Names the layers that feed a BatchNorm directly."""
    return [layer for layer, _ in _pairs(model.eval(), sample)[0]]


def _pairs(model: TaskModel, sample: Tensor) -> tuple[list[tuple[str, str]], Tensor]:
    """Finds layers that feed a BatchNorm directly, where both run once. Also gives the logits."""
    calls, pairs = Counter[str](), list[tuple[str, str]]()
    latest: list[Any] = [None, None, None]

    def watch(path: str, layer: nn.Module, inputs: tuple[Any, ...], output: Tensor) -> None:
        calls[path] += 1
        before, its_norm, its_output = latest
        if type(layer) in _NORM_AFTER and path != with_head(model).output_path:
            by_channel = not isinstance(layer, nn.Linear) or output.ndim == 2
            latest[:] = path, by_channel and _NORM_AFTER[type(layer)], output
        elif type(layer) is its_norm and inputs and inputs[0] is its_output:
            pairs.extend([(before, path)] if layer.running_mean is not None else [])

    with ExitStack() as hooks:
        for path, layer in model.network.named_modules():
            if type(layer) in (*_NORM_AFTER, *_NORM_AFTER.values()):
                hooks.enter_context(layer.register_forward_hook(lambda *a, p=path: watch(p, *a)))
        logits = model(sample)
    return [pair for pair in pairs if calls[pair[0]] == calls[pair[1]] == 1], logits
