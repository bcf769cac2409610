"""What a child needs to train by a model's strategy, and the states that it leaves."""

from dataclasses import dataclass
from pathlib import Path

from unlearnd.contracts.strategies import Adoption
from unlearnd.engine.models.spec import ModelSpec
from unlearnd.engine.strategies.manifest import EarlierState

STATES_FOLDER = "states"
"""Where in its output folder a child writes new states."""


@dataclass(frozen=True)
class StrategyInputs:
    """A model's seed and saved states."""

    seed: int
    key: bytes
    """The key of the hashes that place its people."""
    saved: list[EarlierState]
    adoption: Adoption
    may_fit: bool = True
    """Whether a first training may hold a search. A replayed stage has no report to name one."""


@dataclass(frozen=True)
class RecordFiles:
    """The record of a model's training."""

    files: dict[str, Path]
    """By slot."""
    rows: bytes
    """The packed mask of the rows that it trained on."""


@dataclass(frozen=True)
class TrainShards:
    """Asks the child to train some shards of `sisa`, and to leave their states."""

    model: ModelSpec
    strategy: StrategyInputs
    shards: list[int]
    excluded: bytes
    """The packed mask of the rows that do not stay."""
