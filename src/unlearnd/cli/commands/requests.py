"""`unlearnd request`: one call for people, over all models."""

from typing import Annotated

import typer

from unlearnd.cli import render, rules
from unlearnd.cli.commands import people
from unlearnd.cli.commands.deletions import Mentions, PolicyOption, Reference
from unlearnd.cli.commands.people import Population
from unlearnd.cli.terminal import AsJson, ExitCode, connect, line, say_waiting, show, show_all, warn
from unlearnd.client import Client
from unlearnd.contracts.base import Policy
from unlearnd.contracts.people import (
    CheckedNames,
    NearMatchAnswer,
    RequestPreview,
    RequestStatus,
    SubjectRequest,
)
from unlearnd.data.lists import headers_for

app = typer.Typer(
    name="request", help="Remove people from every model that holds them.", no_args_is_help=True
)

Names = Annotated[list[str] | None, typer.Argument(help="The people's ids.")]
WaitForRequest = Annotated[bool, typer.Option("--wait", help="Wait until it is no longer open.")]
Accept = Annotated[
    bool, typer.Option("--accept-inconclusive", help="End done even if a verdict is inconclusive.")
]
_STYLES = {"done": "bold green", "needs_attention": "bold yellow"}


@app.command("add")
def add_request(
    subjects: Names = None,
    subject: rules.Subjects = None,
    subjects_file: rules.SubjectsFile = None,
    column: rules.Column = None,
    reference: Reference = None,
    received_at: Annotated[str | None, typer.Option(help="Such as 2026-12-01.")] = None,
    due_at: Annotated[str | None, typer.Option(help="By default, 30 days after that.")] = None,
    policy: PolicyOption = None,
    population: Population = None,
    purge: Annotated[bool, typer.Option("--purge", help="Then destroy their rows.")] = False,
    accept_inconclusive: Accept = False,
    preview: Annotated[bool, typer.Option("--preview", help="Only show who matches.")] = False,
    mentions: Mentions = None,
    wait: WaitForRequest = False,
    as_json: AsJson = False,
) -> None:
    """Send a request. Exit code: 0 open or done, 1 refused or withdrawn, 4 it needs attention."""
    names = _names([*(subjects or []), *(subject or [])], subjects_file, column)
    client = Client()
    if preview or mentions is not None:
        found = client.preview_request(
            names, population=population, policy=policy, mentions=mentions
        )
        show(found, as_json, _print_preview)
        return
    request = client.add_request(
        names,
        reference=reference,
        received_at=received_at,
        due_at=due_at,
        policy=policy,
        population=population,
        purge=purge,
        accept_inconclusive=accept_inconclusive,
    )
    if request.not_found:  # before any waiting, since the service does not keep the names
        warn("\n  ".join([f"{len(request.not_found)} matched nobody:", *request.not_found]))
    _show_and_exit(request, wait, as_json)


@app.command("show")
def show_request(request: str, wait: WaitForRequest = False, as_json: AsJson = False) -> None:
    """Show or wait for a request. Exit codes are those of `request add`."""
    _show_and_exit(Client().request(request), wait, as_json)


@app.command("check")
def check_request(
    request: str,
    subjects: Names = None,
    subjects_file: rules.SubjectsFile = None,
    column: rules.Column = None,
    as_json: AsJson = False,
) -> None:
    """Show what became of each name of a request. It keeps no names, so give them again."""
    names = _names(subjects or [], subjects_file, column)
    show(Client().check_request(request, names), as_json, _print_outcomes)


@app.command("list")
def list_requests(
    status: Annotated[RequestStatus | None, typer.Option()] = None,
    overdue: Annotated[bool, typer.Option("--overdue", help="Only unfinished, late ones.")] = False,
    as_json: AsJson = False,
) -> None:
    """List requests, the earliest deadline first."""
    show_all(Client().requests(status=status, overdue=overdue or None), as_json, _print_headline)


@app.command("retry")
def retry_request(
    request: str,
    policy: Annotated[Policy | None, typer.Option(help="By default, the request's.")] = None,
    accept_inconclusive: Accept = False,
    near_matches: Annotated[
        NearMatchAnswer | None,
        typer.Option(help="Whether ids that differ in letter case or leading zeros are theirs."),
    ] = None,
    accept_not_found: Annotated[
        bool, typer.Option("--accept-not-found", help="End done although nobody matched.")
    ] = False,
    wait: WaitForRequest = False,
    as_json: AsJson = False,
) -> None:
    """Run again what fell short. Exit codes are those of `request add`."""
    found = Client().retry_request(
        request,
        policy=policy,
        accept_inconclusive=accept_inconclusive or None,
        near_matches=near_matches,
        accept_not_found=accept_not_found or None,
    )
    _show_and_exit(found, wait, as_json)


@app.command("cancel")
def cancel_request(request: str, as_json: AsJson = False) -> None:
    """Withdraw a request. What it has removed stays removed."""
    show(Client().cancel_request(request), as_json, _print_request)


def _names(typed: list[str], file: rules.SubjectsFile, column: rules.Column) -> list[str]:
    if file is None:
        if not typed:
            raise typer.BadParameter("name the people, or give --subjects-file")
        return typed
    columns = (c.name for d in Client().datasets() for c in d.columns if c.role == "subject")
    headers = headers_for("subject", columns)
    return typed + rules.listed_values(file.read(), headers, "--subjects-file", column)


def _show_and_exit(request: SubjectRequest, wait: bool, as_json: bool) -> None:
    if wait:
        say_waiting(request.id)
        with connect() as client:
            ended = client.wait_for_request(request)
        request = ended.model_copy(update={"not_found": request.not_found})
    show(request, as_json, _print_request)
    codes = {"open": ExitCode.OK, "done": ExitCode.OK, "withdrawn": ExitCode.ERROR}
    raise typer.Exit(codes.get(request.status, ExitCode.INCONCLUSIVE))


def _print_headline(request: SubjectRequest) -> None:
    line(people.headline(request), _STYLES.get(request.status, "bold"))


def _print_request(request: SubjectRequest) -> None:
    _print_headline(request)
    line(f"  received {request.received_on}")
    line(f"  {request.subject_count} named, of whom {request.not_found_count} matched nobody")
    now = Client().request_holdings(request)
    for model in now.models:
        line(f"  {people.outcome_in_model(model)}")
    for held in now.datasets:
        line(f"  {people.rows_in_dataset(held)}")
    for purge in now.purges:
        line(f"  purged by {purge}")
    if request.reopened:
        line(f"  it opened again after it was done; earlier certificates: {request.reopened}")
    for text in request.warnings:
        line(text, "yellow")
    for each in request.attention:
        line(f"{each.reason}\n  Next: {each.next_step}", "yellow")


def _print_outcomes(checked: CheckedNames) -> None:
    near = set(checked.near_matches)
    for item in checked.items:
        line(f"{item.subject}: {item.outcome}{', with a near match' * (item.subject in near)}")


def _print_preview(preview: RequestPreview) -> None:
    for person in preview.people:
        held = ", ".join(f"{model.rows} rows in {model.name}" for model in person.models)
        line(f"{person.subject}: {held or 'in the data, and in no model'}")
    for name in preview.near_matches:
        line(f"{name}: another id differs only in letter case or leading zeros", "yellow")
    for name in preview.not_found:
        line(f"{name}: matches nobody", "yellow")
    render.mentions(preview.mentions)
