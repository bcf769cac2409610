"""Measures a model that becomes a version, for its owner and for later utility checks."""

from dataclasses import dataclass

import numpy as np

from unlearnd.contracts.resources import ModelAccuracy
from unlearnd.data.arrays import Mask
from unlearnd.data.dataset import SPLITS, PreparedDataset
from unlearnd.data.selection.partition import Partition
from unlearnd.engine.audit.context import affordable_rows, measured_retain, median_confidence
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.training.loop import OnStep, no_progress, portion

_MANY_HELD_OUT = 200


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

    Later versions are compared with a utility `reference` on training rows only once hardly any
    held-out row is left. So a deletion's result is run on all of those only if that may come soon.
    """
    stays = ~partition.excluded
    audited = stays & ~dataset.train
    is_whole = reference and (
        not len(partition.forget) or len(partition.retain_test) < _MANY_HELD_OUT
    )
    audited[measured_retain(partition, affordable_rows(partition, model))] = True
    measured = stays if is_whole else audited
    share = audited.sum() / measured.sum()
    model.compute(np.flatnonzero(audited), portion(on_step, 0, share))
    least = None if model.model.task.has_classes else median_confidence(model, partition)
    correct = model.correct_among(measured, portion(on_step, share, 1), least)
    if model.model.task.has_classes:
        hits = {split: correct[measured & dataset.split(split)] for split in SPLITS}
        by_split = {split: float(h.mean()) if len(h) else None for split, h in hits.items()}
    else:
        by_split = {s: model.measure(np.flatnonzero(audited & dataset.split(s))) for s in SPLITS}
    if not is_whole:  # a sample's hits would pass for those of all rows
        correct[dataset.train] = False
    return MeasuredVersion(ModelAccuracy(**by_split), correct, least)
