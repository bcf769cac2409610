"""Prints the service's replies as text and tables."""

from collections.abc import Callable
from typing import TypeVar

from pydantic import ByteSize
from rich import box
from rich.table import Table

from unlearnd.cli.terminal import line, out, print_json, tell, warn
from unlearnd.contracts.datasets import Dataset
from unlearnd.contracts.mentions import Mentions
from unlearnd.contracts.report import ExtractionTable, Report
from unlearnd.contracts.resources import Job, Model, Preview

_Report = TypeVar("_Report")
_COLOURS = {"passed": "green", "failed": "red", "inconclusive": "yellow"}
_ROW_SETS = {
    "forget": "forget (training)",
    "forget_test": "forget (held out)",
    "retain": "retain (training)",
    "retain_test": "retain (held out)",
}


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def dataset(shown: Dataset) -> None:
    """Prints a dataset on one line, then its warnings."""
    facts = shown.error or ""
    if shown.rows:
        rows = ", ".join(f"{count} {split}" for split, count in shown.rows if count)
        outputs = {"regression": "to predict", "multilabel": "labels"}.get(
            shown.task or "", "classes"
        )
        labels = f"{len(shown.classes)} {outputs}" if shown.classes else "no labels"
        facts = f"{rows} rows; {labels}"
    line(f"{shown.id}  {shown.name}  {shown.status}  {facts}")
    warn(*shown.warnings)


def model(shown: Model) -> None:
    """Prints a model on one line, then its warnings."""
    facts = shown.error or ""
    if shown.accuracy:
        name, measured = ("RMSE", shown.rmse) if shown.rmse else ("accuracy", shown.accuracy)
        figures = ", ".join(f"{k} {_figure(v)}" for k, v in measured if v is not None)
        facts = f"version {shown.head}" + (f"; {name}: {figures}" if figures else "")
        if reported := shown.versions[-1].metrics:
            facts += f"; {', '.join(f'{k} {_figure(v)}' for k, v in reported.items())}"
    if shown.record_bytes and not shown.error:
        facts += f"; its record takes {ByteSize(shown.record_bytes).human_readable(separator=' ')}"
    if shown.recipe_check and shown.status == "ready":
        facts += f"; recipe: {shown.recipe_check.status}"
    if shown.replaced_by:
        facts += f"; retired, and replaced by {shown.replaced_by}"
    line(f"{shown.id}  {shown.name}  {shown.status}  {facts}")
    warn(*shown.warnings)


def job(shown: Job) -> None:
    """Prints a job on one line, then its warnings."""
    facts = [shown.id, f"{shown.kind}, dry run" if shown.dry_run else shown.kind, shown.status]
    if shown.blocked:
        facts.append("blocked")
    if shown.status == "running":
        facts.append(f"{shown.progress.stage} {shown.progress.fraction:.0%}")
    if shown.verdict:
        facts.append(f"verdict: {shown.verdict}")
    if shown.version:
        facts.append(f"version {shown.version}")
    if shown.batch_id:
        facts.append(f"batch {shown.batch_id}")
    if shown.deletion == "withdrawn":
        facts.append("withdrawn")
    line("  ".join([*facts, shown.error or ""]).strip())
    warn(*shown.warnings)
    if shown.log and shown.status in ("running", "failed"):
        tell(f"The trainer printed:\n{shown.log.rstrip()}")


def preview(shown: Preview) -> None:
    """Prints how many rows a forget rule selects, and what else it matches or misses."""
    by_class = ", ".join(f"{name}: {rows}" for name, rows in shown.by_class.items())
    by_class = f" ({by_class or 'none'})" if by_class or not shown.rows else ""
    line(f"Would forget {shown.rows} training rows{by_class}.")
    notes = {
        "held-out rows also match": shown.held_out_rows,
        "rows are already forgotten": shown.already_forgotten,
        "rows of other requests are still to be removed": shown.carried_rows,
        "retained rows are exact copies; --include-twins forgets them too": shown.retained_twins,
        "names match no row": len(shown.unmatched),
    }
    for note, count in notes.items():
        if count:
            line(f"{count} {note}.")
    if shown.estimate and shown.estimate.seconds is not None:
        line(f"Expected to take {shown.estimate.seconds:.1f} s, by {shown.estimate.method}.")
    mentions(shown.mentions)


