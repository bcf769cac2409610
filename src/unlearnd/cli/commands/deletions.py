"""`unlearnd forget`, and the commands that follow its job."""

from pathlib import Path
from typing import Annotated

import typer

from unlearnd.cli import render, rules
from unlearnd.cli.commands import erasure, experiments
from unlearnd.cli.terminal import (
    AsJson,
    Attest,
    ExitCode,
    check_folder,
    connect,
    json_option,
    say_waiting,
    show,
    show_all,
    tell,
)
from unlearnd.client import Client
from unlearnd.contracts.base import Policy
from unlearnd.contracts.experiment_report import ExperimentReport
from unlearnd.contracts.purge import PurgeReport
from unlearnd.contracts.report import Report
from unlearnd.contracts.resources import DeletionState, Job

app = typer.Typer()

_AnyReport = Report | ExperimentReport | PurgeReport

PolicyOption = Annotated[Policy | None, typer.Option(help="By default, weights.")]
MaxUtilityLoss = Annotated[
    float | None, typer.Option(help="What auto may give up of the metric; at first 0.01.")
]
Reference = Annotated[str | None, typer.Option(help="Your name for the request.")]
WaitForJob = Annotated[bool, typer.Option("--wait", help="Wait until the job has ended.")]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", dir_okay=False, help="Wait, then save the model: .safetensors or .pt."
    ),
]
AttentionMaps = Annotated[
    bool,
    typer.Option("--attention-maps", help="For pictures: report.html shows where the model looks."),
]
SampleCompletions = Annotated[
    bool,
    typer.Option("--sample-completions", help="report.html shows what a language model now says."),
]
Mentions = Annotated[
    str | None,
    typer.Option(help="Only preview, and count the rows that would stay and hold this text."),
]
Force = Annotated[bool, typer.Option("--force", help="Save the model even if its verdict failed.")]


def _report_of(client: Client, job: Job) -> _AnyReport:
    if job.kind == "experiment":
        return client.experiment_report(job)
    return client.purge_report(job) if job.kind == "purge" else client.report(job)


def _render_report(report: _AnyReport) -> None:
    if isinstance(report, Report):
        render.report(report)
    elif isinstance(report, ExperimentReport):
        experiments.render_report(report)
    else:
        erasure.render_report(report)


def _show_and_exit(
    job: Job, wait: bool, as_json: bool, output: Path | None = None, force: bool = False
) -> None:
    """Waits for a job if asked to, shows it, saves its result, and exits with its code."""
    report = saved = None
    with connect() as client:
        if wait or output:
            say_waiting(job.id)
            job = client.wait(job)
        without_verdict = job.kind in ("experiment", "purge") and job.status == "succeeded"
        if job.verdict is not None or without_verdict:
            report = _report_of(client, job)
        refused = job.verdict == "failed" and job.deletion is not None and not force
        if output and job.status == "succeeded" and not refused:
            saved = client.download(job, output, force=force)
    render.job_with_report(job, report, as_json, _render_report)
    if output and job.status == "succeeded":
        unsaved = f"Not saved: the verdict is failed. `unlearnd job {job.id} --force -o` saves it."
        tell(f"Saved {saved}" if saved else unsaved)
    raise typer.Exit(ExitCode.of(job))


