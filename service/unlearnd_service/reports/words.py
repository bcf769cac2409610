"""Plain wording of the report's terms, for a reader who is not an engineer."""

from collections.abc import Sequence
from dataclasses import dataclass

from unlearnd.contracts.base import Policy, TaskName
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

MEASURES: dict[TaskName, tuple[str, str]] = {
    "classification": ("Accuracy", "How often the model is right."),
    "multilabel": ("Accuracy", "How often the model is right about whether a row has a label."),
    "regression": ("Error (RMSE)", "How far the model is off, in the unit of what it predicts."),
    "generation": (
        "Token recall",
        "How often the model's first guess for the next token of a text is right.",
    ),
}

RECITED = {
    "original": "Rows to forget, before",
    "unlearned": "Rows to forget, after",
    "held_out": "Rows that it never saw",
}


@dataclass(frozen=True)
class Signal:
    """The words for the score of a row by which an attacker takes it for a training row."""

    attack: str
    title: str
    plotted: str
    axis: str
    sign: str
    tendency: str


_ENTROPY = Signal(
    attack="entropy",
    title="Entropy: how sure the model is",
    plotted="uncertainty",
    axis="Uncertainty (entropy, nats)",
    sign="certainty",
    tendency="surer, further left, of",
)
SIGNALS: dict[TaskName, Signal] = {
    "classification": _ENTROPY,
    "multilabel": _ENTROPY,
    "regression": Signal(
        attack="loss",
        title="Errors: how far the model is off",
        plotted="errors",
        axis="Error",
        sign="a small error",
        tendency="closer, further left, on",
    ),
    "generation": Signal(
        attack="loss",
        title="Loss: how much a text surprises the model",
        plotted="loss",
        axis="Loss (nats a token)",
        sign="a low loss",
        tendency="less surprised, further left, by",
    ),
}

ROW_SETS = {
    "forget": ("Rows to forget", "trained on"),
    "forget_test": ("Other rows that the request selects", "held out"),
    "retain": ("Rows that stay", "trained on"),
    "retain_test": ("Rows that stay", "held out"),
}
_RECITALS = ("forget_extraction", "recited_passage", "sampled_completions")


def fault(check: Check) -> str:
    """Explains a failed check in one sentence."""
    if check.spec.category == "utility":
        return "The model predicts worse than it should, by at least one measure."
    if check.spec.category == "earlier":
        return "Rows that an earlier request removed stand out again."
    if check.name == "weights_changed":
        return "The weights are the same as before."
    if check.value is not None and check.expected and check.value < check.expected[0]:
        return "The rows were forgotten so hard that this gives them away."
    if check.name in _RECITALS:
        return "The model still recites some of the rows."
    if check.spec.policy == "weights":
        return "Someone who holds the model's file could still find traces of the rows."
    return "The model's answers still give the rows away."


@dataclass(frozen=True)
class ClassNames:
    """Labels classes by name, and removed ones by number.

    A removed class is never named: it may be a person, and a saved page outlives a purge.
    """

    names: Sequence[str]
    removed: Sequence[int]

    def __call__(self, position: int) -> str:
        """Returns the label of the class at `position`."""
        known = position < len(self.names) and position not in self.removed
        return self.names[position] if known else f"#{position}"

    def in_full(self, position: int) -> str:
        """Returns the label, with "(removed)" after that of a removed class."""
        return f"{self(position)} (removed)" if position in self.removed else self(position)
