"""Treats a list of parameters as one vector."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor


def flat(tensors: Iterable[Tensor]) -> Tensor:
    """Concatenates tensors into one detached vector, whatever their memory format."""
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


@torch.no_grad()
def assign(weights: Sequence[Tensor], values: Tensor) -> None:
    """Copies a vector into the parameters: the reverse of `flat`."""
    for weight, part in zip(weights, values.split([w.numel() for w in weights]), strict=True):
        weight.copy_(part.view(weight.shape))
