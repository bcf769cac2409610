"""Reads users' checkpoints safely, and writes results under the keys and types they came with."""

from unlearnd.engine.models.checkpoints.folder import is_saved_folder
from unlearnd.engine.models.checkpoints.layout import (
    CheckpointLayout,
    load_pretrained,
    load_weights,
)
from unlearnd.engine.models.checkpoints.matching import ties_in
from unlearnd.engine.models.checkpoints.reading import Weights, read_checkpoint, same_weights
from unlearnd.engine.models.checkpoints.uploads import review_upload

__all__ = [
    "CheckpointLayout",
    "Weights",
    "is_saved_folder",
    "load_pretrained",
    "load_weights",
    "read_checkpoint",
    "review_upload",
    "same_weights",
    "ties_in",
]
