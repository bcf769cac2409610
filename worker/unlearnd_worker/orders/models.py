"""Orders that prepare a model."""

from dataclasses import dataclass
from pathlib import Path

from unlearnd.contracts.architectures import Architecture, Preprocessing
from unlearnd.contracts.graph import Graph
from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.resources import ModelAccuracy


@dataclass(frozen=True)
class ModelSpec:
    dataset: Path
    architecture: Architecture
    preprocessing: Preprocessing
    recipe: Recipe | None
    pretrained: Path | None
    versions: list[Path]
    """The model's own checkpoints, none of which `pretrained` may be."""
    max_parameters: int
    max_unpacked_bytes: int
    may_mix_precision: bool
    saved_folder: Path | None = None
    """For `huggingface`: the head's folder or, before there is a head, the upload."""

    @property
    def starts_clean(self) -> bool:
        """Whether a retraining begins from nothing that anyone's data could have shaped."""
        kept = isinstance(self.architecture, Graph) and self.architecture.kept_buffers
        return not (self.pretrained or kept)


@dataclass(frozen=True)
class Weights:
    """A checkpoint that the child wrote into the job's output folder."""

    sha256: str
    accuracy: ModelAccuracy
    hits: bytes


@dataclass(frozen=True)
class PrepareModel:
    model: ModelSpec
    checkpoint: Path | None
    seed: int
    left_out: list[bytes]
    """Packed selections that were forgotten on this data before the service trains on it."""


@dataclass(frozen=True)
class ModelPrepared:
    weights: Weights
    warnings: list[str]
    training_seconds: float | None
    architecture: Architecture
    preprocessing: Preprocessing
    """Both with the defaults that the data and the files gave."""
