"""Ranges, ranks and standard errors that the checks share."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, variance
from typing import Literal

import numpy as np
from scipy.stats import rankdata

from unlearnd.contracts.base import decimals_for
from unlearnd.contracts.checks import CHECKS
from unlearnd.contracts.report import Check
from unlearnd.data.arrays import Floats

Z = 3.0
"""Ranges reach this many standard errors each way: one check in 370 fails by chance."""
POWER_MARGIN = 1.0
"""A check has power if the original lies this many standard errors outside the range, so that
it would be caught in five samples of six."""
_CLEAR_GAP_ERRORS = 2.0


def z_for(comparisons: int) -> float:
    """Widens `Z` to keep its false-alarm rate over several comparisons (Bonferroni)."""
    return -NormalDist().inv_cdf(NormalDist().cdf(-Z) / comparisons)


def error_of_mean(values: Floats) -> float:
    """Gives the standard error of the mean; infinite for fewer than two values."""
    return float(values.std(ddof=1) / math.sqrt(len(values))) if len(values) > 1 else math.inf


def spread_of_another(samples: Sequence[float]) -> float:
    """Estimates a new sample's deviation from these samples' mean; 0 for fewer than two."""
    return math.sqrt(variance(samples) * (1 + 1 / len(samples))) if len(samples) > 1 else 0.0


def midranks(values: Floats) -> Floats:
    """Ranks the values between 0 and 1, with ties averaged."""
    return np.asarray((rankdata(values) - 0.5) / len(values))


def null_shift(gaps: Sequence[float], error: float) -> float:
    """Gives the mean member gap of models that never saw the rows, or 0 if it may be chance."""
    return fmean(gaps) if abs(fmean(gaps)) > _CLEAR_GAP_ERRORS * error else 0.0


def not_measured(name: str, reason: str) -> Check:
    """Builds the result of a check that could not be measured."""
    return Check(name=name, outcome="not_measured", reason=reason)


def range_check(
    name: str,
    *,
    value: float,
    original: float,
    expected: tuple[float, float],
    error: float,
    subject: str,
    too_low: str = "",
    too_high: str = "",
) -> Check:
    """Builds a check that passes if `value` lies in `expected`.

    It has power if `original` lies clearly outside that range. For its reason, `subject` says what
    was measured, and `too_low` and `too_high` say what a failure on that side means.
    """
    limits = CHECKS[name].limits
    low, high = max(expected[0], limits[0]), min(expected[1], limits[1])
    margin = POWER_MARGIN * error
    meaning = too_low if value < low else too_high if value > high else None
    shown = f".{decimals_for(original, 3) if math.isinf(limits[1]) else 3}f"
    reason = f"{subject} is {value:{shown}}, {'outside' if meaning else 'within'} the expected"
    reason += f" {low:{shown}} to {high:{shown}}" + (f": {meaning}." if meaning else ".")
    outcome: Literal["passed", "failed", "not_measured"] = "failed" if meaning else "passed"
    if (low, high) == limits:
        outcome = "not_measured"
        reason = f"{subject} is {value:{shown}}, but with so few rows any value could be expected."
    return Check(
        name=name,
        outcome=outcome,
        value=value,
        expected=(low, high),
        standard_error=error if math.isfinite(error) else None,
        original=original,
        power=not low - margin <= original <= high + margin,
        reason=reason,
    )
