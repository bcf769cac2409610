"""`unlearnd purge`, `files` and `unlearnd delete`."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import typer

from unlearnd.cli import render
from unlearnd.cli.terminal import AsJson, ExitCode, connect, err, line, out, say_waiting, show_all
from unlearnd.client import Client
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.purge import PurgeReport
from unlearnd.contracts.resources import File

app = typer.Typer()


@app.command()
def purge(
    model: str,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would go.")] = False,
    accept_inconclusive: Annotated[
        bool, typer.Option("--accept-inconclusive", help="Also take inconclusive requests.")
    ] = False,
    confirm: Annotated[
        str | None, typer.Option(help="A dry run's job: destroy no more than it showed.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Destroy all that still holds the rows that a model has forgotten. This cannot be undone.

    Exit code: 0 done, 1 blocked or failed, 4 the rows of some requests stay.
    """
    with connect() as client:
        job = client.purge(
            model, dry_run=dry_run, accept_inconclusive=accept_inconclusive, confirm=confirm
        )
        say_waiting(job.id)
        job = client.wait(job)
        report = client.purge_report(job) if job.status == "succeeded" else None
    render.job_with_report(job, report, as_json, render_report)
    if report is None or report.blockers:
        raise typer.Exit(ExitCode.ERROR)
    raise typer.Exit(ExitCode.INCONCLUSIVE if report.skipped else ExitCode.OK)


def render_report(report: PurgeReport) -> None:
    """Prints what a purge destroyed or would destroy, and what it left."""
    gone = report.destroyed
    sections = {
        "Requests": report.requests,
        "Would destroy" if report.dry_run else "Destroyed": [
            *(f"{d.rows} rows of {d.id} ({d.training_rows} training rows)" for d in gone.datasets),
            *(f"the `init` {id}" if id in gone.inits else id for id in gone.files),
            *(f"version {version.version} of {version.model}" for version in gone.versions),
            *(f"the output of {job}" for job in gone.job_outputs),
            *(f"the saved state {state}" for state in gone.states),
            *(f"the replayed stage {stage}" for stage in gone.stages),
            *gone.baselines,
            *(f"{key}, which the database did not know" for key in gone.unknown_files),
        ],
        "Skipped": [f"{one.id}: {one.reason}" for one in report.skipped],
        "Left alone": [f"{one.id}: {one.reason}" for one in report.kept],
        "Blocked by": [f"{one.id}: {one.reason}" for one in report.blockers],
    }
    if not report.requests:
        out.print("No request has rows to purge.")
    for title, lines in sections.items():
        if lines:
            out.print(f"{title}:", style="bold")
            line("\n".join(f"  {each}" for each in lines))


@app.command()
def delete(
    ids: Annotated[list[str], typer.Argument(help="Of models, datasets or files.")],
    files: Annotated[
        bool, typer.Option("--files", help="Also their uploads that nothing else uses.")
    ] = False,
) -> None:
    """Delete things, in the order given. Reports, certificates and the audit log stay."""
    client = Client()
    calls: dict[str, Callable[[str], None]] = {
        "model": partial(client.delete_model, files=files),
        "dataset": partial(client.delete_dataset, files=files),
        "file": client.delete_file,
    }
    if unknown := [id for id in ids if id.partition("_")[0] not in calls]:
        raise InvalidInput(f"{unknown[0]} is not the id of a model, a dataset or a file.")
    for id in ids:
        calls[id.partition("_")[0]](id)
        err.print(f"Deleted {id}")


@app.command("files")
def list_files(as_json: AsJson = False) -> None:
    """List uploads, newest first, and what uses each."""
    show_all(Client().files(), as_json, _print_file)


def _print_file(file: File) -> None:
    users = ", ".join(f"{user.id} ({user.status})" for user in file.used_by)
    line(f"{file.id}  {file.name}  {file.size} bytes  {f'used by {users}' if users else 'unused'}")
