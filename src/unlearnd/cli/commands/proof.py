"""`unlearnd verify`, and the commands that fetch what it checks."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from unlearnd.cli.commands.people import outcome_in_model
from unlearnd.cli.terminal import AsJson, ExitCode, line, print_json, show, show_all
from unlearnd.client import Client
from unlearnd.client.admin import AdminClient
from unlearnd.client.replies import parse
from unlearnd.contracts.people import ModelOutcome
from unlearnd.contracts.proof import LogEntry, LogIntegrity, SigningKey
from unlearnd.proof import envelope
from unlearnd.proof.statement import Statement, read_certificate

app = typer.Typer()
log = typer.Typer(help="Read and check the audit log.", no_args_is_help=True)
signing_keys = typer.Typer(help="The keys that sign certificates.", no_args_is_help=True)
app.add_typer(log, name="log")
app.add_typer(signing_keys, name="signing-key")


@app.command()
def verify(
    certificate: Path,
    key: Annotated[list[Path], typer.Option(help="The service's public key. May be repeated.")],
    checkpoint: Annotated[Path | None, typer.Option(help="The download, in any format.")] = None,
    report: Annotated[Path | None, typer.Option(help="The job's report, as JSON.")] = None,
    log: Annotated[Path | None, typer.Option(help="What `log list --json` printed.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check a certificate offline.

    Exit code: 0 it and every file given are what the service signed, whatever the verdict;
    1 they are not.
    """
    keys = [found for path in key for found in envelope.keys_in(path.read_bytes())]
    statement = Statement.verified(read_certificate(certificate), keys)
    checked = ["The signature is valid."]
    if checkpoint:
        checked.append(f"The checkpoint is the certified {statement.check_checkpoint(checkpoint)}.")
    if report:
        statement.check_report(report)
        checked.append("The report is the certified one.")
    if log:
        statement.check_log(log)
        checked.append(
            f"The log is whole, and holds entry {statement.log_head.entry} as certified."
        )
    if as_json:
        print_json(statement.to_json())
        return
    line(" ".join(checked), "bold")
    facts = statement.predicate
    if statement.kind == "request":
        _print_request(facts)
        return
    on_model = f" on {facts['model']}" if facts["model"] else ""
    line(f"Job {facts['job']}{on_model}, finished at {facts['finished_at']}")
    (_print_deletion if statement.kind == "deletion" else _print_purge)(facts)


def _print_request(facts: dict[str, Any]) -> None:
    line(f"Request {facts['request']}, done at {facts['finished_at']}, due at {facts['due_at']}")
    if "received_on" in facts:
        line(f"Received on {facts['received_on']}, and due on {facts['due_on']}")
    if facts["reference"]:
        line(f"Reference: {facts['reference']}")
    line(f"{facts['subject_count']} named, of whom {facts['not_found_count']} matched nobody")
    for model in facts["models"]:
        line(f"  {outcome_in_model(parse(ModelOutcome, json.dumps(model)))}")
        if ((model["removal"] or {}).get("batch") or {}).get("verdict_covers") == "group":
            line("    Its verdict covers a batch of requests as a group.", "yellow")
    line(f"Guarantee: {facts['guarantee'] or 'none needed'} (policy {facts['policy']})")
    if facts["guarantee"] == "attested":
        line("That rests on an owner's word, which the service has not checked.", "yellow")
    if any(model["outcome"] == "unverified" for model in facts["models"]):
        line("An inconclusive verdict was accepted.", "yellow")
    if scope := facts.get("scope"):
        line(scope)
    if not facts.get("accept_not_found"):
        line(f"Purged by {facts['purge']['job']}" if facts["purge"] else "It asked for no purge.")


def _print_deletion(facts: dict[str, Any]) -> None:
    if facts["reference"]:
        line(f"Reference: {facts['reference']}")
    line(f"{facts['forget']['rows']} rows, by {facts['method']['name']}")
    line(f"Verdict: {facts['verdict']} (policy {facts['policy']}, {facts['guarantee']})")
    if scope := facts.get("scope"):
        line(scope)
    if batch := facts.get("batch"):
        line(f"One run served {batch['requests']} requests, with {batch['rows']} rows.")
        if batch["verdict_covers"] == "group":
            line("The verdict covers them as a group, and not this request alone.", "yellow")
    if facts["trial"] or facts["verdict"] == "failed":
        why = "This was a trial" if facts["trial"] else "The verdict is failed"
        line(f"{why}: the certificate does not show that the rows were removed.", "yellow")


def _print_purge(facts: dict[str, Any]) -> None:
    rows = sum(dataset["rows"] for dataset in facts["destroyed"]["datasets"])
    line(f"Purged {rows} rows, of {len(facts['requests'])} requests")
    for request in facts["requests"]:
        line(f"  {request['job']}  {request['reference'] or ''}".rstrip())


@app.command("certificate")
def get_certificate(
    job: str,
    number: Annotated[
        int | None, typer.Option(min=1, help="For a request that opened again: which, from 1.")
    ] = None,
) -> None:
    """Print the certificate of a job, or of a request that is done."""
    if number is None:
        print_json(Client().certificate(job))
        return
    signed = list(Client().certificates(job))
    if number > len(signed):
        raise typer.BadParameter(f"the request has {len(signed)}", param_hint="--number")
    print_json(signed[-number])


@app.command("public-key")
def get_public_key(
    keyid: Annotated[str | None, typer.Option(help="A certificate's, for a retired key.")] = None,
) -> None:
    """Print the key that verifies certificates."""
    print(Client().public_key(keyid), end="")


@log.command("list")
def list_entries(
    target: Annotated[str | None, typer.Option(help="The id of a job, model, file or key.")] = None,
    action: Annotated[str | None, typer.Option(help="Such as checkpoint.downloaded.")] = None,
    as_json: AsJson = False,
) -> None:
    """List entries, newest first."""
    show_all(Client().audit_log(target=target, action=action), as_json, _print_entry)


def _print_entry(entry: LogEntry) -> None:
    line(f"{entry.number:6}  {entry.at}  {entry.actor}  {entry.action}  {entry.target}")


@log.command("verify")
def verify_log(
    certificate: Annotated[Path | None, typer.Option(help="One that you have kept.")] = None,
    as_json: AsJson = False,
) -> None:
    """Have the service check its log. Exit code: 0 intact, 1 not."""
    found = Client().verify_audit_log(read_certificate(certificate) if certificate else None)
    show(found, as_json, _print_integrity)
    raise typer.Exit(ExitCode.OK if found.intact else ExitCode.ERROR)


def _print_integrity(found: LogIntegrity) -> None:
    intact = f"Intact: {found.entries} entries, held against {found.certificates} certificates."
    line(found.reason or intact, "green" if found.intact else "red")


@signing_keys.command("list")
def list_signing_keys(as_json: AsJson = False) -> None:
    """List the keys, newest first."""
    show_all(AdminClient().signing_keys(), as_json, _print_key)


@signing_keys.command("rotate")
def rotate_signing_key(as_json: AsJson = False) -> None:
    """Destroy the private key and make another. Earlier certificates stay valid."""
    show(AdminClient().rotate_signing_key(), as_json, _print_key)


def _print_key(key: SigningKey) -> None:
    state = f"retired {key.retired_at:%Y-%m-%d}" if key.retired_at else "active"
    line(f"{key.keyid}  since {key.created_at:%Y-%m-%d}  {state}")
