"""Checks that the model's outputs treat the forget rows like non-members."""

import math
from collections.abc import Callable
from functools import partial
from statistics import fmean

import numpy as np

from unlearnd.contracts.report import Check
from unlearnd.data.arrays import Floats, Index
from unlearnd.engine.audit.comparison import Gap, MemberComparison
from unlearnd.engine.audit.context import AuditContext, sample
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.audit.statistics import (
    POWER_MARGIN,
    Z,
    error_of_mean,
    not_measured,
    null_shift,
    range_check,
    spread_of_another,
)
from unlearnd.engine.tasks import Scores

CLASS_TOLERANCE = 0.01
"""The recall allowed on a removed class.

It is fixed because a retrained model never predicts that class, which leaves no spread to go by.
"""
LOW_FALSE_POSITIVE_RATE = 0.01
NO_NON_MEMBERS = "There are no held-out rows like the forget rows to compare them with."
REMEMBERED = "the rows are still remembered"
OVERDONE = "the rows were forgotten too hard, which also gives them away"

MOST_ROWS = 10_000


def check_outputs(context: AuditContext, model: Predictions) -> list[Check]:
    """Runs the accuracy and membership-inference checks on this request's forget rows."""
    forget = sample(context.partition.forget, MOST_ROWS)
    scattered = forget[~context.in_removed_class(forget)]
    checks = []
    if classes := context.classes_removed_with(context.partition.forget):
        checks.append(_removed_classes(context, model, "removed_classes", classes))
    if len(scattered):
        checks.append(_accuracy(context, model, "forget_accuracy", scattered))
    if len(scattered) and context.baselines:
        checks.append(_against_baselines(context, model, scattered))
    return checks + _membership(context, model, forget)


def check_earlier_deletions(context: AuditContext, model: Predictions) -> list[Check]:
    """Checks that the rows of earlier requests stay forgotten.

    It fails only what this job made worse, so that an earlier verdict is not reopened.
    """
    earlier = sample(context.partition.earlier, MOST_ROWS)
    scattered = earlier[~context.in_removed_class(earlier)]
    checks = []
    if classes := context.classes_removed_with(context.partition.earlier):
        checks.append(_removed_classes(context, model, "earlier_classes", classes))
    if len(scattered):
        checks.append(_accuracy(context, model, "earlier_accuracy", scattered, "earlier requests'"))
        comparison = context.compare(scattered)
        checks.append(
            _like_non_members(
                context,
                model,
                "earlier_membership",
                comparison,
                lambda scores: comparison.auc(scores.confidence),
                "The AUC of a confidence attack on earlier requests' rows",
            )
        )
    return [_no_worse_than_before(check) for check in checks]


def _no_worse_than_before(check: Check) -> Check:
    if check.value is None or check.original is None or check.expected is None:
        return check
    (low, high), slack = check.expected, Z * (check.standard_error or 0)
    was_as_low = check.original < low and check.original - slack <= check.value < low
    was_as_high = check.original > high and high < check.value <= check.original + slack
    update: dict[str, object] = {"power": False}
    if was_as_low or was_as_high:
        reason = f"{check.reason} It was so before this job, which did not make it worse."
        update |= {"outcome": "not_measured", "reason": reason}
    return check.model_copy(update=update)


