"""Keeps a layer's features for each row in saved states, as memory-mapped files."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from unlearnd.data.arrays import Index
from unlearnd.engine.strategies import row_cache
from unlearnd.engine.strategies.base import Training
from unlearnd.engine.training.rows import Rows

Compute = Callable[[Index], Iterable[tuple[Index, NDArray[Any]]]]
"""Yields the features of some rows of the dataset, in batches and in any order."""

_FILES = 16  # a deletion rewrites only the files that hold its people
_MOST_BYTES_IN_MEMORY = 2**27


class _Joined:
    """An array-like of the values in several tables, one after the other."""

    def __init__(self, tables: list[row_cache.Table]) -> None:
        self._parts = [table["value"] for table in tables]
        self._starts = np.cumsum([0, *map(len, tables)])
        self.dtype = self._parts[0].dtype
        self.shape = (int(self._starts[-1]), *self._parts[0].shape[1:])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: Index) -> NDArray[Any]:
        values = np.empty((len(index), *self.shape[1:]), self.dtype)
        for part, own, places in self._split(index):
            values[own] = part[places]
        return values

    def __setitem__(self, index: Index, values: NDArray[Any]) -> None:
        for part, own, places in self._split(index):
            part[places] = values[own]

    def _split(self, index: Index) -> Iterator[tuple[NDArray[Any], Index, Index]]:
        part_of = np.searchsorted(self._starts, index, "right") - 1
        for number in np.unique(part_of):
            own = np.flatnonzero(part_of == number)
            yield self._parts[number], own, index[own] - self._starts[number]


@dataclass(frozen=True)
class Features:
    """The cached features of some rows."""

    values: NDArray[Any]
    targets: Index
    places: Index
    """For each row of the dataset: its place in `values` and `targets`, or -1."""

    def of(self, rows: Rows) -> Rows:
        """Gives the same rows, in the same order, with their features as inputs."""
        return Rows(self.values, self.targets, self.places[rows.index], rows.device)


@dataclass(frozen=True)
class FeatureFiles:
    """One set of such files."""

    training: Training
    name: str
    key: str
    index: Index
    """The rows that they hold."""
    shape: tuple[int, ...]
    stored_as: str
    compute: Compute
    learnt_from: Index
    """The rows that trained the layers below, on which every file depends too."""

    def read(self) -> Features:
        """Gives the features, and computes only those that no file holds."""
        held = self._held()
        tables, places = self._updated(held)
        is_small = sum(table.nbytes for table in tables) <= _MOST_BYTES_IN_MEMORY
        values = np.concatenate([t["value"] for t in tables]) if is_small else _Joined(tables)
        targets = self.training.rows.targets[np.concatenate(list(held.values()))]
        return Features(cast(Any, values), targets, places)

    def carry_over(self) -> None:
        """Takes the rows that have left out of the files, and keeps the other files unread."""
        states, mask = self.training.states, self.training.mask
        changed = {
            slot: own
            for slot, own in self._held().items()
            if not states.keep(slot, self.key, mask(own) | mask(self.learnt_from))
        }
        if changed:
            self._updated(changed)

    def _held(self) -> dict[str, Index]:
        rows = self.training.assignment.ordered(self.index)
        file_of = (self.training.assignment.turn[rows] * _FILES).astype(int)
        return {f"{self.name}-{n:02}": rows[file_of == n] for n in np.unique(file_of)}

    def _updated(self, held: dict[str, Index]) -> tuple[list[row_cache.Table], Index]:
        """Gives these slots' tables, and each row's place in them."""
        states, mask = self.training.states, self.training.mask
        hashes = self.training.assignment.row
        tables, written, missing = [], [], [np.zeros(0, np.int64)]
        for slot, own in held.items():
            old = row_cache.read(path) if (path := states.find(slot, self.key)) else None
            if old is not None and np.array_equal(old["row"], hashes[own]):
                tables.append(old)
                continue
            new = row_cache.create(states.path(slot), hashes[own], self.shape, self.stored_as)
            tables.append(new)
            written.append(slot)
            missing.append(own if old is None else own[~row_cache.copy_known(old, new)])

        order, places = np.concatenate(list(held.values())), np.full(len(hashes), -1)
        places[order] = np.arange(len(order))
        if len(to_do := np.concatenate(missing)):
            joined = _Joined(tables)
            for index, values in self.compute(to_do):
                joined[places[index]] = values
        for slot in written:
            states.add(slot, self.key, mask(held[slot]) | mask(self.learnt_from), by_row=True)
        return tables, places