def mentions(found: list[Mentions]) -> None:
    """Prints how many rows of each dataset would stay although they hold a text."""
    for each in found:
        line(f"{each.name}: {each.note or 'No row that stays holds the text.'}")


def job_with_report(
    ended: Job, found: _Report | None, as_json: bool, render_report: Callable[[_Report], None]
) -> None:
    """Prints a job and its report, if any. In JSON, the report is the job's field `report`."""
    if as_json:
        print_json(ended.model_dump(mode="json") | {"report": found})
        return
    job(ended)
    if found:
        render_report(found)


def _extraction(shown: ExtractionTable) -> None:
    table = Table("Recited of", "extraction strength", "exact memorisation", box=box.SIMPLE_HEAD)
    for title, found in {
        "forget rows, before": shown.original,
        "forget rows, after": shown.unlearned,
        "held-out rows": shown.held_out,
    }.items():
        if found:
            table.add_row(title, _figure(found.strength), _figure(found.exact_memorisation))
    out.print(table)


def report(shown: Report) -> None:
    """Prints a deletion's verdict, accuracies, checks and score."""
    line(f"Verdict: {shown.verdict}", f"bold {_COLOURS.get(shown.verdict, '')}")
    out.print(shown.reason)
    if left := shown.residual:
        line(f"Residual: {left.value:.2f} ({left.low:.2f} to {left.high:.2f}), by {left.attack}")
    seconds = f"{shown.seconds.unlearn:.1f} s"
    if shown.seconds.retrain is not None:
        seconds += f" (retraining: {shown.seconds.retrain:.1f} s)"
    line(f"{shown.forget.rows} rows, by {shown.algorithm['name']}, in {seconds}")

    if shown.search and shown.search.retrained_because:
        out.print(f"Retrained because {shown.search.retrained_because}.")
    if shown.trainer:
        line(f"Trainer: {shown.trainer.name}, command {shown.trainer.command_sha256[:12]}")
    if shown.strategy:
        warn(*shown.strategy.warnings)

    sides = shown.figures.original, shown.figures.unlearned, shown.figures.baseline
    name = "RMSE" if shown.rmse else "Token recall" if shown.extraction else "Accuracy"
    accuracy = Table(name, "before", "after", "retrained", box=box.SIMPLE_HEAD)
    for field, title in _ROW_SETS.items():
        accuracy.add_row(title, *(_figure(getattr(side, field, None)) for side in sides))
    if shown.task != "none":
        out.print(accuracy)
    if sample := shown.figures.retain_sample:
        line(
            f"retain (training) is of {sample.rows} sampled rows; its standard error is at most "
            f"{sample.standard_error:.4f}."
        )

    if shown.extraction:
        _extraction(shown.extraction)

    checks = Table("Check", "outcome", "before", "after", "expected", box=box.SIMPLE_HEAD)
    for check in shown.checks:
        if check.expected is not None:
            expected = " to ".join(f"{bound:.3f}" for bound in check.expected)
            figures = _figure(check.original), _figure(check.value), expected
            style = "red" if check.outcome == "failed" else None
            outcome = "cannot tell" if check.cannot_tell else check.outcome
            checks.add_row(check.name, outcome, *figures, style=style)
    if checks.rows:
        out.print(checks)
    if (score := shown.score) is not None:
        line(
            f"Score against {shown.evidence.baselines} retrained: {_figure(score.metric)} "
            f"(utility {_figure(score.utility)}, forgetting {_figure(score.forgetting)})"
        )
