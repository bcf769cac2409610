"""Puts a verdict and its checks into plain sentences."""

from collections.abc import Sequence

from unlearnd.contracts.explanation import Answer, Explanation
from unlearnd.contracts.report import Check, Report
from unlearnd_service.reports import words


def explain(report: Report, class_names: Sequence[str] = ()) -> Explanation:
    """Explains a report. `class_names` are in the order of the model's outputs."""
    binding = (c for c in report.checks if not report.retrained or c.spec.category == "utility")
    name_of = words.ClassNames(class_names, removed=())
    return Explanation(
        meaning=words.VERDICTS[report.verdict][1],
        faults=list(dict.fromkeys(words.fault(c) for c in binding if c.outcome == "failed")),
        answers=[
            Answer(
                check=check.name,
                question=check.spec.question,
                outcome="not_measured" if check.cannot_tell else check.outcome,
                note=_note(check, report),
            )
            for check in report.checks
        ],
        removed_classes=[name_of(position) for position in report.forget.removed_classes],
    )


def _note(check: Check, report: Report) -> str | None:
    if check.cannot_tell:
        return check.reason
    if check.spec.category not in ("forgetting", "recovery"):
        return None
    if report.retrained:
        aside = "For information only: a retrained model never saw the rows."
        return aside if check.outcome == "failed" else None
    if check.outcome != "passed" or (check.name == "feature_probe" and report.audit_version > 1):
        return None
    if check.power:
        return "This counts as evidence: the old model fails the same check."
    return "Says little: this check does not clearly expose the old model either."
