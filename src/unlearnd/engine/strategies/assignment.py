"""Places people in a core, a shard and a slice, by keyed hashes of their names.

A person's place depends on nobody else, so it is the same whoever else is in the data.
"""

import hashlib
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from unlearnd.data.arrays import Floats, Hashes, Index
from unlearnd.data.dataset import PreparedDataset


@dataclass(frozen=True)
class Assignment:
    """Hashes for each row of a dataset. A row without a subject is a person of its own."""

    row: Hashes
    """Identifies the row in saved states. Unlike its position, it is the same after a purge."""
    group: Floats
    """From 0 to 1, and equal for a person's rows. It decides the core and the shard."""
    turn: Floats
    """Like `group`, and independent of it. It decides the slice, and the file of features."""

    @classmethod
    def of(cls, dataset: PreparedDataset, key: bytes) -> Self:
        """Hashes the dataset's ids and subjects under `key`."""
        parts = []
        for batch in dataset.batches("id", "subject"):
            hashes, subjects = _hashed(batch["id"], key, b"id"), batch["subject"]
            named = subjects.is_valid().to_numpy(zero_copy_only=False)
            hashes[named, 1:] = _hashed(subjects.drop_null(), key, b"subject")[:, 1:]
            parts.append(hashes)
        row, group, turn = np.concatenate(parts).T
        return cls(row.copy(), (group >> 11) / 2**53, (turn >> 11) / 2**53)

    def ordered(self, index: Index) -> Index:
        """Sorts rows by their hashes, so that the order of the user's file plays no part."""
        return index[np.argsort(self.row[index], kind="stable")]


def _hashed(names: pa.Array, key: bytes, kind: bytes) -> Hashes:
    keyed, digests = hashlib.blake2b(key=key, person=kind, digest_size=24), bytearray()
    for name in names.cast(pa.binary()).to_pylist():
        digest = keyed.copy()
        digest.update(name)
        digests += digest.digest()
    return np.frombuffer(digests, "<u8").reshape(-1, 3)
