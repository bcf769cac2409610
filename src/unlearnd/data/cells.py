"""A table's features as float64 cells.

A number is itself, a date is its days since 1970, a missing value is NaN, and a category is 53
bits of a hash of its text. So no list of categories is held while a table is read, and none has
to be cleaned when rows are purged.
"""

import hashlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from unlearnd.data.arrays import Floats, Hashes

MILLISECONDS_A_DAY = 86_400_000


def hashes(values: Iterable[bytes | memoryview]) -> Hashes:
    """Return a 64-bit hash of each value."""
    digests = b"".join(hashlib.blake2b(value, digest_size=8).digest() for value in values)
    return np.frombuffer(digests, dtype=np.uint64)


def cells_of(column: pa.Array) -> Floats:
    """Convert a column to float64 cells.

    Equal values get equal bits (one NaN, one zero), so that cells can be hashed and looked up.
    """
    if pa.types.is_string(column.type):
        encoded = column.dictionary_encode()
        texts = encoded.dictionary.cast(pa.binary()).to_pylist()
        column = pa.array((hashes(texts) >> np.uint64(11)).astype(np.float64)).take(encoded.indices)
    if pa.types.is_timestamp(column.type):
        cells = np.asarray(column.cast(pa.int64())) / MILLISECONDS_A_DAY
    else:
        cells = np.asarray(column.cast(pa.float64()))
    return np.where(np.isnan(cells), np.nan, cells + 0.0)
