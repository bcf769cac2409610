"""Type aliases for numpy arrays, and a compressed form of a row mask."""

import zlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Index = NDArray[np.int64]
Floats = NDArray[np.float64]
Hashes = NDArray[np.uint64]
FLOAT32_MAX = float(np.finfo(np.float32).max)
EXACT_IN_FLOAT32 = 2**24


def pack(mask: Mask) -> bytes:
    """Compress a row mask to bytes."""
    return zlib.compress(np.packbits(mask).tobytes())


def unpack(packed: bytes, rows: int) -> Mask:
    """Restore the mask of `rows` rows that `pack` compressed."""
    bits = np.frombuffer(zlib.decompress(packed), dtype=np.uint8)
    return np.unpackbits(bits, count=rows).astype(bool)


def union(packed: Iterable[bytes], rows: int) -> Mask:
    """Return the mask of the rows that are in any of the packed masks."""
    mask = np.zeros(rows, dtype=bool)
    for one in packed:
        mask |= unpack(one, rows)
    return mask


TENSOR = np.dtype([("digests", "<u8", 3), ("size", "<u8")])
"""One tensor of a fingerprint: its digests in float32, float16 and bfloat16, and its size."""
