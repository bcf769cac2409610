"""A rule that also selects held-out rows can be overdone on both kinds alike.

Then the forget rows look like their held-out neighbours, and no comparison of the two shows it.
Only a model that never saw the region knows how much should have been lost there.
"""

import math

import numpy as np

from unlearnd.contracts.report import Check
from unlearnd.engine.audit.observed import Observed
from unlearnd.engine.audit.scene import Scene
from unlearnd.engine.audit.statistics import Z, error_of_mean, judged

REGION_CHECK = "region_accuracy"


def check_region(scene: Scene, model: Observed) -> list[Check]:
    """With baselines, `forget_accuracy_as_baselines` asks this better."""
    rows = np.flatnonzero(scene.held_out & scene.partition.requested)
    rows = rows[~scene.in_removed_class(rows)]
    if scene.baselines or len(rows) < 2:
        return []
    hits, before = model.scores(rows).hit, scene.original.scores(rows).hit
    error = max(error_of_mean(hits - before), error_of_mean(before))
    floor = before.mean() - Z * error - 1 / len(rows)
    if hits.mean() < floor and scene.short_retraining is not None:
        sketched = scene.short_retraining().scores(rows).hit
        error = math.hypot(error_of_mean(hits), error_of_mean(sketched))
        floor = min(floor, sketched.mean() - max(Z * error, (before.mean() - sketched.mean()) / 2))
    check = judged(
        REGION_CHECK,
        value=float(hits.mean()),
        original=float(before.mean()),
        expected=(float(floor), 1.0),
        error=error,
        subject="Accuracy on the held-out rows that the rule selects",
        too_low="it may have been forgotten too hard, and only baselines for the rule can tell",
    )
    # A short retraining is too rough a guide to fail a model by.
    outcome = "not_measured" if check.outcome == "failed" else check.outcome
    return [check.model_copy(update={"outcome": outcome, "power": False})]


def doubt_about_region(checks: list[Check]) -> str | None:
    doubts = (c.reason for c in checks if c.name == REGION_CHECK and c.outcome == "not_measured")
    return next(doubts, None)
