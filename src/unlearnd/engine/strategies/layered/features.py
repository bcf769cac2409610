"""Computes what the lower layers give for each row, and keeps it in memory-mapped files.

A row's features must be the same to the bit whoever else is in the data. So a row always has the
same place in a batch of the same shape, and synthetic rows fill the places that are left.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unlearnd.data.arrays import Hashes, Index
from unlearnd.engine.models.classifier import Classifier, with_head
from unlearnd.engine.models.huggingface import PADDING
from unlearnd.engine.strategies import row_cache
from unlearnd.engine.strategies.base import Training
from unlearnd.engine.strategies.layered.plan import LayerPlan, any_token, synthetic_rows
from unlearnd.engine.strategies.states import key_of
from unlearnd.engine.training.folding import folded
from unlearnd.engine.training.inference import inference_batch_size
from unlearnd.engine.training.loop import OnStep
from unlearnd.engine.training.rows import Rows
from unlearnd.engine.training.splitter import Splitter

_FILES = 16  # a deletion rewrites only the files that hold its people
_MOST_BYTES_IN_MEMORY = 2**27
_ROWS_A_READ, _MOST_ROWS_A_BATCH = 1024, 256
_TOKENS_A_BATCH, _LENGTH_STEP = 1024, 4
_RESERVED = 2  # places in a batch of texts


class _Joined:
    """An array-like of the values in several tables, one after the other."""

    dtype = np.dtype(np.float32)

    def __init__(self, tables: list[row_cache.Table]) -> None:
        self._parts = [table["value"] for table in tables]
        self._starts = np.cumsum([0, *map(len, tables)])
        self.shape = (int(self._starts[-1]), *self._parts[0].shape[1:])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: Index) -> NDArray[np.float32]:
        values = np.empty((len(index), *self.shape[1:]), self.dtype)
        for part, own, places in self._split(index):
            values[own] = part[places]
        return values

    def __setitem__(self, index: Index, values: NDArray[np.float32]) -> None:
        for part, own, places in self._split(index):
            part[places] = values[own]

    def _split(self, index: Index) -> Iterator[tuple[NDArray[Any], Index, Index]]:
        part_of = np.searchsorted(self._starts, index, "right") - 1
        for number in np.unique(part_of):
            own = np.flatnonzero(part_of == number)
            yield self._parts[number], own, index[own] - self._starts[number]


@dataclass(frozen=True)
class Features:
    """The cached features of the rows that stay."""

    values: NDArray[Any]
    targets: Index
    places: Index
    """For each row of the dataset: its place in `values` and `targets`, or -1."""

    def of(self, rows: Rows) -> Rows:
        """Gives the same rows, in the same order, with their features as inputs."""
        return Rows(self.values, self.targets, self.places[rows.index], rows.device)


@torch.no_grad()
def cached_features(
    training: Training, model: Classifier, plan: LayerPlan, lower: str, core: Rows, on_step: OnStep
) -> Features:
    """Gives the features of all rows that stay, and computes only those that no file holds.

    `lower` is the digest of the lower layers' weights. Where a core has fine-tuned them, this pass
    is most of a deletion. It then folds BatchNorm, and reads training rows in training precision.
    """
    assert plan.reader is not None
    states, hashes, rows = training.states, training.assignment.row, training.rows
    sample = synthetic_rows(model, rows, 2)
    shape = tuple(plan.reader(model.eval(), sample).shape[1:])
    key = key_of(lower, plan.cut.layer, repr(shape))
    stays = training.assignment.ordered(np.flatnonzero(training.stays))
    file_of = (training.assignment.turn[stays] * _FILES).astype(int)
    held = {f"features-{n:02}": stays[file_of == n] for n in np.unique(file_of)}

    tables, written, missing = [], [], [np.zeros(0, np.int64)]
    for slot, own in held.items():
        old = row_cache.read(path) if (path := states.find(slot, key)) else None
        if old is not None and np.array_equal(old["row"], hashes[own]):
            tables.append(old)
            continue
        tables.append(row_cache.create(states.path(slot), hashes[own], shape))
        written.append(slot)
        missing.append(own if old is None else own[~row_cache.copy_known(old, tables[-1])])

    order, places = np.concatenate(list(held.values())), np.full(len(hashes), -1)
    places[order] = np.arange(len(order))
    joined, to_do, done = _Joined(tables), np.concatenate(missing), 0
    is_fine_tuned = training.fine_tunes_on(core) and len(to_do) > 0
    reader = partial(plan.reader, with_head(folded(model, sample)) if is_fine_tuned else model)
    # Texts are never split: a part's width would depend on whose texts it holds.
    read = reader if model.reads_texts else partial(Splitter().map, reader)
    is_rough = training.mask(rows.index)[to_do] & is_fine_tuned
    passes = (to_do[is_rough], model.training_precision), (to_do[~is_rough], nullcontext)
    for own, precision in passes:
        for index, x, at in _fixed_batches(model, rows.at(own), hashes[own]):
            with precision():
                joined[places[index]] = read(x)[at].float().cpu().numpy()
            on_step((done := done + len(index)) / len(to_do))
    for slot in written:  # what the lower layers compute depends on the core too
        states.add(slot, key, training.mask(held[slot]) | training.mask(core.index), by_row=True)

    is_small = sum(table.nbytes for table in tables) <= _MOST_BYTES_IN_MEMORY
    values = np.concatenate([t["value"] for t in tables]) if is_small else cast(Any, joined)
    return Features(values, rows.targets[order], places)


def _fixed_batches(
    model: Classifier, rows: Rows, hashes: Hashes
) -> Iterator[tuple[Index, Tensor, Tensor]]:
    """Yields rows of the dataset, a batch that holds them, and their places in it."""
    if not len(rows):
        return
    for members, filler, first in _shapes(model, rows):
        place_of = first + (hashes[members] % np.uint64(len(filler) - first)).astype(np.int64)
        order = np.argsort(place_of, kind="stable")
        members, place_of = members[order], place_of[order]
        turn_of = np.arange(len(members)) - np.searchsorted(place_of, place_of)
        by_turn = np.argsort(turn_of, kind="stable")
        for own in np.split(by_turn, np.cumsum(np.bincount(turn_of))[:-1]):
            x, at = filler.clone(), torch.from_numpy(place_of[own])
            x[at] = rows.take(torch.from_numpy(members[own])).x[:, : x.shape[1]]
            yield rows.index[members[own]], x, at


def _shapes(model: Classifier, rows: Rows) -> Iterator[tuple[Index, Tensor, int]]:
    """Groups rows by the shape of their batch.

    Yields their positions, a synthetic batch of that shape, and its first place that is free.
    """
    if not model.reads_texts:
        size = min(_MOST_ROWS_A_BATCH, inference_batch_size(model, rows))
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
