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
from unlearnd.contracts.people import NearMatchAnswer, RequestPreview, RequestStatus, SubjectRequest
from unlearnd.data.lists import headers_for

app = typer.Typer(
    name="request", help="Remove people from every model that holds them.", no_args_is_help=True
)

WaitForRequest = Annotated[bool, typer.Option("--wait", help="Wait until it is no longer open.")]
Accept = Annotated[
    bool, typer.Option("--accept-inconclusive", help="End done even if a verdict is inconclusive.")
]
_STYLES = {"done": "bold green", "needs_attention": "bold yellow"}


@app.command("add")
def add_request(
    subjects: Annotated[list[str] | None, typer.Argument(help="The people's ids.")] = None,
    subject: rules.Subjects = None,
    subjects_file: rules.SubjectsFile = None,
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
    names = [*(subjects or []), *(subject or [])]
    if not names and subjects_file is None:
        raise typer.BadParameter("name the people, or give --subjects-file")
    client = Client()
    if subjects_file is not None:
        columns = (c.name for d in client.datasets() for c in d.columns if c.role == "subject")
        headers = headers_for("subject", columns)
        names += rules.listed_values(subjects_file.read(), headers, "--subjects-file")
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
    wait: WaitForRequest = False,
    as_json: AsJson = False,
) -> None:
    """Run again what fell short. Exit codes are those of `request add`."""
    accept = accept_inconclusive or None
    found = Client().retry_request(
        request, policy=policy, accept_inconclusive=accept, near_matches=near_matches
    )
    _show_and_exit(found, wait, as_json)


@app.command("cancel")
def cancel_request(request: str, as_json: AsJson = False) -> None:
    """Withdraw a request. What it has removed stays removed."""
    show(Client().cancel_request(request), as_json, _print_request)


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
    line(f"  {request.subject_count} named, of whom {request.not_found_count} matched nobody")
    for model in request.models:
        line(f"  {people.outcome_in_model(model)}")
    if request.purged_by:
        line(f"  purged by {request.purged_by}")
    for each in request.attention:
        line(f"{each.reason}\n  Next: {each.next_step}", "yellow")


def _print_preview(preview: RequestPreview) -> None:
    for person in preview.people:
        held = ", ".join(f"{model.rows} rows in {model.name}" for model in person.models)
        line(f"{person.subject}: {held or 'in the data, and in no model'}")
    for name in preview.near_matches:
        line(f"{name}: another id differs only in letter case or leading zeros", "yellow")
    for name in preview.not_found:
        line(f"{name}: matches nobody", "yellow")
    render.mentions(preview.mentions)
