"""Checks that the model still does its job on the retained data."""

import math
from dataclasses import replace

import numpy as np

from unlearnd.contracts.base import Metric
from unlearnd.contracts.report import Check
from unlearnd.data.arrays import Floats, Index
from unlearnd.data.selection.partition import Partition
from unlearnd.engine.audit.checks.metric import (
    UNEVEN_LOSS,
    check_each_output,
    check_metric,
    utility_check,
)
from unlearnd.engine.audit.context import (
    AuditContext,
    UtilityReference,
    affordable_rows,
    measured_retain,
    sample,
)
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.audit.statistics import error_of_mean, spread_of_another, z_for

_FEWEST_HELD_OUT = 20
_FEWEST_OF_A_CLASS = 50
"""A class with fewer held-out rows is judged on its training rows as well."""
_TRAINING_ROWS_OF_RARE_CLASSES = 2000
_SHARE_BETWEEN_TRAININGS = 0.1
"""How far the share of close predictions moves between trainings: an error a quarter larger."""
_FIT_BETWEEN_TRAININGS, _LEAST_FIT_BETWEEN_TRAININGS = 0.25, 0.01
"""How far two trainings differ on their training rows: a share of the way to the nearer of knowing
none of them and knowing all by heart. Halfway, a small difference in pace moves the figure most."""
_RECOMMENDERS_ACCURACY, _RECOMMENDERS_MARGIN = 0.01, 0.25
"""How far two trainings of a recommender differ beyond the sampling error: in accuracy, and in
the logits' level. Many of its rows lie near the boundary, and move across it together."""


def utility_rows(context: AuditContext) -> tuple[Index, str]:
    """Gives the rows on which utility is measured, and their description."""
    if len(rows := context.retained_held_out) >= _FEWEST_HELD_OUT:
        return rows, "retained held-out rows"
    return measured_retain(context.partition), "retained training rows (too few are held out)"


def check_utility(context: AuditContext, model: Predictions) -> list[Check]:
    """Checks the usual metrics, each class or output, the owner's metric, and cumulative loss."""
    (rows, where), task = utility_rows(context), context.task
    metrics = list(task.always_checked)
    if task.has_classes:
        checks = _accuracies(context, model, rows, where)
    else:
        checks = check_each_output(context, model, rows)
    if task.held_out_metric not in (*metrics, "accuracy"):
        metrics.append(task.held_out_metric)
    by_metric = [check_metric(context, model, metric, rows, where) for metric in metrics]
    checks = checks + by_metric if task.has_classes else by_metric + checks
    if task.training_metric:
        checks.append(_on_training_rows(context, model, task.training_metric, rows))
    if context.reference is not None and _has_lost_rows(context.partition, context.reference):
        checks.append(_since_training(context, context.reference, model, rows, where))
    return checks


def _on_training_rows(
    context: AuditContext, model: Predictions, metric: Metric, held_out: Index
) -> Check:
    rows = context.reported_retain
    seen, unseen = (float(context.original.utility(r, metric).mean()) for r in (rows, held_out))
    slack = max(_LEAST_FIT_BETWEEN_TRAININGS, _FIT_BETWEEN_TRAININGS * min(seen - unseen, 1 - seen))
    allowing = replace(context, allowed_loss=context.allowed_loss + slack)
    return check_metric(allowing, model, metric, rows, "retained training rows")


def _accuracies(context: AuditContext, model: Predictions, rows: Index, where: str) -> list[Check]:
    correct, before, *baselines = (
        m.utility(rows, "accuracy") for m in (model, context.original, *context.baselines)
    )
    floor, error = _floor(correct, before, context.data_left(), baselines)
    floor -= context.allowed_loss + _RECOMMENDERS_ACCURACY * context.reads_subjects
    return [
        _at_least("utility", correct, before, floor, error, f"Accuracy on {where}"),
        _worst_class(context, model, rows, float(before.mean())),
    ]


def _since_training(
    context: AuditContext, reference: UtilityReference, model: Predictions, rows: Index, where: str
) -> Check:
    correct, before, *baselines = (
        m.correct(rows, reference.least_confidence).astype(np.float64)
        for m in (model, context.original, *context.baselines)
    )
    then, left = reference.correct[rows].astype(np.float64), context.data_left(reference.trained_on)
    floor, error = _floor(correct, then, left, baselines)
    floor -= context.allowed_loss + _SHARE_BETWEEN_TRAININGS * (not context.task.has_classes)
    floor -= _RECOMMENDERS_ACCURACY * context.reads_subjects
    measure = context.accuracy_name.lower()
    subject = f"Compared with the upload or last retraining, {measure} on {where}"
    return _at_least("utility_since_training", correct, before, floor, error, subject)


