"""Payloads before and after a trainer's command, which the supervisor itself runs."""

from dataclasses import dataclass
from pathlib import Path

from unlearnd.engine.models.spec import ModelSpec
from unlearnd_worker.payloads.deletions import Unlearn


@dataclass(frozen=True)
class FillFolder:
    """Asks the child to write all that the command may read into the job's folder."""

    model: ModelSpec
    folder: Path
    without: bytes
    """The packed mask of the rows that do not stay."""
    seed: int


@dataclass(frozen=True)
class CollectOutput:
    """Asks the child to check what the command wrote, and to make it one file beside the folder."""

    model: ModelSpec
    folder: Path
    weights_key: str | None
    """The set of weights that was chosen of the model's upload."""


@dataclass(frozen=True)
class PackUpload:
    """Asks the child to make an `opaque` model's upload a zip file in this folder."""

    model: ModelSpec
    upload: Path
    folder: Path


@dataclass(frozen=True)
class Output:
    """A model that was made outside the engine, as one file."""

    file: Path
    sha256: str
    tensors: bytes
    """Its fingerprint."""
    has_tensors: bool
    content: str
    """A digest that is equal for equal models, whatever their metrics."""
    metrics: dict[str, float]


@dataclass(frozen=True)
class JudgeOutput:
    """Asks the child to run all checks on a trainer's network, and to save it."""

    deletion: Unlearn
    file: Path


@dataclass(frozen=True)
class AttackOutput:
    """Asks the child for those checks alone."""

    deletion: Unlearn
    file: Path
