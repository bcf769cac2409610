"""Judges an `opaque` model, which the service cannot run, by what its trainer reports."""

import math
from collections.abc import Mapping

from unlearnd.contracts.report import (
    AUDIT_VERSION,
    Accuracies,
    AccuracyTable,
    Check,
    Evidence,
    Outcome,
    Seconds,
    Utility,
)
from unlearnd.contracts.trainers import NO_METRIC
from unlearnd.core.deletions.plan import RunPlan
from unlearnd.core.deletions.shares import NOTHING_TO_FORGET
from unlearnd.core.models import figures

_BETWEEN_TRAININGS = 0.05
"""The share of a metric by which two trainings are taken to differ. One figure cannot show it."""
_STANDARD_ERRORS = 3


def unchanged(plan: RunPlan) -> Outcome:
    """Returns the outcome of a run that had nothing to forget."""
    none = Accuracies.none()
    return Outcome(
        verdict="nothing_to_forget",
        reason=NOTHING_TO_FORGET,
        evidence=Evidence(held_out_rows=len(plan.partition.retain_test), baselines=0, pool=False),
        task="none",
        accuracy=AccuracyTable(original=none, unlearned=none, baseline=None),
        score=None,
        membership=None,
        checks=[],
        audit_version=AUDIT_VERSION,
        algorithm={"name": "none"},
        seconds=Seconds(unlearn=0, evaluate=0, retrain=plan.retrain_seconds),
    )


def retrained(plan: RunPlan, metrics: Mapping[str, float]) -> Outcome:
    """Returns the outcome of a new training, whose `metrics` are compared with the head's."""
    outcome = unchanged(plan)
    metric = plan.model.metric
    before = figures.metrics(plan.head.accuracy).get(metric)
    if metric == NO_METRIC or before is None:
        why = "names no `metric`" if metric == NO_METRIC else f"had no {metric!r} to compare with"
        reason = f"Its utility was not checked, since the model {why}."
        check = Check(name="utility_reported", outcome="not_measured", reason=reason)
    else:
        check, outcome.utility = _compared(plan, before, metrics[metric])
    outcome.checks = [check]
    outcome.from_scratch = True
    outcome.verdict = "failed" if check.outcome == "failed" else "passed"
    outcome.reason = (
        "The model was trained anew without the rows. The service cannot run it, so it was not "
        f"attacked. {check.reason}"
    )
    return outcome


def _compared(plan: RunPlan, before: float, after: float) -> tuple[Check, Utility]:
    partition, metric = plan.partition, plan.model.metric
    lost_rows = len(partition.forget) / (len(partition.forget) + len(partition.retain))
    held_out = len(partition.retain_test)
    is_share = 0 <= before <= 1 and held_out
    error = math.sqrt(before * (1 - before) / held_out) if is_share else 0.0
    floor = before - max(
        plan.payload.max_utility_loss,
        (_BETWEEN_TRAININGS + lost_rows) * abs(before),
        min(_STANDARD_ERRORS * error, before / 2),
    )
    reason = f"Its trainer reports {metric} as {after:.4g}, against {before:.4g} before."
    if after < floor:
        reason += (
            f" That is under the limit of {floor:.4g}. See the job's `log`; if the loss is "
            "acceptable, send the deletion with a larger `max_utility_loss`."
        )
    check = Check(
        name="utility_reported",
        outcome="failed" if after < floor else "passed",
        value=after,
        original=before,
        expected=(floor, max(before, after)),
        reason=reason,
    )
    return check, Utility(metric=metric, original=before, unlearned=after, standard_error=error)
