"""The layers that the competition's methods damage before they repair."""

import torch
from torch import nn
from torch.nn.modules.conv import _ConvNd

from unlearnd.engine.classifier import Classifier
from unlearnd.engine.rows import Rows


@torch.no_grad()
def convolutions_or_linears(model: Classifier, rows: Rows) -> list[_ConvNd | nn.Linear]:
    """In the order in which they run, which need not be that in which they were declared.

    Layers that never run are left out, as are frozen ones, which could not be repaired. Of layers
    that share a weight only the first is listed.
    """
    by_weight: dict[int, _ConvNd | nn.Linear] = {}

    def note(layer: _ConvNd | nn.Linear, _: object) -> None:
        if layer.weight.requires_grad:
            by_weight.setdefault(id(layer.weight), layer)

    candidates = [layer for layer in model.modules() if isinstance(layer, _ConvNd | nn.Linear)]
    hooks = [layer.register_forward_pre_hook(note) for layer in candidates]
    try:
        model.eval()(next(rows.in_order(2)).x)
    finally:
        for hook in hooks:
            hook.remove()
    ran = list(by_weight.values())
    return [layer for layer in ran if isinstance(layer, _ConvNd)] or ran
