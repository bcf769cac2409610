"""Encodes a table's cells a batch at a time, with a few array operations for all columns."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unlearnd.contracts.columns import CategoryColumn, Column, NumberColumn
from unlearnd.contracts.datasets import ColumnInfo
from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.arrays import Hashes, Index
from unlearnd.data.cells import MILLISECONDS_A_DAY, cells_of, hashes
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.features.sources import SourceCells
from unlearnd.data.names import tidy
from unlearnd.data.notations import MISSING_AMONG_NUMBERS, POINT, TRUTH, YEAR_FIRST

_BYTES_A_SLICE = 2**24


def slices(dataset: PreparedDataset) -> Iterator[slice]:
    """Cut the dataset into slices of rows whose inputs take about 16 MiB."""
    row_bytes = math.prod(dataset.inputs.shape[1:]) * dataset.inputs.dtype.itemsize
    step = max(1, _BYTES_A_SLICE // max(1, row_bytes))
    return (slice(start, start + step) for start in range(0, len(dataset), step))


def category_cells(
    dataset: PreparedDataset, feature: ColumnInfo, column: CategoryColumn
) -> tuple[Hashes, Index]:
    """Return the cell bits and the position of each value in `column.positions()`."""
    listed = column.positions()
    marks = dataset.summary.missing_marks
    is_parsed = feature.type not in ("category", "text")
    if is_parsed:
        marks = marks + MISSING_AMONG_NUMBERS
    texts = pa.array([None if text in marks else text for text in map(tidy, listed)], pa.string())
    if is_parsed:
        numbers = POINT.read(texts) if feature.type != "date" else YEAR_FIRST.read(texts)
        numbers = np.where(np.isnan(numbers), TRUTH.read(texts), numbers)
        if (odd := np.isnan(numbers) & np.asarray(texts.is_valid())).any():
            raise InvalidInput(
                f"`input.columns` lists {texts[int(odd.argmax())].as_py()!r} for {feature.name!r}, "
                f"whose values are each a {feature.type}. Write its `categories` like them."
            )
        if feature.type == "date":
            numbers = np.round(numbers * MILLISECONDS_A_DAY) / MILLISECONDS_A_DAY
        texts = pa.array(numbers)
    return cells_of(texts).view(np.uint64), np.array(list(listed.values()), dtype=np.int64)


class EncodedInputs:
    """Acts as a float32 array of a model's inputs, and encodes rows when they are indexed."""

    dtype = np.dtype(np.float32)
    ndim = 2

    def __init__(self, dataset: PreparedDataset, columns: list[Column]) -> None:
        self._cells = SourceCells(dataset, columns)
        sources = self._cells.positions
        starts = np.cumsum([0, *(column.width for column in columns)])
        self.shape = (len(dataset), int(starts[-1]))

        numbers = {n: c for n, c in enumerate(columns) if isinstance(c, NumberColumn)}
        self._number_from, self._number_to = sources[[*numbers]], starts[[*numbers]]
        self._mean = np.array([c.mean for c in numbers.values()])
        self._std = np.array([c.std for c in numbers.values()])
        self._fill = np.array([c.mean if c.fill is None else c.fill for c in numbers.values()])

        listed = {n: c for n, c in enumerate(columns) if isinstance(c, CategoryColumn)}
        self._listed_from = sources[[*listed]]
        cells = [category_cells(dataset, self._cells.sources[n], c) for n, c in listed.items()]
        self._lookup = _Lookup([*listed.values()], starts[[*listed]].tolist(), cells)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> NDArray[np.float32]:
        cells = self._cells[rows]
        if cells.ndim == 1:
            return self._encode(cells[None])[0, :]
        return self._encode(cells)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return self[:].astype(dtype or self.dtype, copy=False)

    def _encode(self, cells: NDArray[np.float64]) -> NDArray[np.float32]:
        inputs = np.zeros((len(cells), self.shape[1]), dtype=np.float32)
        numbers = cells[:, self._number_from]
        numbers = np.where(np.isnan(numbers), self._fill, numbers)
        inputs[:, self._number_to] = (numbers - self._mean) / self._std
        if len(self._listed_from):
            places, values = self._lookup(cells.view(np.uint64)[:, self._listed_from])
            inputs[np.arange(len(cells))[:, None], places] = values
        return inputs


class _Lookup:
    """Maps the cells of all category columns at once to the input that each sets, and its value."""

    def __init__(
        self, columns: list[CategoryColumn], starts: list[int], cells: list[tuple[Hashes, Index]]
    ) -> None:
        # A salt for each column keeps equal cells of two columns apart in one sorted table.
        self._salts = hashes(b"%d" % number for number in range(len(columns)))
        known: dict[int, tuple[int, int]] = {}
        unknown = []
        for column, start, salt, (bits, positions) in zip(
            columns, starts, self._salts, cells, strict=True
        ):
            unknown.append(_place_and_value(column, start, column.unknown))
            # If both "?" and "" are listed, the model's rows held "?", and perhaps no empty cell.
            empty = column.positions().get("")
            order = np.argsort(positions == empty, kind="stable")
            keyed = zip((bits ^ salt)[order].tolist(), positions[order].tolist(), strict=True)
            for key, position in keyed:
                known.setdefault(key, _place_and_value(column, start, position))
        keys = sorted(known)
        self._keys = np.array([*keys, 2**64 - 1], dtype=np.uint64)  # no search runs off the end
        self._unknown = len(keys) + np.arange(len(columns))
        settings = np.array([known[key] for key in keys] + unknown, dtype=np.int64).reshape(-1, 2)
        self._places, self._values = settings[:, 0].copy(), settings[:, 1].astype(np.float32)

    def __call__(self, bits: Hashes) -> tuple[Index, NDArray[np.float32]]:
        keys = bits ^ self._salts
        found = self._keys.searchsorted(keys)
        found = np.where(self._keys[found] == keys, found, self._unknown)
        return self._places[found], self._values[found]


def _place_and_value(column: CategoryColumn, start: int, position: int | None) -> tuple[int, int]:
    if column.encoding == "index":
        return start, position or 0
    return (start, 0) if position is None else (start + position, 1)
