"""Describes weights that a job has saved. It imports no torch, so a worker's supervisor can too."""

from dataclasses import dataclass

from unlearnd.contracts.architectures import Architecture, Preprocessing
from unlearnd.contracts.base import Metric
from unlearnd.contracts.report import Accuracies
from unlearnd.contracts.resources import ModelAccuracy
from unlearnd.engine.models.anatomy import Anatomy


@dataclass(frozen=True)
class Weights:
    """A checkpoint that the child wrote into the job's output folder."""

    sha256: str
    metric: Metric
    by_split: ModelAccuracy
    correct: bytes
    least_confidence: float | None
    """What a row must reach to be `correct`, in a task without classes."""


@dataclass(frozen=True)
class BaselineMade:
    """A saved baseline's digest, accuracy and training time."""

    sha256: str
    metric: Metric
    accuracy: Accuracies
    """In `metric`."""
    seconds: float | None


@dataclass(frozen=True)
class ModelDescription:
    """What a model's preparation found out, with the defaults that the data and the files gave."""

    architecture: Architecture
    preprocessing: Preprocessing
    anatomy: Anatomy
    warnings: list[str]
