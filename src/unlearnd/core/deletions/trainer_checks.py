"""Decides what counts against a trainer's result. The service cannot see what a command reads."""

from unlearnd.contracts.report import Check, Outcome, PolicyVerdicts
from unlearnd.engine.results import Attacked

CLEARED = (
    "An attack tells the rows from held-out ones. But a control, which the trainer made from a few "
    "other rows, does not know them. So it follows its folder, and the two groups just differ."
)
_LEAST_RISE_OF_LOSS = 1.25
_ADVICE = (
    "So the trainer does not learn from its job's folder alone. Have the operator check that it "
    "resumes from no checkpoint, and reads no cache or other copy of the data."
)


def exposing(checks: list[Check]) -> list[Check]:
    """Returns the checks by which removed rows still look like training rows.

    Rows that look worse than unseen ones are no sign: an honest training may find them hard.
    """
    return [
        check
        for check in checks
        if check.outcome == "failed"
        and (check.spec.category == "earlier" or (check.power and check.spec.category != "utility"))
        and check.value is not None
        and check.expected is not None
        and check.value > check.expected[1]
    ]


def is_cleared(result: Attacked, control: Attacked) -> bool:
    """Tells whether a trainer loses the removed rows when it gets only a few others.

    One that has the rows from elsewhere knows them as well as before. If the held-out rows are
    just harder, even a poor model tells the two apart, so its loss counts too.
    """
    halfway = (result.loss_on_removed + result.loss_on_held_out) / 2
    least = max(halfway, _LEAST_RISE_OF_LOSS * result.loss_on_removed)
    return not exposing(control.checks) or control.loss_on_removed > least


def returned_old_weights(name: str) -> Check:
    """Returns the check that a result fails by being these known weights."""
    reason = (
        f"The trainer returned {name}, which holds the rows, and returns the same for other rows."
    )
    return Check(name="weights_changed", outcome="failed", reason=reason)


def reason_of(faults: list[Check]) -> str:
    """Words why a trainer's result is refused."""
    return f"{faults[0].reason} {_ADVICE}"


def fail(outcome: Outcome, faults: list[Check]) -> None:
    """Fails an outcome for these checks, and takes back that it was trained without the rows."""
    outcome.checks = list({check.name: check for check in (*outcome.checks, *faults)}.values())
    outcome.verdict = "failed"
    outcome.reason = reason_of(faults)
    outcome.by_policy = PolicyVerdicts(outputs="failed", weights="failed")
    outcome.from_scratch = False
