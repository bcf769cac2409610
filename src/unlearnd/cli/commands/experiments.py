"""`unlearnd compare`."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from rich import box
from rich.table import Column, Table

from unlearnd.cli import render, rules
from unlearnd.cli.terminal import (
    AsJson,
    ExitCode,
    check_folder,
    connect,
    json_option,
    line,
    out,
    say_waiting,
)
from unlearnd.contracts.experiment_report import ExperimentReport, Result, Spread

app = typer.Typer()

_METHOD_HELP = (
    "A name with its grid, such as 'regret lr=0.001,0.01 c=1,50'; or JSON, or @FILE. Repeat it."
)
_OF_A_CLASSIFIER = {
    "forget test": ("forget_test", ".3f"),
    "retain test": ("retain_test", ".3f"),
    "residual": ("residual", ".2f"),
    "gap": ("average_gap", ".1f"),
}
"""The table's middle columns: each title, with its measure and format."""
_OF_A_LANGUAGE_MODEL = {
    "extraction": ("extraction", ".3f"),
    "retained recall": ("retain", ".3f"),
    "residual": ("residual", ".2f"),
    "forget quality": ("forget_quality", ".1g"),
}


def _parse_method(text: str) -> dict[str, Any] | None:
    if text.lstrip().startswith(("{", "@")):
        return json_option(text, "--method")
    name, *assignments = text.split() or [""]
    grid: dict[str, list[object]] = {}
    for assignment in assignments:
        parameter, _, values = assignment.partition("=")
        if not parameter or not values:
            raise typer.BadParameter(
                f"write {assignment!r} as NAME=VALUE,VALUE, without spaces", param_hint="--method"
            )
        grid.setdefault(parameter, []).extend(_values(values))
    return {"name": name, "grid": grid}


def _values(text: str) -> list[object]:
    """Parses comma-separated values as JSON, or else as plain words.

    JSON is tried first, so that the commas inside a list or an object do not split it.
    """
    try:
        values: list[object] = json.loads(f"[{text}]")
    except ValueError:
        if "," not in text:
            return [text]
        values = [value for word in text.split(",") for value in _values(word)]
    return values


@app.command()
def compare(
    model: str,
    methods: Annotated[list[str], typer.Option("--method", "-m", help=_METHOD_HELP)],
    classes: rules.Classes = None,
    ids: rules.Ids = None,
    subjects: rules.Subjects = None,
    where: rules.Where = None,
    ids_file: rules.IdsFile = None,
    subjects_file: rules.SubjectsFile = None,
    column: rules.Column = None,
    ignore_unmatched: rules.IgnoreUnmatched = False,
    include_twins: rules.IncludeTwins = False,
    version: Annotated[int | None, typer.Option(help="By default, the head.")] = None,
    repeats: Annotated[int | None, typer.Option(help="Runs of each setting.")] = None,
    baselines: Annotated[int | None, typer.Option(help="Models to score against.")] = None,
    retrained: Annotated[int | None, typer.Option(help="Held-out retrained models.")] = None,
    epoch_fraction: Annotated[float | None, typer.Option(help="Of the recipe's epochs.")] = None,
    seed: int | None = None,
    policy: Annotated[Literal["outputs", "weights"] | None, typer.Option(help="For auto.")] = None,
    stacked: Annotated[bool, typer.Option(help="Train a small model's runs as one.")] = True,
    attacked: Annotated[int | None, typer.Option(help="Runs of each row to attack.")] = None,
    short_retraining: Annotated[bool, typer.Option(help="Add one at each method's cost.")] = True,
    wait: Annotated[bool, typer.Option(help="Wait, then show the results.")] = True,
    csv: Annotated[Path | None, typer.Option(dir_okay=False, help="Save the results here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Compare methods and settings on a model, over repeats. It changes nothing."""
    rule = rules.forget_rule(model, classes, ids, ids_file, subjects, subjects_file, where, column)
    grids = [_parse_method(method) or {} for method in methods]
    check_folder(csv, "--csv")
    report = None
    with connect() as client:
        job = client.compare(
            model,
            rule,
            grids,
            version=version,
            repeats=repeats,
            baselines=baselines,
            retrained=retrained,
            epoch_fraction=epoch_fraction,
            seed=seed,
            policy=policy,
            stacked=stacked,
            attacked=attacked,
            short_retraining=short_retraining,
            ignore_unmatched=ignore_unmatched,
            include_twins=include_twins,
        )
        if wait or csv:
            say_waiting(job.id)
            job = client.wait(job)
        if job.status == "succeeded":
            report = client.experiment_report(job)
        if report and csv:
            csv.write_text(client.experiment_csv(job), encoding="utf-8", newline="")
    render.job_with_report(job, report, as_json, render_report)
    raise typer.Exit(ExitCode.of(job))


def render_report(report: ExperimentReport) -> None:
    """Prints an experiment's results as a table, then its errors and its best settings."""
    own = _OF_A_LANGUAGE_MODEL if report.task == "generation" else _OF_A_CLASSIFIER
    titles = ("validation", "test metric", *own, "seconds")
    figures = (Column(title, justify="right", overflow="fold") for title in titles)
    table = Table(Column("Method", overflow="fold"), *figures, box=box.SIMPLE_HEAD, padding=0)
    for row in report.results:
        spread = f" ±{row.metric.sd:.2f}" if row.metric and row.metric.sd is not None else ""
        table.add_row(
            _title(row) + " *" * row.chosen,
            _mean(row.validation_metric),
            _mean(row.metric) + spread,
            *(_mean(getattr(row, measure), form) for measure, form in own.values()),
            _mean(row.seconds, ".2f"),
            style="bold" if row.chosen else None,
        )
    out.print(table)
    for row in report.results:
        if row.error:
            failed = sum(run.forgetting is None for run in row.runs)
            share = f", {failed} of {len(row.runs)} runs" if failed < len(row.runs) else ""
            line(f"{_title(row)}{share}: {row.error}", "yellow")
        if row.chosen and row.epsilon:
            score, ceiling = row.epsilon.score, row.epsilon.ceiling
            out.print(
                f"{row.method}: per-row epsilon scores {score:.3f}, retraining {ceiling:.3f}."
            )
    if report.best:
        out.print("* Chosen on validation rows. For `unlearnd forget --algorithm`, the best first:")
    for best in report.best:
        line(json.dumps(best.algorithm))


def _title(row: Result) -> str:
    values = (f"{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in row.settings.items())
    rivals = [f"as {', '.join(row.same_cost_as)}"] * bool(row.same_cost_as)
    return " ".join([row.method, *values, *rivals])


def _mean(spread: Spread | None, form: str = ".3f") -> str:
    return "-" if spread is None else f"{spread.mean:{form}}"
