"""Describes a strategy's saved states. It imports no torch, so a worker's supervisor can use it."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class State:
    """One file that a strategy keeps between runs, such as a shard's weights after a slice."""

    slot: str
    """Its name. A model has at most one state in each slot."""
    key: str
    """A digest of the inputs that it was computed from. A run uses it only if the key matches."""
    sha256: str
    rows: bytes
    """The packed mask of the rows that it depends on."""
    seconds: float
    """What it costs to compute again."""
    chain: str | None = None
    """Names the states that each continue the one before, in the order of their slots."""
    by_row: bool = False
    """Whether it is a table with a value for each row, from which a row can be taken out."""


@dataclass(frozen=True)
class EarlierState:
    """A state from an earlier run."""

    state: State
    path: Path | None
    """None if the run is not expected to read it."""
    is_checked: bool = False
    """Whether the file has just been found to have the state's digest."""


def chain_of(shard: int) -> str:
    """Names the chain of a shard's states."""
    return f"shard-{shard}"
