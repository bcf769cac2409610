"""Forms the batches in which features are computed.

A row's features must be the same to the bit whoever else is in the data. So a row always has the
same place in a batch of the same shape, and synthetic rows fill the places that are left. Where
a trial shows that the place changes no bit, the batches are filled in any order instead.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unlearnd.data.arrays import Hashes, Index
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.models.huggingface import PADDING
from unlearnd.engine.strategies.layered.plan import any_token, synthetic_rows
from unlearnd.engine.training.inference import inference_batch_size
from unlearnd.engine.training.rows import Rows
from unlearnd.engine.training.splitter import Splitter

_ROWS_A_READ, _MOST_ROWS_A_BATCH = 1024, 256
_FEWEST_ROWS_A_BATCH = 64  # with fewer, the time goes into preparing the upper layers' weights
_BATCHES_WORTH_A_TRIAL = 16
_TOKENS_A_BATCH, _LENGTH_STEP = 1024, 4
_RESERVED = 2  # places in a batch of texts


def read_alike(
    model: Classifier, rows: Rows, hashes: Hashes, read: Callable[[Tensor], Tensor]
) -> Iterator[tuple[Index, NDArray[Any]]]:
    """Yields some positions in `rows`, and what `read` gives for those rows."""
    if not model.reads_texts:  # the width of a part of texts would depend on whose it holds
        read = partial(Splitter().map, read)
    for members, filler, first in _shapes(model, rows):
        draws, places = hashes[members], len(filler) - first
        is_long = not model.reads_texts and len(members) >= _BATCHES_WORTH_A_TRIAL * places
        if is_long and _ignores_places(read, rows.take(torch.arange(places)).x):
            draws = np.arange(len(members), dtype=np.uint64)
        place_of = first + (draws % np.uint64(places)).astype(np.int64)
        order = np.argsort(place_of, kind="stable")
        members, place_of = members[order], place_of[order]
        turn_of = np.arange(len(members)) - np.searchsorted(place_of, place_of)
        by_turn = np.argsort(turn_of, kind="stable")
        for own in np.split(by_turn, np.cumsum(np.bincount(turn_of))[:-1]):
            x, at = filler.clone(), torch.from_numpy(place_of[own])
            x[at] = rows.take(torch.from_numpy(members[own])).x[:, : x.shape[1]]
            yield members[own], read(x)[at].cpu().numpy()


def _ignores_places(read: Callable[[Tensor], Tensor], x: Tensor) -> bool:
    """Tells whether every row of a batch gets the same bits in the next place."""
    return torch.equal(read(x).roll(1, 0), read(x.roll(1, 0)))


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
