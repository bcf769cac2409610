"""`unlearnd lookup`, `person` and `exclude`, and how they describe a person's outcome."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from unlearnd.cli.terminal import AsJson, err, line, print_json, show, show_all
from unlearnd.client import Client
from unlearnd.contracts.people import HeldRows, Lookup, ModelOutcome, SubjectRequest
from unlearnd.contracts.proof import FoundRequest, PersonOutcome, Removal

app = typer.Typer()

Population = Annotated[
    str | None, typer.Option(help="Whose ids they are, where the project has several kinds.")
]

_MEANINGS: dict[PersonOutcome, str] = {
    "removed": "no model in use holds this person",
    "unverified": "the rows were removed, but the checks could not show that it worked",
    "partly_removed": "some of this person's rows were never requested, and are still in a model",
    "pending": "a model still holds rows that were requested",
    "not_trained_on": "no model was trained on this person",
    "not_found": "no dataset holds this id",
    "not_requested": "no request that stands asks for this person's training rows",
}


@app.command()
def lookup(
    subject: str | None = None,
    reference: str | None = None,
    population: Population = None,
    as_json: AsJson = False,
) -> None:
    """Show the deletion jobs that concerned a subject, or that have a reference."""
    if (subject is None) == (reference is None):
        raise typer.BadParameter("give exactly one of --subject and --reference")
    person = None if subject is None else Client().person(subject, population=population)
    found = person.items if person else Client().lookup(reference=reference)
    if not (found or (person and person.requests)):
        err.print("No request was found.")
    if person and not as_json:
        _print_person(person)
    show_all(found, as_json, _print_deletion)


@app.command("person")
def show_person(subject: str, population: Population = None, as_json: AsJson = False) -> None:
    """Show what became of a person, in each model and dataset."""
    show(Client().person(subject, population=population), as_json, _print_person)


@app.command()
def exclude(
    table: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    subject: Annotated[
        list[str], typer.Option(help="The column that names the people; repeatable.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", dir_okay=False)],
    population: Population = None,
    as_json: AsJson = False,
) -> None:
    """Copy a CSV, JSON Lines or Parquet table without the people whom no training may use."""
    left_out = Client().filter_table(table, output, subject=subject, population=population)
    as_of = left_out.as_of.isoformat()
    if as_json:
        print_json(asdict(left_out) | {"as_of": as_of})
        return
    line(f"Wrote {output} without {left_out.rows} rows of {left_out.people} people.")
    line(f"Add a model that is trained on it with --replaces MODEL --attest {as_of}")


def headline(request: SubjectRequest) -> str:
    """Describes a request in one line."""
    due = f"{'OVERDUE since' if request.overdue else 'due'} {request.due_on}"
    state = f"{request.status} ({request.guarantee})" if request.guarantee else request.status
    late = "closed LATE" if request.closed_late else None
    return "  ".join(filter(None, [request.id, request.reference, due, state, late]))


def outcome_in_model(found: ModelOutcome) -> str:
    """Describes what became of people in one model."""
    facts = [f"{found.removed_rows} of {found.rows} rows"] if found.rows else []
    if found.outcome in ("not_trained_on", "deleted"):
        facts = []
    elif found.vouched_by:
        word = found.vouched_by
        facts = [f"on the word of the key {word.key_name!r}, as of {word.as_of:%Y-%m-%d %H:%M} UTC"]
    elif found.removed_at:
        facts.append(f"in version {found.version} on {found.removed_at:%Y-%m-%d}")
    if found.policy_met and facts:
        facts.append(f"meets the policy {found.policy_met}")
    if found.weights_stored and found.outcome in ("removed", "unverified", "retired"):
        facts.append("weights that hold them are still stored")
    model = f"{found.name} ({found.model})" if found.name else found.model
    return f"{model}: {', '.join([found.outcome, *facts])}"


def rows_in_dataset(held: HeldRows) -> str:
    """Describes what one dataset still stores of people."""
    stored = held.training_rows + held.held_out_rows
    state = f"{stored} rows stored{', others purged' if held.purged else ''}"
    return f"{held.name} ({held.dataset}): {state if stored else 'purged'}"


def _print_person(person: Lookup) -> None:
    assert person.outcome is not None
    line(": ".join(filter(None, [person.outcome, _MEANINGS.get(person.outcome)])), "bold")
    if person.population:
        line(f"  in the population {person.population}")
    for model in person.models:
        line(f"  {outcome_in_model(model)}")
    for held in person.datasets:
        line(f"  {rows_in_dataset(held)}")
    for held in person.near_matches:
        line(f"  {held.name} ({held.dataset}): has a near match of this id", "yellow")
    for other in person.other_populations:
        line(f"  The population {other} still holds this id, perhaps as someone else's.", "yellow")
    for request in person.requests:
        line(headline(request))


def _print_deletion(found: FoundRequest) -> None:
    facts = [found.job, found.reference, f"requested {found.requested_at:%Y-%m-%d %H:%M} UTC"]
    state: str = "withdrawn" if found.deletion == "withdrawn" else found.verdict or found.status
    if found.outcome in ("not_found", "not_trained_on"):  # the verdict is about other people
        state = found.outcome
    line("  ".join(filter(None, [*facts, state])), "bold")
    part = "its rows, which are only some of the person's, " * (found.outcome == "partly_removed")
    for removal in (found, *found.other_models):
        if removal is not found or state not in ("not_found", "not_trained_on"):
            line(f"  {removal.model}: {part}{_describe_removal(removal)}")
    if found.purged_at:
        line(f"  {part}purged {found.purged_at:%Y-%m-%d %H:%M} UTC by {found.purged_by}")
    if found.held_in:
        line(f"  the rows are still stored in {', '.join(found.held_in)}")


def _describe_removal(removal: Removal) -> str:
    if removal.removed_at is None:
        return "not removed"
    verdict: str = removal.removal_verdict or "trained without the rows"
    if removal.policy_met:
        verdict += f"; now meets the policy {removal.policy_met}"
    return f"removed {removal.removed_at:%Y-%m-%d %H:%M} UTC by {removal.removed_by} ({verdict})"
