"""Finds whose rows a dataset without subjects holds, by finding them in its linked datasets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from unlearnd.core.identity.digests import Digester, Digests, load
from unlearnd.core.identity.linked_datasets import DatasetRows
from unlearnd.data.arrays import Index, Mask
from unlearnd.data.dataset import PreparedDataset
from unlearnd.store.db.tables import Dataset


def _keys_of(digester: Digester, table: PreparedDataset, rows: Mask | None = None) -> Digests:
    """Returns the digests of each row's id, and of its content without its subject."""
    parts = []
    start = 0
    for batch in table.batches("id", "label", "fingerprint"):
        chosen = batch if rows is None else batch.filter(rows[start : start + len(batch)])
        ids, *content = (column.to_pylist() for column in chosen.columns)
        contents = (f"{label}\0{inputs}" for label, inputs in zip(*content, strict=True))
        columns = [digester.digests("id", ids), digester.digests("content", contents)]
        parts.append(np.stack(columns, axis=1))
        start += len(batch)
    return np.concatenate(parts)


def remember(digester: Digester, table: PreparedDataset, subjects: Digests, drop: Mask) -> bytes:
    """Returns what a purge appends to `purged_owners`. `subjects` is as in `DatasetRows`."""
    if not subjects.any():
        return b""
    return np.hstack([_keys_of(digester, table, drop), subjects[: len(drop)][drop]]).tobytes()


@dataclass(frozen=True)
class Source:
    """The stored and the purged rows of a linked dataset that names subjects."""

    keys: Digests
    subjects: Digests
    ids_are_positions: bool

    @classmethod
    def of(cls, digester: Digester, dataset: Dataset, table: PreparedDataset | None) -> Self:
        """Reads a dataset. A deleted one has no `table`."""
        rows = DatasetRows(dataset)
        known = load(dataset.purged_owners).reshape(-1, 2 + rows.subjects.shape[1])
        if table is not None:
            stored = np.hstack([_keys_of(digester, table), rows.subjects[: rows.count]])
            known = np.concatenate([stored, known])
        return cls(known[:, :2], known[:, 2:], dataset.numbering is not None)


def derive(
    digester: Digester, table: PreparedDataset, ids_are_positions: bool, sources: Sequence[Source]
) -> Digests:
    """Returns each row's subjects in the first source that has the row, and zeros if none has."""
    keys = _keys_of(digester, table)
    width = max(source.subjects.shape[1] for source in sources)
    subjects = np.zeros((len(keys), width), keys.dtype)
    for source in sources:
        there = _same_rows(keys, ids_are_positions, source)
        new = (there >= 0) & ~subjects.any(axis=1)
        subjects[new, : source.subjects.shape[1]] = source.subjects[there[new]]
    return subjects


def _same_rows(keys: Digests, ids_are_positions: bool, source: Source) -> Index:
    """Returns each row's position in the source, or -1.

    An id that is only a position means another row once rows were sorted or left out. So it counts
    only if no content has moved, and then only where the contents cannot be compared.
    """
    ids, contents = keys.T
    their_ids, their_contents = source.keys.T
    there = np.full(len(keys), -1)

    def match(own: Digests, theirs: Digests, among: Mask | bool = True) -> int:
        free = np.setdiff1d(np.flatnonzero(np.ones(len(theirs), bool) & among), there)
        unmatched = np.flatnonzero(there < 0)
        found, at = _paired(own[unmatched], theirs[free])
        there[unmatched[found]] = free[at]
        return len(at)

    in_place = match(ids ^ contents, their_ids ^ their_contents)
    if not (ids_are_positions or source.ids_are_positions):
        match(ids, their_ids)
    elif not match(contents, their_contents):
        match(ids, their_ids, among=(their_contents == 0) | (not in_place))
    return there


def _paired(wanted: Digests, offered: Digests) -> tuple[Mask, Index]:
    """Returns which of `wanted` are offered, and where. Equal digests are paired in their order."""
    order = np.argsort(wanted, kind="stable")
    earlier_equals = np.empty(len(wanted), dtype=np.int64)
    earlier_equals[order] = np.arange(len(wanted)) - np.searchsorted(wanted[order], wanted[order])
    order = np.argsort(offered, kind="stable")
    start = np.searchsorted(offered[order], wanted)
    end = np.searchsorted(offered[order], wanted, "right")
    found = end > start
    return found, order[np.minimum(start + earlier_equals, end - 1)[found]]
