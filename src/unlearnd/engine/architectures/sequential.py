"""Networks that are a plain row of layers."""

import math

from torch import Tensor, nn

from unlearnd.contracts import architectures as specs
from unlearnd.contracts.errors import InvalidInput

_SQUASHING = (nn.Softmax, nn.LogSoftmax, nn.Sigmoid)


def sequential(spec: specs.Sequential) -> nn.Sequential:
    layers, faults = [], []
    for position, layer in enumerate(spec.layers):
        # The contract has checked the type and the argument names against its allow-list.
        arguments = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in (layer.model_extra or {}).items()
            if name != "inplace"  # it would overwrite features that the audit reads
        }
        try:
            layers.append(getattr(nn, layer.type)(**arguments))
        except (TypeError, ValueError, RuntimeError, AssertionError, ArithmeticError) as error:
            faults.append(f"layer {position} ({layer.type}): {error}")
    if faults:
        raise InvalidInput(f"Correct these layers of the architecture: {'; '.join(faults)}")
    if isinstance(layers[-1], _SQUASHING):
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
