"""Describes a stored model. It imports no torch, so a worker's supervisor can build one."""

import math
from dataclasses import dataclass
from pathlib import Path

from unlearnd.contracts.architectures import Architecture, Preprocessing
from unlearnd.contracts.base import Metric
from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.trainers import OwnTraining


@dataclass(frozen=True)
class ModelSpec:
    """The description, files and limits that are needed to open a stored model."""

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
    metric: Metric | None = None
    """An `opaque` model's is any name, and never reaches the engine."""
    threshold: float | None = None
    saved_folder: Path | None = None
    """For `huggingface`: the head's folder or, before there is a head, the upload."""
    base: Path | None = None
    """The folder of an adapter's base. It is needed even where no training may begin from it."""
    max_record_bytes: float = math.inf
    trainer: OwnTraining | None = None
    """Set in place of `recipe`. The engine runs no command: it is given what that has written."""
    trainer_start: Path | None = None
    """The weights that the trainer begins from."""
