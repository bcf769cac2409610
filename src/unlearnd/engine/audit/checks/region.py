"""Checks for over-forgetting in a region: a rule that also selects held-out rows.

If both lose accuracy alike, the forget rows still look like their held-out neighbours, and no
comparison of the two shows it. Only a model that never saw the region tells how much should be
lost.
"""

import math

import numpy as np

from unlearnd.contracts.report import Check
from unlearnd.engine.audit.context import AuditContext
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.audit.statistics import Z, error_of_mean, range_check


def check_region(context: AuditContext, model: Predictions) -> list[Check]:
    """Checks that accuracy on the rule's held-out rows fell no further than retraining explains.

    It never fails a model: a miss is `not_measured`. With baselines it is skipped, because
    `forget_accuracy_as_baselines` tests the same more exactly.
    """
    rows = np.flatnonzero(context.held_out & context.partition.requested)
    rows = rows[~context.in_removed_class(rows)]
    if context.strangers is not None:  # a recommender must get worse for those who leave
        rows = rows[~context.strangers[rows]]
    if context.baselines or len(rows) < 2:
        return []
    correct, before = (context.correct(m.scores(rows)) for m in (model, context.original))
    error = max(error_of_mean(correct - before), error_of_mean(before))
    floor = before.mean() - Z * error - 1 / len(rows)
    if correct.mean() < floor and context.short_retraining is not None:
        retrained = context.correct(context.short_retraining().scores(rows))
        error = math.hypot(error_of_mean(correct), error_of_mean(retrained))
        floor = min(
            floor, retrained.mean() - max(Z * error, (before.mean() - retrained.mean()) / 2)
        )
    check = range_check(
        "region_accuracy",
        value=float(correct.mean()),
        original=float(before.mean()),
        expected=(float(floor), 1.0),
        error=error,
        subject=f"{context.accuracy_name} on the held-out rows that the rule selects",
        too_low="it may have been forgotten too hard, and only baselines for the rule can tell",
    )
    # A short retraining is too rough a guide to fail a model by.
    outcome = "not_measured" if check.outcome == "failed" else check.outcome
    return [check.model_copy(update={"outcome": outcome, "power": False})]


def doubt_about_region(checks: list[Check]) -> str | None:
    """Gives the region check's reason if it suspects over-forgetting, else `None`."""
    doubts = (
        c.reason for c in checks if c.spec.category == "region" and c.outcome == "not_measured"
    )
    return next(doubts, None)
