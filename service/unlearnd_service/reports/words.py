"""The report's terms, for a reader who is no engineer."""

from collections.abc import Sequence
from dataclasses import dataclass

from unlearnd.contracts.base import Policy
from unlearnd.contracts.plots import Side
from unlearnd.contracts.report import Check, Verdict

SIDES: dict[Side, str] = {"original": "Before", "unlearned": "After", "baseline": "Retrained"}

VERDICTS: dict[Verdict, tuple[str, str]] = {
    "passed": ("Passed", "The model no longer shows that it was trained on these rows."),
    "failed": ("Failed", "This result should not be used."),
    "inconclusive": ("Inconclusive", "Nothing failed, but the checks could not show forgetting."),
    "nothing_to_forget": (
        "Nothing to forget",
        "The request selects no row that is left to forget.",
    ),
}

POLICIES: dict[Policy, str] = {
    "outputs": "someone who can query the model",
    "weights": "someone who holds the model's file",
    "exact": "anyone: only retraining will do",
}

# Each is answered with yes by a check that passes.
QUESTIONS = {
    "utility": "Is the model still accurate on the data that stays?",
    "utility_worst_class": "Is it still accurate in every class that stays?",
    "utility_since_training": "Has its accuracy held over all deletions so far?",
    "removed_classes": "Has it stopped recognising the removed classes?",
    "forget_accuracy": "Is it right about these rows as often as about rows it never saw?",
    "forget_accuracy_as_baselines": "Is it right about them as often as a retrained model is?",
    "region_accuracy": "Has it kept what other rows taught it about cases like these?",
    "membership_entropy": "Is it as sure of these rows as of rows it never saw?",
    "membership_calibrated": "Do even the most unusual of the rows look like ones it never saw?",
    "membership_low_false_positives": "Does a cautious attacker fail to single the rows out?",
    "feature_probe": "Have the removed classes faded from the model's inner workings?",
    "relearning": "Are the removed classes harder to teach it again than before?",
    "feature_membership": "Do its inner workings treat these rows like rows it never saw?",
    "earlier_classes": "Do classes that were removed earlier stay unrecognised?",
    "earlier_accuracy": "Is it still no better on rows that were removed earlier?",
    "earlier_membership": "Do rows that were removed earlier still look like ones it never saw?",
}

ROW_SETS = {
    "forget": ("Rows to forget", "trained on"),
    "forget_test": ("Other rows that the request selects", "held out"),
    "retain": ("Rows that stay", "trained on"),
    "retain_test": ("Rows that stay", "held out"),
}


def fault(check: Check) -> str:
    """What a failed check means."""
    if check.name.startswith("utility"):
        return "The model lost more accuracy than it should have."
    if check.name.startswith("earlier"):
        return "Rows that an earlier request removed stand out again."
    if check.value is not None and check.expected and check.value < check.expected[0]:
        return "The rows were forgotten so hard that this gives them away."
    if check.name in ("feature_probe", "relearning", "feature_membership"):
        return "Someone who holds the model's file could still find traces of the rows."
    return "The model's answers still give the rows away."


@dataclass(frozen=True)
class ClassNames:
    """A removed class is never named: it may be a person, and a saved page outlives a purge."""

    names: Sequence[str]
    removed: Sequence[int]

    def __call__(self, position: int) -> str:
        known = position < len(self.names) and position not in self.removed
        return self.names[position] if known else f"#{position}"

    def in_full(self, position: int) -> str:
        return f"{self(position)} (removed)" if position in self.removed else self(position)
