"""Saved states with one value for each row, found by the row's hash."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unlearnd.data.arrays import Hashes, Index, Mask, unpack
from unlearnd.engine.strategies.base import Training

Table = NDArray[Any]
"""Has the fields `row`, in rising order, and `value`."""

_OUTPUTS = "outputs"
_ROWS_A_COPY = 1024


def create(path: Path, rows: Hashes, shape: tuple[int, ...], stored_as: str = "f4") -> Table:
    """Makes a memory-mapped table for these rows, which must be sorted."""
    fields = np.dtype([("row", "<u8"), ("value", f"<{stored_as}", shape)])
    table = np.asarray(np.lib.format.open_memmap(path, "w+", fields, (len(rows),)))
    table["row"] = rows
    return table


def read(path: Path) -> Table:
    """Opens a table, memory-mapped."""
    return np.asarray(np.load(path, mmap_mode="r"))


def copy_known(old: Table, new: Table) -> Mask:
    """Copies the values of the rows that both tables have. Tells which of the new rows it found."""
    found, places = _find(old, new["row"])
    for start in range(0, len(found), _ROWS_A_COPY):
        part = slice(start, start + _ROWS_A_COPY)
        new["value"][found[part]] = old["value"][places[part]]
    return np.isin(np.arange(len(new)), found)


def _find(table: Table, rows: Hashes) -> tuple[Index, Index]:
    """Gives the positions in `rows`, and in the table, of the rows that it holds."""
    return np.intersect1d(rows, table["row"], assume_unique=True, return_indices=True)[1:]


def save_outputs(training: Training, sha256: str, known: Mask, logits: NDArray[Any]) -> None:
    """Saves a version's logits for the rows that stay, in a state that outlasts a purge.

    `logits` has an entry for each `known` row, and `sha256` is the digest of the version's weights.
    """
    rows = training.assignment.ordered(np.flatnonzero(known & training.stays))
    table = create(training.states.path(_OUTPUTS), training.assignment.row[rows], logits.shape[1:])
    table["value"] = logits[(np.cumsum(known) - 1)[rows]]
    training.states.add(_OUTPUTS, sha256, training.stays, by_row=True)


def saved_outputs(training: Training, sha256: str) -> tuple[Index, NDArray[Any]] | None:
    """Gives the rows and logits that `save_outputs` kept for these weights."""
    if (path := training.states.find(_OUTPUTS, sha256)) is None:
        return None
    rows, places = _find(table := read(path), training.assignment.row)
    return rows, table["value"][places]


def drop_held_out(training: Training, held_out: Mask) -> None:
    """Keeps every state, but takes the excluded `held_out` rows out of the tables.

    A request for such rows alone trains nothing. If they stayed, a purge would destroy the tables.
    """
    states, gone = training.states, held_out & ~training.stays
    for state in states.earlier:
        rows = unpack(state.rows, len(gone))
        if not (state.by_row and (rows & gone).any()):
            states.keep(state.slot, state.key)
        elif path := states.find(state.slot, state.key):
            old = read(path)
            left = np.setdiff1d(old["row"], training.assignment.row[gone])
            layout = old["value"].shape[1:], old["value"].dtype.str[1:]
            copy_known(old, create(states.path(state.slot), left, *layout))
            states.add(state.slot, state.key, rows & ~gone, by_row=True)
