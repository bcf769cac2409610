"""Names for the arrays that pass between modules, and a compact form for a set of rows."""

import zlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Index = NDArray[np.int64]
Floats = NDArray[np.float64]


def pack(mask: Mask) -> bytes:
    return zlib.compress(np.packbits(mask).tobytes())


def unpack(packed: bytes, rows: int) -> Mask:
    bits = np.frombuffer(zlib.decompress(packed), dtype=np.uint8)
    return np.unpackbits(bits, count=rows).astype(bool)


def union(packed: Iterable[bytes], rows: int) -> Mask:
    mask = np.zeros(rows, dtype=bool)
    for one in packed:
        mask |= unpack(one, rows)
    return mask
