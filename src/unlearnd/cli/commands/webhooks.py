"""`unlearnd webhook`."""

from typing import Annotated, cast

import typer

from unlearnd.cli.terminal import AsJson, err, line, show, show_all
from unlearnd.client import Client
from unlearnd.contracts.webhooks import EVENTS, Event, Webhook

app = typer.Typer(
    name="webhook", help="Have events sent to your own services.", no_args_is_help=True
)


@app.command("add")
def add_webhook(
    url: str,
    event: Annotated[
        list[str] | None, typer.Option(help=f"{', '.join(EVENTS)}. Repeat it; by default all.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Add a webhook, and print the secret that verifies its events."""
    hook = Client().add_webhook(url, cast(list[Event] | None, event))
    err.print(f"Added {hook.id}. Its secret is shown only now.")
    show(hook, as_json, lambda hook: print(hook.secret))


@app.command("list")
def list_webhooks(as_json: AsJson = False) -> None:
    """List webhooks, and how their deliveries stand."""
    show_all(Client().webhooks(), as_json, _print_webhook)


@app.command("delete")
def delete_webhook(webhook: str) -> None:
    """Delete a webhook."""
    Client().delete_webhook(webhook)
    err.print(f"Deleted {webhook}")


def _print_webhook(hook: Webhook) -> None:
    line(f"{hook.id}  {hook.url}  {', '.join(hook.events)}", "bold")
    state = "disabled" if hook.disabled else f"{hook.waiting} waiting"
    line(f"  {state}, {hook.given_up} given up. {hook.last_error or ''}".rstrip())