def _has_lost_rows(partition: Partition, reference: UtilityReference) -> bool:
    """Tells whether the original's training rows differ from those of the utility reference."""
    trained_on = np.zeros_like(reference.trained_on)
    trained_on[partition.retain] = trained_on[partition.forget] = True
    return bool((reference.trained_on != trained_on).any())


def _floor(
    correct: Floats,
    reference: Floats,
    data_left: float,
    baselines: list[Floats],
    *,
    one_of_classes: int | None = None,
) -> tuple[float, float]:
    """Gives the least accuracy that a retraining would reach, and its standard error."""
    z = z_for(one_of_classes or 1)

    def error_against(other: Floats) -> float:
        sampling = math.sqrt(other.mean() * (1 - other.mean()) / len(other))
        error = max(sampling, error_of_mean(correct - other) if len(correct) > 1 else 0)
        if one_of_classes is None:
            return error
        # Two trainings trade whole groups of rows between classes, and a class of a few rows can
        # lose them all by chance (McNemar's error).
        return max(math.sqrt(2) * error, math.sqrt(np.square(correct - other).sum()) / len(correct))

    # Less data costs accuracy even in a retraining: errors grow about as 1 / sqrt(rows).
    centre = 1 - (1 - reference.mean()) / math.sqrt(data_left)
    options = [(max(centre, reference.mean() / 2), error_against(reference))]
    if baselines:
        mean = np.mean(baselines, axis=0)
        spread = spread_of_another([float(baseline.mean()) for baseline in baselines])
        options.append((mean.mean(), max(error_against(mean), spread)))
    return min((float(centre - z * error - 1 / len(correct)), error) for centre, error in options)


def _worst_class(context: AuditContext, model: Predictions, rows: Index, accuracy: float) -> Check:
    """Checks each retained class, and gives the one that is nearest its limit or furthest past it.

    `accuracy` is the original's on `rows`.
    """
    targets = context.dataset.targets
    kept = context.retained_by_class
    had = kept + context.by_class(context.partition.forget)
    counts, memorised = context.by_class(rows), 0.0
    if len(rare := np.flatnonzero((counts < _FEWEST_OF_A_CLASS) & (kept > 0))):
        rows = np.union1d(rows, _training_rows(context, model, rows, rare))
        # The original may be right on training rows by memorising them; a new model need not be.
        on_training = context.original.utility(context.reported_retain, "accuracy")
        memorised = max(0.0, on_training.mean() - accuracy)
    correct, before, *baselines = (
        m.utility(rows, "accuracy") for m in (model, context.original, *context.baselines)
    )
    classes = np.unique(targets[rows]).tolist()
    checks = []
    for target in classes:
        own = targets[rows] == target
        left = kept[target] / had[target] if kept[target] else 1.0
        others = [baseline[own] for baseline in baselines]
        floor, error = _floor(correct[own], before[own], left, others, one_of_classes=len(classes))
        floor -= UNEVEN_LOSS * context.allowed_loss
        if context.reads_subjects:
            margins = context.original.scores(rows[own]).confidence
            floor -= float(np.mean((margins > 0) & (margins < _RECOMMENDERS_MARGIN)))
        subject = f"Accuracy on class {target}, the retained class nearest its limit,"
        if own.sum() > counts[target]:
            subject = f"Accuracy on class {target}, with training rows as few are held out,"
            floor -= memorised
        check = _at_least("utility_worst_class", correct[own], before[own], floor, error, subject)
        # A class that cannot be judged is reported, unless another has failed.
        checks.append((0.0 if check.cannot_tell else correct[own].mean() - floor, check))
    return min(checks, key=lambda pair: pair[0])[1]


def _training_rows(context: AuditContext, model: Predictions, rows: Index, rare: Index) -> Index:
    """Chooses the training rows on which the `rare` classes are judged, beside the held-out `rows`.

    A large model is tried on few rows of each class, and on more only where it has got worse.
    """
    targets, retain = context.dataset.targets, context.partition.retain
    each = max(_FEWEST_OF_A_CLASS, _TRAINING_ROWS_OF_RARE_CLASSES // len(rare))
    added = np.concatenate([sample(retain[targets[retain] == target], each) for target in rare])
    if len(added) <= affordable_rows(context.partition, context.original):
        return added
    lacking = _FEWEST_OF_A_CLASS - context.by_class(rows)
    few = np.concatenate([sample(added[targets[added] == n], lacking[n]) for n in rare])
    tried = np.concatenate([rows, few])
    before, after = (m.correct(tried) for m in (context.original, model))
    lost, gained = (
        context.by_class(tried[changed]) for changed in (before > after, after > before)
    )
    is_worse = lost - gained > np.sqrt(lost + gained)  # by McNemar's standard error
    return np.union1d(few, added[is_worse[targets[added]]])


def _at_least(
    name: str, correct: Floats, before: Floats, floor: float, error: float, subject: str
) -> Check:
    return utility_check(name, correct, before, (floor, 1.0), error, subject)
