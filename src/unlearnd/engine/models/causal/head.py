"""Applies a causal model's output layer to a bounded number of tokens at a time."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from unlearnd.engine.models.modes import running
from unlearnd.engine.models.products import linear

_LOGITS_A_PART, _LOGITS_A_PART_ON_A_GPU = 2**23, 2**28
_FEWEST_TOKENS = 128  # with fewer, the time goes into reading the layer's weights


def tokens_a_part(module: Any, device: torch.device) -> int:
    """Gives the number of tokens whose logits may exist at once."""
    most = _LOGITS_A_PART if device.type == "cpu" else _LOGITS_A_PART_ON_A_GPU
    return max(_FEWEST_TOKENS, most // len(module.get_output_embeddings().weight))


@torch.no_grad()
def is_plain(module: Any) -> bool:
    """Tells whether the logits are a Linear layer's outputs, neither scaled, capped nor cut."""
    head = module.get_output_embeddings()
    if type(head) is not nn.Linear:
        return False
    made_up = torch.linspace(-50, 50, head.out_features).view(1, 1, -1)
    with running(head, lambda _: made_up.clone()):
        logits = module(input_ids=_one_token(module), use_cache=False, return_dict=True).logits
    return torch.equal(logits, made_up)


def _one_token(module: Any) -> Tensor:
    return module.get_output_embeddings().weight.new_zeros(1, 1, dtype=torch.long)  # type: ignore[no-any-return]


def linear_logits(head: nn.Linear) -> Callable[[Tensor], Tensor]:
    """Gives the function from hidden states to logits, for an output layer that `is_plain`."""
    return partial(linear, weight=_for_the_precision(head.weight), bias=head.bias)


def library_logits(module: Any) -> Callable[[Tensor], Tensor]:
    """Gives the function from hidden states to logits, for any output layer.

    The model's own `forward` runs, with its body left out and the layer's input replaced. So
    whatever it does to the logits needs no code here.
    """
    head, body, token = module.get_output_embeddings(), module.base_model, _one_token(module)
    own, kept = head.forward, []
    with torch.no_grad(), body.register_forward_hook(lambda *call: kept.append(call[-1])):
        module(input_ids=token, use_cache=False, return_dict=True)
    skipped = body if kept and body is not module else nn.Identity()

    def logits(hidden: Tensor) -> Tensor:
        with running(skipped, lambda *_, **__: kept[0]), running(head, lambda _: own(hidden[None])):
            found: Tensor = module(input_ids=token, use_cache=False, return_dict=True).logits
        return found[0]

    return logits


def _for_the_precision(weight: Tensor) -> Tensor:
    """Under autocast, centres the rows of an output layer and rounds them to bfloat16.

    Centring shifts all of a token's logits alike, so no probability changes. Without it GPT-2's lie
    near -100 and Pythia's near 1,000, where bfloat16 has steps of 0.5 and 4.
    """
    if not torch.is_autocast_enabled(weight.device.type) or weight.dtype == torch.bfloat16:
        return weight
    centred: Tensor = _Centred.apply(weight)  # type: ignore[no-untyped-call]
    return centred


class _Centred(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, weight: Tensor) -> Tensor:
        centred = torch.empty_like(weight, dtype=torch.bfloat16)
        mean = weight[:: max(1, len(weight) // 1024)].mean(0)  # any shift is right
        rows = len(weight) if weight.is_cuda else max(1, 2**17 // weight.shape[1])
        for source, target in zip(weight.split(rows), centred.split(rows), strict=True):
            target.copy_(source - mean)
        return centred

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        return gradient


def mean_loss(head: nn.Linear, hidden: Tensor, tokens: Tensor, size: int) -> Tensor:
    """Gives the mean cross-entropy under an output layer that `is_plain`, `size` tokens at a time.

    Each part's gradients are computed at once, so its logits are neither kept nor computed again.
    """
    loss: Tensor = _MeanLoss.apply(hidden, head.weight, head.bias, tokens, size)  # type: ignore[no-untyped-call]
    return loss


class _MeanLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, hidden: Tensor, weight: Tensor, bias: Tensor | None, tokens: Tensor, size: int
    ) -> Tensor:
        weight = _for_the_precision(weight)
        hidden = hidden.to(weight.dtype)
        total = hidden.new_zeros((), dtype=torch.float32)
        of_hidden = torch.empty_like(hidden)
        of_weight = torch.zeros_like(weight) if context.needs_input_grad[1] else None
        of_bias = total.new_zeros(len(weight)) if context.needs_input_grad[2] else None
        parts = max(1, math.ceil(len(hidden) / size))
        room = hidden.new_empty(math.ceil(len(hidden) / parts), len(weight))
        split = (values.tensor_split(parts) for values in (hidden, tokens, of_hidden))
        with torch.autocast(hidden.device.type, enabled=False):
            for states, true, of_states in zip(*split, strict=True):
                p = torch.mm(states, weight.T, out=room[: len(states)])
                if bias is not None:
                    p.add_(bias.to(p.dtype))
                torch.softmax(p, 1, out=p)
                own = torch.arange(len(true), device=true.device), true
                total -= p[own].float().clamp(min=1e-37).log().sum()
                p[own] = 0
                p[own] = -p.sum(1)  # p - 1 would lose a memorised token's gradient to rounding
                torch.mm(p, weight, out=of_states)
                if of_weight is not None:
                    of_weight.addmm_(p.T, states)
                if of_bias is not None:
                    of_bias.add_(p.sum(0))
        context.count = max(1, len(hidden))
        context.save_for_backward(of_hidden, of_weight, of_bias)
        return total / context.count  # type: ignore[no-any-return]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        scale = gradient / context.count
        sums = context.saved_tensors  # changed in place, so a second backward pass raises
        return *(None if each is None else each.float().mul_(scale) for each in sums), None, None
