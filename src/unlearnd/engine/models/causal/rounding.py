"""Rounds a causal model's weights to a few bits, as a quantised release does."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unlearnd.engine.models.huggingface.frozen_base import all_parameters, replacing_parameters

_GROUP = 64


def rounded_in_groups(weight: Tensor, bits: int) -> Tensor:
    """Rounds each run of values along the last dimension to even steps between its extremes."""
    width = weight.shape[-1]
    rows = weight.float().reshape(1, -1, width)
    groups = F.pad(rows, (0, -width % _GROUP), mode="replicate").view(rows.shape[1], -1, _GROUP)
    low, high = groups.aminmax(dim=2, keepdim=True)
    step = ((high - low) / (2**bits - 1)).clamp(min=1e-30)
    steps = (groups - low).div_(step).round_()
    return steps.mul_(step).add_(low).flatten(1)[:, :width].reshape(weight.shape).to(weight.dtype)


@contextmanager
def rounding(module: Any, bits: int) -> Iterator[None]:
    """Merges any adapter and rounds the matrices, on copies, for a block.

    The embedding and the output layer stay as they are, as in GPTQ, AWQ and bitsandbytes.
    """
    ends = (module.get_input_embeddings(), module.get_output_embeddings())
    spared = {layer for end in ends for layer in end.modules()}
    layers = [layer for layer in module.modules() if layer not in spared]
    with ExitStack() as stack:
        with torch.no_grad():
            for layer in layers:
                own = all_parameters(layer).items()
                copies = {name: nn.Parameter(w.clone(), w.requires_grad) for name, w in own}
                stack.enter_context(replacing_parameters(layer, copies))
            for layer in layers:
                if vars(layer).get("merged_adapters") == [] and hasattr(type(layer), "merge"):
                    stack.callback(layer.merged_adapters.clear)
                    layer.merge()
            for layer in layers:
                is_transposed = type(layer).__name__ == "Conv1D"  # GPT-2's Linear
                for weight in all_parameters(layer).values():
                    if weight.ndim > 1 and not isinstance(layer, nn.Embedding):
                        by_input = weight.T if is_transposed else weight
                        by_input.copy_(rounded_in_groups(by_input, bits))
        yield
