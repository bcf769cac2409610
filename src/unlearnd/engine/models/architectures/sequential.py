"""Networks that are a plain sequence of layers."""

import math

from torch import Tensor, nn

from unlearnd.contracts import architectures as specs
from unlearnd.graph.run.layers import build_layers

_SQUASHING = (nn.Softmax, nn.LogSoftmax, nn.Sigmoid)


def sequential(spec: specs.Sequential, squashes: bool = False) -> nn.Sequential:
    """Builds the listed layers, none in-place. They end in logits unless `squashes` is set."""
    layers = build_layers(enumerate(spec.layers))
    for layer in layers:
        if "inplace" in vars(layer):  # it would overwrite features that the audit reads
            vars(layer)["inplace"] = False
    if isinstance(layers[-1], _SQUASHING) and not squashes:
        layers.pop()  # losses need logits, and these layers have no keys
    return nn.Sequential(*layers)


class _Flattening(nn.Sequential):
    """Flattens without a layer, so that the first key is `0.weight` for any input shape."""

    def forward(self, input: Tensor) -> Tensor:
        x = input.flatten(1)
        for layer in self:
            x = layer(x)
        return x


def mlp(spec: specs.Mlp, input_shape: tuple[int, ...], outputs: int) -> nn.Sequential:
    """Builds a multilayer perceptron on the flattened input."""
    layers: list[nn.Module] = []
    width = math.prod(input_shape)
    for hidden in spec.hidden:
        layers.append(nn.Linear(width, hidden))
        if spec.batch_norm:
            layers.append(nn.BatchNorm1d(hidden))
        layers.append(nn.ReLU())
        if spec.dropout:
            layers.append(nn.Dropout(spec.dropout))
        width = hidden
    return _Flattening(*layers, nn.Linear(width, outputs))
