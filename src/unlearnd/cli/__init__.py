"""The `unlearnd` command."""

import sys
import warnings
from typing import Any

import typer

from unlearnd.cli.commands import (
    admin,
    datasets,
    deletions,
    demo,
    erasure,
    experiments,
    models,
    people,
    proof,
    requests,
    servers,
    webhooks,
)
from unlearnd.cli.terminal import ExitCode, tell, warn
from unlearnd.client import StaleModelWarning
from unlearnd.contracts.errors import UnlearndError

app = typer.Typer(
    help="Remove data from a trained PyTorch classifier. Commands that talk to the service read "
    "UNLEARND_URL and UNLEARND_API_KEY.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_IN_ORDER_OF_HELP = (
    servers,
    demo,
    datasets,
    models,
    requests,
    people,
    deletions,
    experiments,
    proof,
    erasure,
    webhooks,
    admin,
)
for commands in _IN_ORDER_OF_HELP:
    app.add_typer(commands.app)


def main() -> None:
    """Runs the command line, and prints expected errors without a traceback."""
    show_others = warnings.showwarning

    def show(message: Warning | str, *more: Any, **named: Any) -> None:
        if isinstance(message, StaleModelWarning):
            return warn(str(message))
        return show_others(message, *more, **named)

    warnings.showwarning = show
    try:
        app(prog_name="unlearnd")
    except (UnlearndError, OSError) as error:
        tell(f"Error: {error}", "red")
        sys.exit(ExitCode.ERROR)
