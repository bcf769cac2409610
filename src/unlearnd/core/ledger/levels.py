"""Says how surely each row was removed from a set of weights, and stores that as differences."""

import zlib
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from unlearnd.contracts.base import POLICIES_BY_STRICTNESS, Policy
from unlearnd.data.arrays import Index

Levels = NDArray[np.int8]
"""A `Level` for each of a dataset's rows, gone or not. Only training rows count."""

_CHANGE = np.dtype([("row", "<u4"), ("level", "i1")])


class Level(IntEnum):
    """How surely a row is not in some weights."""

    HELD = -1
    UNVERIFIED = 0
    OUTPUTS = 1
    WEIGHTS = 2
    EXACT = 3
    ATTESTED = 4
    """Its owner says so. That ends any request, but meets no policy."""

    @classmethod
    def of(cls, policy: Policy) -> "Level":
        """Returns the least level that meets a policy."""
        return cls[policy.upper()]

    @property
    def policy(self) -> Policy | None:
        """The strictest policy that this level meets."""
        return POLICIES_BY_STRICTNESS[self - 1] if Level.OUTPUTS <= self <= Level.EXACT else None


def all_held(rows: int) -> Levels:
    """Returns the levels of weights that may have learnt from every row."""
    return np.full(rows, Level.HELD, dtype=np.int8)


def encode(rows: Index, levels: Levels) -> bytes:
    """Packs the new levels of some rows."""
    changes = np.empty(len(rows), _CHANGE)
    changes["row"] = rows
    changes["level"] = levels
    return zlib.compress(changes.tobytes())


def difference(before: Levels, after: Levels) -> bytes:
    """Packs the levels that have changed."""
    rows = np.flatnonzero(before != after)
    return encode(rows, after[rows])


def decode(packed: bytes) -> tuple[Index, Levels]:
    """Returns the rows and the levels that `encode` packed."""
    changes = np.frombuffer(zlib.decompress(packed), _CHANGE)
    return changes["row"].astype(np.int64), changes["level"]
