"""The form that every table format is first read into: named columns of text."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.arrays import Index
from unlearnd.data.delimited.header import NumberedRow

_CELLS_A_BATCH = 2**20
_MOST_ROWS_A_BATCH = 2**14
_CHARACTERS_A_BATCH = 2**25


class NoHeader(InvalidInput):
    """The file has no row with the expected columns."""


class NoRows(InvalidInput):
    """The file has no rows of data."""


class RawBatch(NamedTuple):
    """A batch of rows as columns of text, with each row's line number."""

    lines: Index
    columns: list[pa.Array]


@dataclass(frozen=True)
class RawTable:
    """A table's column names and a one-pass stream of its batches."""

    names: list[str]
    batches: Iterator[RawBatch]
    read_as: dict[str, str]
    unit: str
    """What the numbers in `lines` count: `line`, `row` or `record`."""
    warnings: list[str] = field(default_factory=list)
    """The list is complete only after all batches have been read."""
    class_names: dict[str, list[str]] = field(default_factory=dict)
    """For columns of class numbers: the names that the file gives them."""
    pictures: str | None = None
    """The column of picture files, which the batches leave out."""
    set_apart: list[str] = field(default_factory=list)
    """All columns of pictures. `ignore` may name them."""
    lists: set[str] = field(default_factory=set, kw_only=True)
    """For a task without labels: the columns of lists, which the batches hold as JSON."""
    index_levels: list[str] = field(default_factory=list)
    """The columns that were a DataFrame's index. They are no features."""


def rows_a_batch(width: int) -> int:
    """Return the batch size, in rows, for a table of `width` columns."""
    return max(1, min(_MOST_ROWS_A_BATCH, _CELLS_A_BATCH // max(width, 1)))


def in_batches(rows: Iterator[NumberedRow], width: int) -> Iterator[RawBatch]:
    """Group rows into column-wise batches of bounded size. Every row must have `width` cells."""
    while True:
        lines, cells, characters = [], [], 0
        for line, row in islice(rows, rows_a_batch(width)):
            lines.append(line)
            cells += row
            characters += len("".join(row))
            if characters > _CHARACTERS_A_BATCH:
                break
        if not lines:
            return
        flat, starts = pa.array(cells, pa.string()), np.arange(0, len(cells), width)
        yield RawBatch(np.array(lines), [flat.take(starts + column) for column in range(width)])
