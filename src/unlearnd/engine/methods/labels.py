"""Draws wrong labels for the forget rows, and trains on them."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from unlearnd.contracts.errors import InvalidInput
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import LoopSettings, OnStep, fit
from unlearnd.engine.training.rows import MiniBatch, Rows


def classes_to_choose_from(inputs: UnlearningInputs) -> Tensor:
    """Gives the classes that a forget row may be relabelled as.

    That excludes removed classes, which would be relearnt, and outputs that have no class.
    """
    kept = np.setdiff1d(range(inputs.factory.classes), inputs.removed_classes)
    if len(kept) == 1 and kept[0] in inputs.forget.labels:
        raise InvalidInput("Only one class is left, so no row can get another label. Use auto.")
    return torch.from_numpy(kept)


def other_label_drawer(inputs: UnlearningInputs) -> Callable[[Tensor], Tensor]:
    """Gives a function that replaces each label with a different one, drawn uniformly."""
    kept = classes_to_choose_from(inputs)

    def draw(labels: Tensor) -> Tensor:
        own = labels.cpu()
        is_kept = torch.isin(own, kept)
        place = (torch.rand(len(own), dtype=torch.double) * (len(kept) - is_kept.long())).long()
        place += is_kept & (kept[place] >= own)  # steps over the row's own class
        return kept[place].to(labels.device)

    return draw


def fit_labels(
    model: Classifier, rows: Rows, labels: Tensor, settings: LoopSettings, on_step: OnStep
) -> None:
    """Trains the model on the rows with `labels` in place of their own."""

    def loss(batch: MiniBatch) -> Tensor:
        return model.loss(batch.x, labels[batch.positions])

    fit(model, rows, settings, loss, on_step)
