"""Draws synthetic inputs, which depend on nobody's data."""

from typing import Any

import torch
from torch import Tensor

from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.training.rows import Rows

_TOKENS_A_TEXT = 6


def synthetic_rows(model: Classifier, rows: Rows, count: int) -> Tensor:
    """Draws a batch in the shape of the dataset's rows."""
    like, random = rows.example(), torch.Generator().manual_seed(0)
    if model.reads_texts:
        drawn = any_token(model) + torch.randint(2, (count, _TOKENS_A_TEXT), generator=random)
    elif model.takes_tokens or not like.is_floating_point():
        drawn = torch.randint(2, (count, *like.shape[1:]), generator=random)
    else:
        drawn = torch.rand(count, *like.shape[1:], generator=random)
    return drawn.to(like)


def any_token(model: Classifier) -> int:
    """Gives a token of a text model that, like the next one, is not its padding."""
    network: Any = model.network
    return 5 if network.config.pad_token_id in (3, 4) else 3
