"""Checks how much of the original's membership signal the recovery attacks still find."""

import math
from statistics import NormalDist
from typing import Protocol

import numpy as np

from unlearnd.contracts.checks import CHECKS, EXTRACTION, TAIL
from unlearnd.contracts.report import Check, Residual
from unlearnd.engine.audit.attacks.attacker import POWER_ERRORS, Attacker, Signal, counterpart
from unlearnd.engine.audit.context import AuditContext
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.audit.statistics import Z, not_measured, range_check, spread_of_another

MOST_RESIDUAL, MOST_UPPER_BOUND = 1 / 3, 0.5
"""To pass, an attack's residual (the share of the original's signal that is left) must be at most
the first, and its 95% upper bound under the second."""
FAILING_LOWER_BOUND = 0.1

_ALPHA = 0.05
_STEADY_ERRORS = 10.0
"""A residual is mostly noise if the original's signal has fewer standard errors than this."""
_RECOVERED = " The rows can be recovered from the weights."
_NEWLY_APART = (
    " The same attack finds nothing in the original, so either the removal marked the rows, or the "
    "held-out rows are not like them."
)
_SUBJECTS = {
    "attack_confidence": "from the model's own scores",
    "attack_refit_head": "after fitting the last layer again",
    "attack_refit_earlier": "after fitting a new head on an earlier layer",
    "attack_refit_kept": "after fitting a new head on the kept layers",
    "attack_finetune": "after a short training on similar rows",
    "attack_finetune_retained": "after a short training on retained rows",
    "attack_rounded": "after rounding the weights to 4 bits",
}
_SUBJECTS |= {name + end: text for name, text in _SUBJECTS.items() for end in (TAIL, EXTRACTION)}


class Attacks(Protocol):
    """The attacks that a task supplies."""

    @property
    def context(self) -> AuditContext:
        """The rows and models that they use."""

    @property
    def has_enough_rows(self) -> bool:
        """Whether even a perfect attack could have power."""

    def signals(self, model: Predictions) -> dict[str, Signal]:
        """Measures each attack's signal by each test."""


def check_recovery(attacker: Attacks, model: Predictions) -> tuple[list[Check], Residual | None]:
    """Gives a check for each attack, and the largest residual if any attack has power."""
    if not attacker.has_enough_rows:
        reason = "There are too few forget rows, or held-out rows like them, for any attack."
        return [not_measured("attack_confidence", reason)], None
    before, after = attacker.signals(attacker.context.original), attacker.signals(model)
    before = before | {
        name: before[counterpart(name)] for name in after if name != counterpart(name)
    }
    strongest = max(signal.z_score for signal in before.values())
    has_power = strongest >= POWER_ERRORS
    checks, residuals = [], []
    for name in before:
        if name not in after:
            checks.append(not_measured(name, f"The attack {_SUBJECTS[name]} diverged."))
            continue
        # An attack that finds little in the original is measured against a stronger one's signal.
        least = min(max(strongest, POWER_ERRORS), _STEADY_ERRORS) * before[name].error
        whole = max(abs(before[name].size), least)
        residuals.append(_residual(name, after[name], whole, before[name].error, len(before)))
        checks.append(
            _check(before[name], after[name], residuals[-1], whole, len(before), has_power)
        )
    if not has_power:
        return checks, None
    return checks, Residual(
        value=(worst := max(residuals, key=lambda residual: residual.value)).value,
        low=max(residual.low for residual in residuals),
        high=max(residual.high for residual in residuals),
        attack=worst.attack,
    )


def _z_of_lower_bound(attacks: int) -> float:
    """Allows for each test of each attack, and for both sides of each (Bonferroni)."""
    return NormalDist().inv_cdf(1 - _ALPHA / (2 * attacks))


def _residual(name: str, left: Signal, whole: float, whole_error: float, attacks: int) -> Residual:
    value = abs(left.size) / whole
    error = math.hypot(left.error, value * whole_error) / whole
    return Residual(
        value=value,
        low=max(0.0, value - _z_of_lower_bound(attacks) * error),
        high=value + NormalDist().inv_cdf(1 - _ALPHA) * error,
        attack=name,
    )


def _check(
    before: Signal, after: Signal, residual: Residual, whole: float, attacks: int, has_power: bool
) -> Check:
    value, original = after.expected + after.size, before.expected + before.size
    name = residual.attack
    whose = "the original" if name == counterpart(name) else "the original's upper layers"
    reason = (
        f"The {after.test} {_SUBJECTS[name]} is {value:.3f}, "
        f"against {original:.3f} for {whose} and {after.expected:.3f} without the rows."
    )
    (least, most), reach = CHECKS[name].limits, _reach(after, whole, before.error, attacks)
    check = Check(
        name=name,
        outcome="passed",
        value=value,
        original=original,
        standard_error=after.error,
        expected=(max(least, after.expected - reach), min(most, after.expected + reach)),
        power=before.z_score >= POWER_ERRORS,
        reason=reason,
    )
    if has_power:
        check.reason += (
            f" That is {residual.value:.0%} of the original's signal "
            f"({residual.low:.0%} to {residual.high:.0%})."
        )
    if residual.low > FAILING_LOWER_BOUND:
        check.outcome = "failed"
        check.reason += _RECOVERED if before.z_score >= Z else _NEWLY_APART
    elif not has_power:
        check.outcome = "not_measured"
        check.reason += " No attack finds enough in the original to show that it is gone."
    elif residual.value > MOST_RESIDUAL or residual.high >= MOST_UPPER_BOUND:
        check.outcome = "not_measured"
        check.reason += " That does not show that little is left."
    return check


def _reach(left: Signal, whole: float, whole_error: float, attacks: int) -> float:
    """Gives the signal at which the residual's lower bound is `FAILING_LOWER_BOUND`."""
    z, allowed = _z_of_lower_bound(attacks), FAILING_LOWER_BOUND * whole
    shrink = 1 - (z * whole_error / whole) ** 2
    return (
        allowed + math.sqrt(allowed**2 - shrink * (allowed**2 - (z * left.error) ** 2))
    ) / shrink


def check_class_recovery(attacker: Attacker, model: Predictions) -> list[Check]:
    """Compares with the baselines how well a new last layer recognises the removed classes."""
    context, rows = attacker.context, attacker.rows
    of_classes = context.in_removed_class(rows.tested) & ~rows.is_member
    if not (attacker.baselines and attacker.has_enough_rows and of_classes.any()):
        return []

    def recall(predictions: Predictions) -> float:
        scores = attacker.probe_scores(predictions)["attack_refit_head"]
        return float(scores.correct[of_classes].mean())

    recalls, original = [recall(b) for b in attacker.baselines], recall(context.original)
    centre, count = float(np.mean(recalls)), int(of_classes.sum())
    sampling = math.sqrt(centre * (1 - centre) / count * (1 + 1 / len(recalls)))
    error = max(sampling, spread_of_another(recalls))
    # A few baselines understate how much retrainings differ, so half the way to them is enough.
    reach = max(Z * error + 1 / count, (original - centre) / 2)
    check = range_check(
        "class_recovery",
        value=recall(model),
        original=original,
        expected=(0.0, centre + reach),
        error=error,
        subject="Recall of removed classes after fitting the last layer again",
        too_high="they come back more easily than in retrained models",
    )
    return [check]
