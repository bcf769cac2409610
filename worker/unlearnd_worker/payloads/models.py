"""Payloads that prepare a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unlearnd.contracts.samples import OwnerOutputs
from unlearnd.engine.models.spec import ModelSpec
from unlearnd_worker.payloads.strategies import StrategyInputs


@dataclass(frozen=True)
class PrepareModel:
    """Asks the child to load or train a model's first version."""

    model: ModelSpec
    checkpoint: Path | None
    seed: int
    left_out: list[bytes]
    """Packed selections that were forgotten on this data before the service trains on it."""
    strategy: StrategyInputs | None = None
    """Set if the recipe has a strategy."""
    weights_key: str | None = None
    owner_outputs: OwnerOutputs | None = None
    check_seconds: float = 0
    """How long the retraining that checks an upload's recipe may take."""
    pending: Sequence[bytes] = ()
    """Packed selections that the upload has yet to forget, and that this retraining leaves out."""


@dataclass(frozen=True)
class SurveyModel:
    """Asks the child for the `Anatomy` of a model that it is going to train."""

    model: ModelSpec
    left_out: list[bytes]


@dataclass(frozen=True)
class Fingerprint:
    """Asks the child for the fingerprints of some checkpoints."""

    files: list[Path]
    max_unpacked_bytes: int
    for_a_trainer: bool = False
    """A trainer gets all the files of a Hugging Face folder, and not just its weights."""
