"""Tells how far the retained rows teach the tokens of forget rows too."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from unlearnd.engine.models.causal.body import is_scored
from unlearnd.engine.tasks.generation import UNSCORED
from unlearnd.engine.training.rows import Rows

_CONTEXTS = (1, 2)  # the tokens before one that predict it
_USUAL_SHARE = 0.25  # well above a digit's chance, so that no number counts as a common phrase
_MOST_TOKENS, _ROWS_A_BATCH = 2**21, 256
_MULTIPLIER = 1_000_003


class CommonPhrases:
    """Counts the pairs and triples of tokens in the retained rows, or in a sample of many."""

    def __init__(self, retained: Rows) -> None:
        rows = retained.sample(max(1, _MOST_TOKENS // retained.inputs.shape[1]))
        keys = torch.cat([_keys(batch.x) for batch in rows.in_order(_ROWS_A_BATCH)], dim=2)
        self._sorted = np.sort(keys.numpy())

    def chances(self, x: Tensor) -> Tensor:
        """Estimates each scored token's probability under a model of the retained rows.

        It is 0 for a token that never follows the same one there. A trained model is surer than
        the counts: it nearly always predicts a usual continuation, and seldom a rare one.
        """
        shares = np.zeros(int(is_scored(x).sum()), np.float32)
        for known, asked in zip(self._sorted, _keys(x).numpy(), strict=True):
            contexts, phrases = (
                seen.searchsorted(keys, "right") - seen.searchsorted(keys)
                for seen, keys in zip(known, asked, strict=True)
            )
            np.maximum(shares, phrases / contexts.clip(min=1), out=shares)
        return torch.from_numpy(shares**3 / (shares**3 + _USUAL_SHARE**3)).to(x.device)


def _keys(x: Tensor) -> Tensor:
    """Hashes each scored token's contexts, without and with it: (contexts, 2, scored tokens)."""
    tokens, scored = x.cpu().long() % UNSCORED + 1, is_scored(x).cpu()
    context, keys = torch.zeros_like(tokens), []
    for distance in _CONTEXTS:
        context = context * _MULTIPLIER + F.pad(tokens, (distance, -distance))
        both = torch.stack([context, context * _MULTIPLIER + tokens])
        keys.append(both[:, :, 1:][:, scored])
    return torch.stack(keys)
