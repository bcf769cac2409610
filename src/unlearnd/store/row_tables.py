"""Keeps the columns that admission reads in memory for a few seconds, for a burst of requests."""

import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from unlearnd.data.dataset import ROWS_A_BATCH, PreparedDataset
from unlearnd.store.artifacts.base import Artifacts
from unlearnd.store.catalog import RowTable
from unlearnd.store.db.tables import Dataset

_KEPT_COLUMNS = {"id", "subject", "split", "label", "target", "fingerprint"}
_MOST_ROWS = 500_000  # of all kept tables together: some 50 MB
_KEEP_SECONDS = 5.0  # they name people, whom a purge may take at any time


@dataclass
class _Kept:
    rows: int
    since: float = field(default_factory=time.monotonic)
    columns: dict[str, pa.Array] = field(default_factory=dict)


class RecentRowTables:
    """Opens row tables that share their columns. An artifact never changes, so none goes stale."""

    def __init__(self, artifacts: Artifacts) -> None:
        self._artifacts, self._lock = artifacts, threading.Lock()
        self._kept: dict[str, _Kept] = {}

    def open(self, dataset: Dataset) -> PreparedDataset:
        """Works like `catalog.open_row_table`."""
        key = dataset.job.artifact
        assert key is not None, "only ready datasets are opened"
        table = _Remembering(self._artifacts, key)
        self.expire()
        with self._lock:
            others = sum(kept.rows for other, kept in self._kept.items() if other != key)
            if others + len(table) <= _MOST_ROWS:
                table.kept = self._kept.setdefault(key, _Kept(len(table))).columns
        return table

    def expire(self) -> None:
        """Drops the columns whose time is up. Call it every few seconds."""
        with self._lock:
            oldest = time.monotonic() - _KEEP_SECONDS
            self._kept = {key: kept for key, kept in self._kept.items() if kept.since > oldest}


class _Remembering(RowTable):
    kept: dict[str, pa.Array] | None = None

    def columns(self, names: Iterable[str]) -> Iterator[pa.Array]:
        wanted = list(names)
        if self.kept is None or not _KEPT_COLUMNS.issuperset(wanted):
            return super().columns(wanted)
        if missing := [name for name in wanted if name not in self.kept]:
            self.kept.update(zip(missing, super().columns(missing), strict=True))
        return iter([self.kept[name] for name in wanted])

    def batches(self, *names: str, rows: int = ROWS_A_BATCH) -> Iterator[pa.RecordBatch]:
        if self.kept is None or not _KEPT_COLUMNS.issuperset(names):
            return super().batches(*names, rows=rows)
        whole = pa.record_batch(list(self.columns(names)), names=list(names))
        return (whole.slice(at, rows) for at in range(0, len(whole), rows))
