"""Allows for held-out rows that differ from the forget rows, as those of other writers may.

Every membership test then finds a gap, even in a model that saw neither. A brief retraining is such
a model, so the same tests on it measure the shift. It is too rough a guide to pass a model by: a
failure that it explains becomes `inconclusive`.

Nothing settles what a retraining makes of a removed class, so each one shows that class's shift
with another size and sign. There the measure is how well the brief retraining's features can tell
the sets apart.
"""

from statistics import fmean

from unlearnd.contracts.report import Check
from unlearnd.engine.audit.attacks.attacker import counterpart

_BEYOND_CHANCE = 1.645
"""In standard errors. The test is one-sided, since the failure says on which side to look."""
_MOST_GROWTH = 1.5
"""A whole training may show this many times the shift of a brief one."""
_OF_OUTPUTS = (
    "forget_accuracy",
    "forget_likelihood",
    "forget_recall",
    "membership_entropy",
    "membership_loss",
    "membership_min_k",
    "membership_min_k_plus",
    "membership_zlib",
)


def may_be_shift(checks: list[Check]) -> bool:
    """Tells whether some checks failed, and all of those compare forget with held-out rows."""
    failed = [check for check in checks if check.outcome == "failed"]
    return bool(failed) and all(
        check.spec.category == "recovery" or check.name in _OF_OUTPUTS for check in failed
    )


def allow_for_shift(
    checks: list[Check], of_retraining: list[Check], separation: float
) -> list[Check]:
    """Sets the failures aside if a brief retraining explains them all.

    `of_retraining` holds the same checks on it. `separation` is its two-sample test in standard
    errors, or 0 if no class is removed.
    """
    references = {check.name: check for check in of_retraining}
    failed = [check for check in checks if check.outcome == "failed"]
    shifts = [
        _shift(check, references.get(counterpart(check.name)), separation) for check in failed
    ]
    is_real = any(errors > _BEYOND_CHANCE for errors, _ in shifts)
    if not (is_real and all(is_explained for _, is_explained in shifts)):
        return checks
    reason = (
        "The model tells the forget rows from the held-out rows, but so does a brief retraining "
        "that saw neither. The two sets differ, so the tests cannot show whether the rows are "
        "gone. Retraining settles it, and baselines for the rule may."
    )
    return [
        *(_set_aside(check) if check.outcome == "failed" else check for check in checks),
        Check(name="held_out_alike", outcome="not_measured", reason=reason),
    ]


def _shift(failed: Check, reference: Check | None, separation: float) -> tuple[float, bool]:
    """Gives the reference's standard errors on the side of a failure, and whether they cover it."""
    if reference is None or reference.value is None or failed.value is None:
        return 0, False
    if not (failed.expected and reference.expected and reference.standard_error):
        return 0, False
    low, high = failed.expected
    side, excess = (1, failed.value - high) if failed.value > high else (-1, low - failed.value)
    shift = side * (reference.value - fmean(reference.expected))
    if separation > _BEYOND_CHANCE:
        shift = max(shift, separation * reference.standard_error)
    return shift / reference.standard_error, excess <= _MOST_GROWTH * shift


def _set_aside(check: Check) -> Check:
    reason = (
        f"Its value of {check.value:.3f} is not the expected one, but a brief retraining without "
        "the rows shows a shift that explains it."
    )
    return check.model_copy(update={"outcome": "not_measured", "reason": reason})
