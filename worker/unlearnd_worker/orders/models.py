"""Orders that prepare a model."""

from dataclasses import dataclass
from pathlib import Path

from unlearnd.contracts.architectures import Architecture, Preprocessing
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


@dataclass(frozen=True)
class ModelPrepared:
    weights: Weights
    warnings: list[str]
    training_seconds: float | None
