"""Payloads that remove rows from a model, or make its baselines."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unlearnd.contracts.base import Policy
from unlearnd.contracts.methods import Auto, ConcreteMethod
from unlearnd.data.content import Content
from unlearnd.engine.models.spec import ModelSpec
from unlearnd_worker.payloads.strategies import RecordFiles, StrategyInputs


@dataclass(frozen=True)
class Requests:
    """Packed selections, one for each request."""

    to_remove: list[bytes]
    removed: list[bytes]


@dataclass(frozen=True)
class StoredNetwork:
    """A version or a baseline, as it lies in the store."""

    weights: Content
    outputs: Path | None
    """The folder of its cached outputs."""


@dataclass(frozen=True)
class Unlearn:
    """Asks the child to unlearn rows, or to audit a checkpoint that did."""

    model: ModelSpec
    head: StoredNetwork
    requests: Requests
    source: Auto | ConcreteMethod | Path
    """The method to run, or the checkpoint to audit."""
    policy: Policy
    seed: int
    reference_correct: bytes
    """Which rows the utility reference classifies correctly, packed."""
    reference_confidence: float | None
    """What a row had to reach for that, in a task without classes."""
    reference_fit: float | None
    """Its usual metric on its training rows."""
    reference_removed: list[bytes]
    """The selections that the utility reference was trained without."""
    baselines: list[StoredNetwork]
    pool: list[Path]
    retrain_seconds: float | None
    worked_before: list[dict[str, Any]]
    max_utility_loss: float
    must_retrain: bool = False
    """Whether to train by the recipe even if there is no row to forget."""
    attention_maps: bool = False
    sample_completions: bool = False
    head_sha256: str = ""
    head_tensors: bytes | None = None
    """The head's fingerprint."""
    strategy: StrategyInputs | None = None
    """Set if the request is carried out by the recipe's strategy, or the head is an ensemble."""
    record: RecordFiles | None = None


@dataclass(frozen=True)
class MakeBaseline:
    """Asks the child to train or load one baseline."""

    model: ModelSpec
    requests: Requests
    source: int | Path
    """The seed to train with, or the user's own checkpoint."""
    score_rows: bytes | None
    """For a model of the pool: its fold. Its scores for these rows are kept, not its weights."""
