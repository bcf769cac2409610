"""Describes what a job has computed. It imports no torch, so a worker's supervisor can too."""

from dataclasses import dataclass, field

from unlearnd.contracts.architectures import Architecture, Preprocessing
from unlearnd.contracts.base import Metric
from unlearnd.contracts.lora import Lora
from unlearnd.contracts.recipe_check import RecipeCheck
from unlearnd.contracts.report import Accuracies, Check, Outcome
from unlearnd.contracts.resources import ModelAccuracy
from unlearnd.contracts.strategies import StrategyUse
from unlearnd.contracts.trainers import TrainerUsed
from unlearnd.engine.models.anatomy import Anatomy
from unlearnd.engine.strategies.manifest import State


@dataclass(frozen=True)
class Weights:
    """A checkpoint that the child wrote into the job's output folder."""

    sha256: str
    metric: Metric
    by_split: ModelAccuracy
    correct: bytes
    least_confidence: float | None
    """What a row must reach to be `correct`, in a task without classes."""
    tensors: bytes
    """Its fingerprint."""
    trainer: TrainerUsed | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    """What that trainer reported."""


@dataclass(frozen=True)
class BaselineMade:
    """A saved baseline's digest, accuracy and training time."""

    sha256: str
    metric: Metric
    accuracy: Accuracies
    """In `metric`."""
    seconds: float | None


@dataclass(frozen=True)
class ModelPrepared:
    """A model's first version, and what its preparation found out."""

    weights: Weights
    warnings: list[str]
    training_seconds: float | None
    architecture: Architecture
    preprocessing: Preprocessing
    """Like `architecture`, completed with defaults from the data and the files."""
    anatomy: Anatomy | None
    """None for an `opaque` model."""
    strategy: StrategyUse | None = None
    states: list[State] | None = None
    recipe_check: RecipeCheck | None = None
    lora: Lora | None = None
    """An adapter's settings, for its recipe."""


@dataclass(frozen=True)
class Unlearned:
    """The result of a deletion or an audit."""

    weights: Weights | None
    """None where there was nothing to forget."""
    is_reference: bool
    """Whether later versions' utility is compared with these weights."""
    outcome: Outcome
    device: str
    versions: dict[str, str]
    states: list[State] | None = None
    """None where the model's saved states stay as they are."""


@dataclass(frozen=True)
class Attacked:
    """All checks of a trainer's network, and its mean loss on the removed and the held-out rows."""

    checks: list[Check]
    loss_on_removed: float
    loss_on_held_out: float