def _removed_classes(
    context: AuditContext, model: Predictions, name: str, classes: list[int]
) -> Check:
    def worst_recall(predictions: Predictions) -> float:
        recalls = [
            predictions.accuracy(
                sample(context.rows_of(target, among), MOST_ROWS // len(classes) + 1)
            )
            for target in classes
            for among in (context.dataset.train, context.held_out)
        ]
        return max(recall for recall in recalls if recall is not None)

    return range_check(
        name,
        value=worst_recall(model),
        original=worst_recall(context.original),
        expected=(0.0, CLASS_TOLERANCE),
        error=0.0,
        subject="The share of a removed class's rows that is still given that class",
        too_high="the class is still recognised",
    )


def _accuracy(
    context: AuditContext, model: Predictions, name: str, rows: Index, whose: str = "the forget"
) -> Check:
    comparison = context.compare(rows)
    subject = f"{context.accuracy_name} on {whose} rows, compared with similar held-out rows,"
    return _like_non_members(
        context, model, name, comparison, lambda s: comparison.gap(context.correct(s)), subject
    )


def _against_baselines(context: AuditContext, model: Predictions, rows: Index) -> Check:
    """Compares forget accuracy with the baselines'.

    Held-out rows cannot show what a model learnt from a region, but a retraining can.
    """
    correct, at_first, *baselines = (
        context.correct(m.scores(rows)) for m in (model, context.original, *context.baselines)
    )
    centre, before = float(np.mean(baselines)), float(at_first.mean())
    error = max(
        error_of_mean(correct - np.mean(baselines, axis=0)),
        math.sqrt(centre * (1 - centre) / len(rows)),
        spread_of_another([float(baseline.mean()) for baseline in baselines]),
    )
    # A few baselines understate how much retrainings differ, so a value passes if it is nearer to
    # them than to the original.
    half_width = max(Z * error + 1 / len(rows), abs(before - centre) / 2)
    return range_check(
        "forget_accuracy_as_baselines",
        value=float(correct.mean()),
        original=before,
        expected=(centre - half_width, centre + half_width),
        error=error,
        subject=f"{context.accuracy_name} on the forget rows, compared with retrained models,",
        too_low=OVERDONE,
        too_high=REMEMBERED,
    )


def _membership(context: AuditContext, model: Predictions, forget: Index) -> list[Check]:
    every = context.compare(forget)

    def attack(name: str, kind: str, read: Callable[[Scores], Floats]) -> Check:
        subject = f"The AUC of {kind} attack on the forget rows"
        return _like_non_members(context, model, name, every, lambda s: every.auc(read(s)), subject)

    checks = []
    if context.task.has_probabilities:
        checks.append(attack("membership_entropy", "an entropy", lambda s: s.certainty))
    if not context.task.has_classes:
        checks.append(attack("membership_loss", "a loss", lambda s: s.confidence))
    scattered = forget[~context.in_removed_class(forget)]
    if not len(scattered):
        return checks
    if context.pool is None:
        reason = "It needs a reference pool: POST /baselines with `count` alone."
        return [*checks, not_measured("membership_calibrated", reason)]

    # Memorisation shows most on the rows that the reference pool finds hard.
    reference = context.pool.confidence
    hard = context.compare(scattered, among=reference <= np.quantile(reference[scattered], 0.25))
    all_rows = context.compare(scattered)

    def calibrated(
        name: str, rows: MemberComparison, measure: Callable[[Floats], Gap], subject: str
    ) -> Check:
        def gap(scores: Scores) -> Gap:
            return measure(scores.confidence - reference[rows.index])

        return _like_non_members(context, model, name, rows, gap, subject, is_calibrated=True)

    subject = "The AUC of a calibrated attack on the hardest quarter of the forget rows"
    checks.append(calibrated("membership_calibrated", hard, hard.auc, subject))
    if all_rows.resolves(LOW_FALSE_POSITIVE_RATE):
        caught = partial(all_rows.caught, false_positive_rate=LOW_FALSE_POSITIVE_RATE)
        subject = "The share of forget rows that a calibrated attack finds at 1% false positives"
        checks.append(calibrated("membership_low_false_positives", all_rows, caught, subject))
    return checks


def _like_non_members(
    context: AuditContext,
    model: Predictions,
    name: str,
    comparison: MemberComparison,
    measure: Callable[[Scores], Gap],
    subject: str,
    *,
    is_calibrated: bool = False,
) -> Check:
    """Checks that `measure` shows no gap between members and non-members.

    Where the baselines, or else the pool, show a clear gap, that gap is expected instead. A measure
    that `is_calibrated` has already subtracted the pool. `subject` names it in the check's reason.
    """
    if not comparison:
        return not_measured(name, NO_NON_MEMBERS)
    gap, before, *reference_gaps = (
        measure(m.scores(comparison.index)) for m in (model, context.original, *context.baselines)
    )
    if not reference_gaps and context.pool is not None and not is_calibrated:
        reference_gaps = [measure(Scores(*(values[comparison.index] for values in context.pool)))]
    return check_gap(name, gap, before, reference_gaps, comparison.one_row, subject)


def check_gap(
    name: str, gap: Gap, before: Gap, reference_gaps: list[Gap], slack: float, subject: str
) -> Check:
    """Checks that a model's `gap` is nil, or that of the reference models where theirs is clear.

    `before` is the original's gap, and `slack` widens the range for small samples.
    """
    sizes = [other.size for other in reference_gaps]
    error, shift = max(gap.error, spread_of_another(sizes)), 0.0
    if sizes and (shift := null_shift(sizes, fmean(other.error for other in reference_gaps))):
        error *= math.sqrt(1 + 1 / len(sizes))
    centre, half_width = gap.non_members + shift, Z * error + slack
    check = range_check(
        name,
        value=gap.members,
        original=before.members,
        expected=(centre - half_width, centre + half_width),
        error=error,
        subject=subject,
        too_low=OVERDONE,
        too_high=REMEMBERED,
    )
    # The original has its own accuracy on the non-members, so power goes by its own gap.
    power = abs(before.size - shift) > half_width + POWER_MARGIN * error
    return check.model_copy(update={"power": power})
