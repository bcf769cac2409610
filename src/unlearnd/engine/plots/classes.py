"""Computes per-class accuracy and confusion matrices."""

import numpy as np

from unlearnd.contracts.plots import ClassPlot
from unlearnd.data.arrays import Floats, Index
from unlearnd.engine.audit.checks.outputs import MOST_ROWS
from unlearnd.engine.audit.context import AuditContext, sample
from unlearnd.engine.plots.sides import Sides, first_distinct, rounded, touched_classes

MOST_CLASSES = 16


def class_plot(context: AuditContext, sides: Sides) -> ClassPlot:
    """Computes each side's per-class accuracy and confusion matrix.

    It uses held-out rows if there are any, else training rows. Classes beyond `MOST_CLASSES` are
    pooled into one.
    """
    held_out = np.flatnonzero(context.held_out)
    training = (
        sample(rows, MOST_ROWS) for rows in (context.partition.retain, context.partition.forget)
    )
    rows = sample(held_out, 2 * MOST_ROWS) if len(held_out) else np.concatenate(list(training))
    labels = context.dataset.targets[rows]
    predicted = {
        side: [model.predicted(rows) for model in models] for side, models in sides.items()
    }
    shown = _worth_showing(context, labels, predicted["original"][0], predicted["unlearned"][0])
    size = len(shown) + 1

    def slots(classes: Index) -> Index:
        return np.where(np.isin(classes, shown), np.searchsorted(shown, classes), len(shown))

    true = slots(labels)
    counts = np.bincount(true, minlength=size)

    def accuracy(given: Index) -> Floats:
        return np.asarray(np.bincount(true, given == labels, size) / np.maximum(1, counts))

    def confusion(given: Index) -> Floats:
        cells = np.bincount(true * size + slots(given), minlength=size**2).reshape(size, size)
        return np.asarray(cells / np.maximum(1, counts)[:, None])

    def where_measured(values: list[float]) -> list[float | None]:
        return [value if count else None for value, count in zip(values, counts, strict=True)]

    return ClassPlot(
        classes=shown.tolist(),
        other_classes=len(context.dataset.summary.classes) - len(shown),
        held_out=len(held_out) > 0,
        rows=counts.tolist(),
        accuracy={
            side: where_measured(rounded(np.mean([accuracy(given) for given in each], axis=0)))
            for side, each in predicted.items()
        },
        confusion={
            side: rounded(np.mean([confusion(given) for given in each], axis=0))
            for side, each in predicted.items()
        },
    )


def _worth_showing(context: AuditContext, labels: Index, before: Index, after: Index) -> Index:
    """Chooses the classes that lose rows, that receive them, and whose accuracy moved most."""
    classes = len(context.dataset.summary.classes)
    touched = touched_classes(context)[: MOST_CLASSES // 2]
    received = np.bincount(after[np.isin(labels, touched) & (after != before)], minlength=classes)
    receivers = np.argsort(-received[:classes], kind="stable")[: MOST_CLASSES // 4]
    gained = np.bincount(labels, (after == labels).astype(float) - (before == labels), classes)
    counts = np.bincount(labels, minlength=classes)
    moved = np.lexsort((-counts, -np.abs(gained) / np.maximum(1, counts)))
    return first_distinct(touched, receivers[received[receivers] > 0], moved, most=MOST_CLASSES)
