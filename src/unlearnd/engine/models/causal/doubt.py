"""Reads from each token's logits how far the model doubts that token, and how unsure it is."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from unlearnd.engine.tasks.generation import NEGLIGIBLE


def odds_and_entropy(logits: Tensor, tokens: Tensor, _: Tensor) -> Tensor:
    """Gives log((1 - p) / p) for each token, and the entropy of its whole distribution.

    Unlike the loss, these odds have a gradient where p is all but 1.
    """
    against, of_the_others = _OtherTokens.apply(logits, tokens)  # type: ignore[no-untyped-call]
    missed = against.sigmoid()
    of_the_choice = F.softplus(against) - missed * against
    return torch.stack([against, of_the_choice + missed * of_the_others], dim=1)


class _OtherTokens(torch.autograd.Function):
    """Gives the log-odds of all other tokens and their entropy, in few passes over the logits."""

    @staticmethod
    def forward(context: Any, logits: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        own = tokens[:, None]
        log_q = logits.scatter(1, own, -torch.inf)
        largest = log_q.amax(1, keepdim=True)
        q = log_q.sub_(largest).clamp_(min=NEGLIGIBLE).exp()
        total = q.sum(1, keepdim=True)
        weighted = log_q.mul_(q)
        mean = weighted.sum(1, keepdim=True) / total
        context.save_for_backward(q, weighted, total, mean, own)
        return (largest + total.log() - logits.gather(1, own))[:, 0], (total.log() - mean)[:, 0]

    @staticmethod
    def backward(context: Any, of_odds: Tensor, of_entropy: Tensor) -> tuple[Tensor, None]:
        q, weighted, total, mean, own = context.saved_tensors
        of_odds, of_entropy = of_odds[:, None], of_entropy[:, None]
        gradient = q * ((of_odds + of_entropy * mean) / total)
        return gradient.addcmul_(weighted, -of_entropy / total).scatter_(1, own, -of_odds), None
