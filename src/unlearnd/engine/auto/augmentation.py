"""Estimates from the original which augmentation it was trained with, where no recipe says."""

from typing import get_args

import numpy as np

from unlearnd.contracts.recipe import Augmentation
from unlearnd.engine.audit.context import AuditContext, sample
from unlearnd.engine.training.augment import augment
from unlearnd.engine.training.inference import read_out
from unlearnd.engine.training.loop import seeded

_ROWS = 500
_MOST_LOST = 0.25
"""The share of its lead on training rows over held-out rows that the original may lose."""
_LEAST_ALLOWED = 0.01


def estimated_augmentation(context: AuditContext) -> list[Augmentation]:
    """Lists the changes of a picture under which the original still knows its training rows.

    To a model that was trained without flips, a flipped training picture is an unseen one, or
    worse. A model with no lead on its training rows shows only whether the change keeps the label.
    """
    if len(context.dataset.summary.input_shape) != 3:
        return []
    original, index = context.original, sample(context.partition.retain, _ROWS)
    rows, unseen = original.rows.at(index), sample(context.retained_held_out, 4 * _ROWS)
    plain = context.correct(original.scores(index)).mean()
    lead = plain - context.correct(original.scores(unseen)).mean() if len(unseen) else 0

    def is_known(kind: Augmentation) -> bool:
        with seeded(0):
            (logits,) = read_out(original.model, rows, lambda model, x: [model(augment(x, [kind]))])
        changed = np.mean(context.correct(context.task.scores(logits, rows.labels)))
        return bool(plain - changed <= max(_MOST_LOST * lead, _LEAST_ALLOWED))

    return [kind for kind in get_args(Augmentation) if is_known(kind)]