@app.command()
def forget(
    model: str,
    classes: rules.Classes = None,
    ids: rules.Ids = None,
    subjects: rules.Subjects = None,
    ids_file: rules.IdsFile = None,
    subjects_file: rules.SubjectsFile = None,
    column: rules.Column = None,
    where: rules.Where = None,
    ignore_unmatched: rules.IgnoreUnmatched = False,
    include_twins: rules.IncludeTwins = False,
    algorithm: Annotated[str | None, typer.Option(help="A name, JSON, or @FILE.")] = None,
    policy: PolicyOption = None,
    seed: int | None = None,
    max_utility_loss: MaxUtilityLoss = None,
    batch: Annotated[
        bool | None,
        typer.Option(
            "--batch/--no-batch",
            help="May it share a run? By default yes, unless it names a seed or a method.",
        ),
    ] = None,
    reference: Reference = None,
    attention_maps: AttentionMaps = False,
    sample_completions: SampleCompletions = False,
    trial: Annotated[bool, typer.Option("--trial", help="Record nothing; keep the head.")] = False,
    preview: Annotated[bool, typer.Option("--preview", help="Only count the rows.")] = False,
    mentions: Mentions = None,
    wait: WaitForJob = False,
    output: Output = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Ask a model to forget rows.

    Exit code: 0 passed or nothing to forget, 1 refused or the job failed, 3 the verdict is
    failed, 4 the verdict is inconclusive.
    """
    rule = rules.forget_rule(model, classes, ids, ids_file, subjects, subjects_file, where, column)
    check_folder(output, "-o")
    if preview or mentions is not None:
        counted = Client().preview(
            model,
            rule,
            ignore_unmatched=ignore_unmatched,
            include_twins=include_twins,
            policy=policy,
            mentions=mentions,
        )
        show(counted, as_json, render.preview)
        return
    job = Client().unlearn(
        model,
        rule,
        algorithm=json_option(algorithm, "--algorithm"),
        policy=policy,
        seed=seed,
        max_utility_loss=max_utility_loss,
        batch=batch,
        reference=reference,
        attention_maps=attention_maps,
        sample_completions=sample_completions,
        promote=not trial,
        ignore_unmatched=ignore_unmatched,
        include_twins=include_twins,
    )
    _show_and_exit(job, wait, as_json, output, force)


@app.command()
def retry(
    job: str,
    policy: Annotated[Policy | None, typer.Option(help="By default, the job's.")] = None,
    max_utility_loss: MaxUtilityLoss = None,
    wait: WaitForJob = False,
    output: Output = None,
    as_json: AsJson = False,
) -> None:
    """Send a deletion again, for the same rows. Exit codes are those of `forget`."""
    check_folder(output, "-o")
    again = Client().retry(job, policy=policy, max_utility_loss=max_utility_loss)
    _show_and_exit(again, wait, as_json, output)


@app.command()
def check_recipe(model: str, as_json: AsJson = False) -> None:
    """Retrain a model as a trial, to see whether its recipe reproduces it."""
    _show_and_exit(Client().check_recipe(model), wait=True, as_json=as_json)


@app.command()
def audit(
    model: str,
    checkpoint: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    classes: rules.Classes = None,
    ids: rules.Ids = None,
    subjects: rules.Subjects = None,
    ids_file: rules.IdsFile = None,
    subjects_file: rules.SubjectsFile = None,
    column: rules.Column = None,
    where: rules.Where = None,
    ignore_unmatched: rules.IgnoreUnmatched = False,
    include_twins: rules.IncludeTwins = False,
    policy: PolicyOption = None,
    reference: Reference = None,
    attention_maps: AttentionMaps = False,
    sample_completions: SampleCompletions = False,
    promote: Annotated[bool, typer.Option("--promote", help="Make it the model's head.")] = False,
    attest: Attest = None,
    wait: WaitForJob = False,
    as_json: AsJson = False,
) -> None:
    """Judge a checkpoint that was unlearned elsewhere. Exit codes are those of `forget`."""
    rule = rules.forget_rule(model, classes, ids, ids_file, subjects, subjects_file, where, column)
    with connect() as client:
        job = client.audit(
            model,
            rule,
            checkpoint,
            policy=policy,
            reference=reference,
            attention_maps=attention_maps,
            sample_completions=sample_completions,
            promote=promote,
            attest=attest,
            ignore_unmatched=ignore_unmatched,
            include_twins=include_twins,
        )
    _show_and_exit(job, wait, as_json)


@app.command()
def baselines(
    model: str,
    classes: rules.Classes = None,
    ids: rules.Ids = None,
    subjects: rules.Subjects = None,
    ids_file: rules.IdsFile = None,
    subjects_file: rules.SubjectsFile = None,
    column: rules.Column = None,
    where: rules.Where = None,
    ignore_unmatched: rules.IgnoreUnmatched = False,
    include_twins: rules.IncludeTwins = False,
    count: Annotated[int | None, typer.Option(help="How many to train.")] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="One that you retrained.")
    ] = None,
    wait: WaitForJob = False,
    as_json: AsJson = False,
) -> None:
    """Train or register retrained models for later deletions to be judged against.

    Without a rule, --count trains a reference pool that serves every later request.
    """
    options = (classes, ids, ids_file, subjects, subjects_file, where, column)
    rule = rules.forget_rule(model, *options) if any(options) else None
    with connect() as client:
        job = client.add_baselines(
            model,
            rule,
            count=count,
            checkpoint=checkpoint,
            ignore_unmatched=ignore_unmatched,
            include_twins=include_twins,
        )
    _show_and_exit(job, wait, as_json)


@app.command("job")
def show_job(
    job: str,
    cancel: Annotated[
        bool, typer.Option("--cancel", help="Stop it, or withdraw it if it failed.")
    ] = False,
    wait: WaitForJob = False,
    output: Output = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Show, wait for or cancel a job. Exit codes are those of `forget`."""
    check_folder(output, "-o")
    if cancel:
        show(Client().cancel(job), as_json, render.job)
    else:
        _show_and_exit(Client().job(job), wait, as_json, output, force)


@app.command("jobs")
def list_jobs(
    model: str | None = None,
    deletion: Annotated[
        DeletionState | None, typer.Option(help="Only deletions in this state.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List jobs, newest first."""
    show_all(Client().jobs(model, deletion=deletion), as_json, render.job)


@app.command("report")
def show_report(job: str, as_json: AsJson = False) -> None:
    """Show a job's report."""
    client = Client()
    show(_report_of(client, client.job(job)), as_json, _render_report)


@app.command()
def page(
    job: str,
    output: Annotated[
        Path, typer.Option("--output", "-o", dir_okay=False, help="Where it goes.")
    ] = Path("report.html"),
    anonymous: Annotated[
        bool,
        typer.Option(
            "--anonymous", help="Leave out the reference, all names, and plots of single rows."
        ),
    ] = False,
) -> None:
    """Save a job's report as one printable HTML page, with its plots."""
    saved = Client().save_report(job, output, anonymous=anonymous)
    tell(f"Saved {saved}")
