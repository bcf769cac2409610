"""Computes the features that the top reads: what the layers below it give for each row."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unlearnd.data.arrays import Index
from unlearnd.engine.models.classifier import Classifier, with_head
from unlearnd.engine.strategies.base import Training
from unlearnd.engine.strategies.layered.batches import read_alike
from unlearnd.engine.strategies.layered.feature_files import FeatureFiles, Features
from unlearnd.engine.strategies.layered.plan import LayerPlan, synthetic_rows
from unlearnd.engine.strategies.layered.trunk import Trunk
from unlearnd.engine.strategies.states import key_of
from unlearnd.engine.training.folding import folded
from unlearnd.engine.training.loop import OnStep
from unlearnd.engine.training.rows import Rows


@torch.no_grad()
def cached_features(
    training: Training,
    model: Classifier,
    plan: LayerPlan,
    trunk: Trunk | None,
    lower: str,
    core: Rows,
    on_step: OnStep,
) -> Features:
    """Gives the features of all rows that stay.

    `lower` is the digest of the lower layers' weights. Where a core has fine-tuned them, this pass
    is most of a deletion. It then folds BatchNorm, and reads training rows in training precision.
    """
    reader, rows, is_fine_tuned = plan.reader, training.rows, training.fine_tunes_on(core)
    assert reader is not None
    shape = plan.shape

    def compute(to_do: Index) -> Iterator[tuple[Index, NDArray[Any]]]:
        network, done = model.eval(), 0
        if is_fine_tuned:
            network = with_head(folded(model, synthetic_rows(model, rows, 2)))

        def read(is_rough: bool, x: Tensor) -> Tensor:
            with (
                model.training_precision() if is_rough else nullcontext(),
                trunk.skipped_by(network) if trunk else nullcontext(),
            ):
                return reader(network, x).float()

        for own, is_trained_on in training.by_kind(to_do):
            source, hashes = trunk.outputs(own) if trunk else rows.at(own), training.assignment.row
            reading = partial(read, is_trained_on and is_fine_tuned)
            for positions, values in read_alike(model, source, hashes[own], reading):
                yield own[positions], values
                on_step((done := done + len(positions)) / len(to_do))

    key, stays = key_of(lower, plan.cut.layer, repr(shape)), np.flatnonzero(training.stays)
    return FeatureFiles(training, "features", key, stays, shape, "f4", compute, core.index).read()
