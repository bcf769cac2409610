"""Measures what a candidate gives up, to compare with the request's `max_utility_loss`."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unlearnd.contracts.base import LOSSES, METRIC_NAMES
from unlearnd.data.arrays import Floats
from unlearnd.engine.audit.checks.utility import utility_rows
from unlearnd.engine.audit.context import AuditContext
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.audit.statistics import error_of_mean
from unlearnd.engine.tasks import Task

_LEARNING_CURVE = 0.2
"""The exponent of a typical learning curve: the error is proportional to rows ** -0.2. The utility
checks assume 0.5, because they must allow for the steepest curve."""


class UtilityLoss(NamedTuple):
    """A loss of utility and its standard error: absolute for a score, relative for a loss."""

    value: float
    error: float


def utility_loss(context: AuditContext, model: Predictions) -> UtilityLoss:
    """Compares a model with the baselines, or else with the original, allowing for less data.

    It uses all retained held-out rows: on half of them, chance would often decide. Where the task
    has a metric for training rows too, the larger loss counts.
    """
    losses = [_on_held_out_rows(context, model)]
    if metric := context.task.training_metric:
        rows, others = context.reported_retain, context.baselines or [context.original]
        now = model.utility(rows, metric)
        lost = np.mean([m.utility(rows, metric) for m in others], 0) - now
        losses.append(UtilityLoss(float(lost.mean()), error_of_mean(lost)))
        then = context.reference and context.reference.on_training_rows
        if then and not context.baselines:  # or each of many requests could give up as much again
            error = math.sqrt(2) * error_of_mean(now)  # it was measured on another sample
            losses.append(UtilityLoss(then - float(now.mean()) - 2 * error, error))
    return max(losses)


def _on_held_out_rows(context: AuditContext, model: Predictions) -> UtilityLoss:
    context = replace(context, held_out=~context.dataset.train)
    rows, masked = utility_rows(context)[0], context.outputs_without_rows
    metric = context.task.held_out_metric
    if np.isnan(model.utility(rows, metric)).any():
        metric = context.task.usual_metric
    after = model.utility(rows, metric, masked)

    def against(before: Floats, share_of_data: float, after: Floats = after) -> UtilityLoss:
        cost, error = share_of_data**-_LEARNING_CURVE, error_of_mean(after - before)
        if metric in LOSSES:
            expected = max(float(before.mean()) * cost, 1e-12)
            return UtilityLoss(float(after.mean()) / expected - 1, error / expected)
        return UtilityLoss(float(1 - (1 - before.mean()) * cost - after.mean()), error)

    if context.baselines:
        return against(np.mean([b.utility(rows, metric, masked) for b in context.baselines], 0), 1)
    losses = [against(context.original.utility(rows, metric, masked), context.data_left())]
    reference = context.reference
    if reference is not None and metric == "accuracy" and context.task.has_classes:
        # Otherwise each of many requests could give up as much again.
        share = context.data_left(reference.trained_on)
        then, now = reference.correct[rows].astype(float), model.correct(rows).astype(float)
        losses.append(against(then, share, now))
    return max(losses)


def describe_loss(task: Task, loss: float, allowed: float) -> str:
    """Ends a report's sentence that says why a strategy cost too much utility."""
    metric = task.held_out_metric
    amount = f"rose by {loss:.1%}" if metric in LOSSES else f"fell {100 * loss:.1f} points"
    if task.training_metric:
        amount = f"or the {METRIC_NAMES[task.training_metric]} got worse by {loss:.1%}"
    return (
        f"the {METRIC_NAMES[metric]} {amount}, and `max_utility_loss` is {allowed:g}. "
        "Raise that, or change `training.strategy`."
    )
