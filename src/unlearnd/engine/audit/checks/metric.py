"""Checks that a metric on retained rows is no worse than a retraining would leave it."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
import torch

from unlearnd.contracts.base import LOSSES, METRIC_NAMES, Metric
from unlearnd.contracts.report import Check
from unlearnd.data.arrays import Floats, Index
from unlearnd.engine.audit.context import AuditContext
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.audit.statistics import (
    error_of_mean,
    not_measured,
    range_check,
    spread_of_another,
    z_for,
)

HARMED = "the model was harmed"
UNEVEN_LOSS = 3
"""A hard class or output may bear this multiple of a loss that is allowed on average."""

_BETWEEN_TRAININGS = 0.01
"""How much a metric varies between two trainings, beyond the sampling error of the rows. For RMSE
and MAE it is a share of the target's variance."""
_MOST_ERROR_BETWEEN_TRAININGS = 0.5
"""Caps that allowance as a share of the error, or a very precise model could get much worse."""
_FEWEST_OF_A_LABEL = 20
"""With fewer rows, their spread says too little about a label's sampling error."""
_NAMES = {
    "accuracy": "utility",
    "auc": "utility_ranking",
    "log_loss": "utility_log_loss",
    "rmse": "utility_rmse",
    "mae": "utility_mae",
    "recall": "utility_recall",
}


def check_metric(
    context: AuditContext, model: Predictions, metric: Metric, rows: Index, where: str
) -> Check:
    """Checks a metric over all outputs. `where` describes the rows."""
    # An output that a removed class leaves behind must not count where all outputs are read.
    reads_all = metric in ("auc", "log_loss") or not context.task.has_classes
    masked = context.outputs_without_rows if reads_all else ()
    name, subject = _NAMES.get(metric, "utility_metric"), f"The {METRIC_NAMES[metric]} on {where}"
    check = _check(context, model, name, subject, metric, rows, masked, context.data_left())
    if metric not in ("auc", "rmse") or check.expected is None or check.outcome == "failed":
        return check
    if _is_constant(model, rows) and not _is_constant(context.original, rows):
        reason = f"The model gives the same output for all {where}: {HARMED}."
        return check.model_copy(update={"outcome": "failed", "reason": reason})
    return _unless_chance_passes(check) if metric == "auc" else check


def check_each_output(context: AuditContext, model: Predictions, rows: Index) -> list[Check]:
    """Checks each of several labels or numbers, and gives the one that fares worst."""
    is_regression, outputs = not context.task.has_probabilities, len(context.retained_by_class)
    name = "utility_worst_output" if is_regression else "utility_worst_label"
    # A label that is never given keeps its AUC, and loses its F1.
    metrics: tuple[Metric, ...] = ("rmse",) if is_regression else ("auc", "f1")
    kept, checks = context.retained_by_class, []
    had = kept + context.by_class(context.partition.forget)
    measurable = (kept > 0) & (context.by_class(rows) >= _FEWEST_OF_A_LABEL) & (outputs > 1)
    each = list(product(np.flatnonzero(measurable).tolist(), metrics))
    for output, metric in each:
        subject = f"The {METRIC_NAMES[metric]} of output {output}, the one nearest its limit,"
        others, left = np.delete(np.arange(outputs), output).tolist(), kept[output] / had[output]
        checks.append(_check(context, model, name, subject, metric, rows, others, left, len(each)))

    def margin(check: Check) -> float:
        assert check.value is not None
        assert check.expected is not None
        low, high = check.expected
        return 1 - check.value / max(high, 1e-300) if is_regression else check.value - low

    measured = [check for check in checks if not check.cannot_tell]
    return [min(measured, key=margin)] if measured else []


def _is_constant(model: Predictions, rows: Index) -> bool:
    first = model.logits(rows[:1])
    if model.model.task.has_classes:
        changes = (part.softmax(1) - first.softmax(1) for part in model.parts(rows))
        return all(change.abs().max() < 1e-7 for change in changes)
    return all(torch.allclose(part, first, rtol=1e-6, atol=0) for part in model.parts(rows))


def _unless_chance_passes(check: Check) -> Check:
    if check.expected is None or check.expected[0] > 0.5:
        return check
    reason = f"{check.reason} That range includes chance, so it shows nothing."
    return check.model_copy(update={"outcome": "not_measured", "reason": reason})


def _check(
    context: AuditContext,
    model: Predictions,
    name: str,
    subject: str,
    metric: Metric,
    rows: Index,
    masked: Sequence[int],
    data_left: float,
    one_of: int = 1,
) -> Check:
    after, before, *baselines = (
        m.utility(rows, metric, masked) for m in (model, context.original, *context.baselines)
    )
    if len(rows) < 2 or np.isnan(before).any():
        return not_measured(name, f"{subject} cannot be measured: a class has no rows there.")

    def error_against(other: Floats) -> float:
        return max(error_of_mean(other), error_of_mean(after - other))

    # Less data costs utility even in a retraining: errors grow about as 1 / sqrt(rows).
    level, cost, slack = float(before.mean()), 1 / math.sqrt(data_left), _BETWEEN_TRAININGS
    if metric == "log_loss":
        centre = level * cost
    elif metric in LOSSES:
        guessing = _error_of_guessing(context, metric, rows, masked)
        centre = min(level * cost, max(level, (level + guessing) / 2))
        between = math.sqrt(level**2 + _BETWEEN_TRAININGS * guessing**2) - level
        slack = min(between, _MOST_ERROR_BETWEEN_TRAININGS * level)
    elif metric == "f1" and one_of > 1:
        centre = level / 2  # an honest training may shift a label's rows across its threshold
    else:
        centre = max(1 - (1 - level) * cost, (level + 0.5 * (metric == "auc")) / 2)
    options = [(centre, error_against(before))]
    if baselines:
        mean, spread = np.mean(baselines, axis=0), spread_of_another([b.mean() for b in baselines])
        options.append((float(mean.mean()), max(error_against(mean), spread)))

    z, uneven = z_for(one_of), UNEVEN_LOSS if one_of > 1 else 1
    if metric in LOSSES:
        ceiling, error = max((c + z * e, e) for c, e in options)
        expected = 0.0, ceiling + uneven * (slack + level * context.allowed_loss)
    else:
        floor, error = min((c - z * e, e) for c, e in options)
        expected = floor - uneven * (slack + context.allowed_loss), 1.0
    return utility_check(name, after, before, expected, error, subject)


def _error_of_guessing(
    context: AuditContext, metric: Metric, rows: Index, masked: Sequence[int]
) -> float:
    """Gives the error of always predicting the rows' mean."""
    targets = context.dataset.targets[rows]
    means = torch.from_numpy(targets.mean(0, dtype=np.float64)).expand(targets.shape)
    return float(context.task.utility([means], targets, metric, masked).mean())


def utility_check(
    name: str,
    after: Floats,
    before: Floats,
    expected: tuple[float, float],
    error: float,
    subject: str,
) -> Check:
    """Builds a check on the mean of `after`. It has no power: utility shows no forgetting."""
    check = range_check(
        name,
        value=float(after.mean()),
        original=float(before.mean()),
        expected=expected,
        error=error,
        subject=subject,
        too_low=HARMED,
        too_high=HARMED,
    )
    return check.model_copy(update={"power": False})
