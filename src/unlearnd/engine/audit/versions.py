"""Measures a model that becomes a version, for its owner and for later utility checks."""

from dataclasses import dataclass

import numpy as np

from unlearnd.contracts.resources import ModelAccuracy
from unlearnd.data.arrays import Mask
from unlearnd.data.dataset import SPLITS, PreparedDataset
from unlearnd.data.selection.partition import Partition
from unlearnd.engine.audit.context import measured_retain, median_confidence
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.training.loop import OnStep, no_progress, portion


@dataclass(frozen=True)
class MeasuredVersion:
    """A version's figures on the rows that stay."""

    by_split: ModelAccuracy
    """In the task's usual metric."""
    correct: Mask
    least_confidence: float | None = None
    """See `UtilityReference`."""


def measure_version(
    model: Predictions,
    dataset: PreparedDataset,
    partition: Partition,
    on_step: OnStep = no_progress,
    *,
    reference: bool,
) -> MeasuredVersion:
    """Runs the model on the held-out rows that stay, and on a sample of the retained ones.

    A utility `reference` is run on all that stay, since later versions may be compared with it on
    any of them.
    """
    stays = ~partition.excluded
    audited = stays & ~dataset.train
    audited[measured_retain(partition)] = True
    measured = stays if reference else audited
    share = audited.sum() / measured.sum()
    model.compute(np.flatnonzero(audited), portion(on_step, 0, share))
    least = None if model.model.task.has_classes else median_confidence(model, partition)
    correct = model.correct_among(measured, portion(on_step, share, 1), least)
    if model.model.task.has_classes:
        hits = {split: correct[measured & dataset.split(split)] for split in SPLITS}
        by_split = {split: float(h.mean()) if len(h) else None for split, h in hits.items()}
    else:
        by_split = {s: model.measure(np.flatnonzero(audited & dataset.split(s))) for s in SPLITS}
    return MeasuredVersion(ModelAccuracy(**by_split), correct, least)
