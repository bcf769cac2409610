"""Forms the batches in which features are computed.

A row's features must be the same to the bit whoever else is in the data. So a row always has the
same place in a batch of the same shape, and synthetic rows fill the places that are left.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from unlearnd.data.arrays import Hashes, Index
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.models.huggingface import PADDING
from unlearnd.engine.strategies.layered.plan import any_token, synthetic_rows
from unlearnd.engine.training.inference import inference_batch_size
from unlearnd.engine.training.rows import Rows

_ROWS_A_READ, _MOST_ROWS_A_BATCH = 1024, 256
_FEWEST_ROWS_A_BATCH = 64  # with fewer, the time goes into preparing the upper layers' weights
_TOKENS_A_BATCH, _LENGTH_STEP = 1024, 4
_RESERVED = 2  # places in a batch of texts


def fixed_batches(
    model: Classifier, rows: Rows, hashes: Hashes
) -> Iterator[tuple[Index, Tensor, Tensor]]:
    """Yields some rows' positions in `rows`, a batch that holds them, and their places in it."""
    for members, filler, first in _shapes(model, rows):
        place_of = first + (hashes[members] % np.uint64(len(filler) - first)).astype(np.int64)
        order = np.argsort(place_of, kind="stable")
        members, place_of = members[order], place_of[order]
        turn_of = np.arange(len(members)) - np.searchsorted(place_of, place_of)
        by_turn = np.argsort(turn_of, kind="stable")
        for own in np.split(by_turn, np.cumsum(np.bincount(turn_of))[:-1]):
            x, at = filler.clone(), torch.from_numpy(place_of[own])
            x[at] = rows.take(torch.from_numpy(members[own])).x[:, : x.shape[1]]
            yield members[own], x, at


def _shapes(model: Classifier, rows: Rows) -> Iterator[tuple[Index, Tensor, int]]:
    """Groups rows by the shape of their batch.

    Yields their positions, a synthetic batch of that shape, and its first place that is free.
    """
    if not model.reads_texts:
        size = min(_MOST_ROWS_A_BATCH, max(_FEWEST_ROWS_A_BATCH, inference_batch_size(model, rows)))
        yield np.arange(len(rows)), synthetic_rows(model, rows, size), 0
        return
    lengths = torch.cat([(b.x != PADDING).sum(1).cpu() for b in rows.in_order(_ROWS_A_READ)])
    example, width = rows.example(), rows.inputs.shape[1]
    longest = width - int(example[0, -1] == PADDING)
    padded = (-(-lengths.numpy().clip(min=1) // _LENGTH_STEP) * _LENGTH_STEP).clip(max=longest)
    for length in np.unique(padded).tolist():
        size = _RESERVED + max(4, _TOKENS_A_BATCH // length)
        filler = torch.full((size, min(width, length + 1)), PADDING).to(example)
        # One text of the full length fixes the batch's width, and a short one the use of a mask.
        filler[0, :length] = filler[1:, 0] = any_token(model)
        yield np.flatnonzero(padded == length), filler, _RESERVED
