"""What all commands share: output, progress bars, JSON arguments and exit codes."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from operator import methodcaller
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from unlearnd.client import Client
from unlearnd.contracts.errors import UnlearndError
from unlearnd.contracts.resources import Job, JobStatus

# Markup is off, because users' text may look like it.
out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)

Shown = TypeVar("Shown")
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
Attest = Annotated[
    str | None, typer.Option(help="An ISO time: it was trained without everyone excluded by then.")
]
NameOption = Annotated[str | None, typer.Option(help="By default, the file's name.")]


class ExitCode(IntEnum):
    """The exit codes of the command line."""

    OK = 0
    ERROR = 1
    """The request was refused, or the job failed or was cancelled."""
    USAGE = 2
    VERDICT_FAILED = 3
    INCONCLUSIVE = 4

    @classmethod
    def of(cls, job: Job) -> "ExitCode":
        """Returns the exit code for a job's status and verdict. An unknown one is no success."""
        if job.status in ("failed", "cancelled"):
            return cls.ERROR
        if job.verdict == "failed":
            return cls.VERDICT_FAILED
        is_good = job.verdict in (None, "passed", "nothing_to_forget")
        return cls.OK if is_good and job.status in get_args(JobStatus) else cls.INCONCLUSIVE


def line(text: str, style: str | None = None) -> None:
    """Prints a line to standard output, without wrapping it."""
    out.print(text, style=style, soft_wrap=True)


def tell(text: str, style: str | None = None) -> None:
    """Prints a line to standard error, without wrapping it."""
    err.print(text, style=style, soft_wrap=True)


def warn(*messages: str) -> None:
    """Prints each warning to standard error."""
    for message in messages:
        tell(f"Warning: {message}", "yellow")


def say_waiting(id: str) -> None:
    """Tells the user that the command waits for a job or a request."""
    err.print(f"Waiting for {id}; it goes on if you interrupt.", style="dim")


def print_json(value: object) -> None:
    """Prints a value as JSON. It may hold the service's replies."""
    # A reply of a later release may not fit its type, which pydantic would warn of.
    as_json = methodcaller("model_dump", mode="json", warnings=False)
    print(json.dumps(value, indent=2, default=as_json))


def show(thing: Shown, as_json: bool, for_people: Callable[[Shown], None]) -> None:
    """Prints one reply, as JSON or with `for_people`."""
    (print_json if as_json else for_people)(thing)


def show_all(things: Iterable[Shown], as_json: bool, for_people: Callable[[Shown], None]) -> None:
    """Prints several replies, as one JSON list or each with `for_people`."""
    listed = list(things)
    if as_json:
        print_json(listed)
    else:
        for thing in listed:
            for_people(thing)


@contextmanager
def connect(url: str | None = None, api_key: str | None = None) -> Iterator[Client]:
    """Opens a client that shows a progress bar, if standard error is a terminal.

    The bar goes when the block ends, so print after it. A command that neither moves a file nor
    waits has no progress, and uses a plain `Client`.
    """
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    bar = Progress(
        *columns, console=err, transient=True, redirect_stdout=False, disable=not err.is_terminal
    )
    task = bar.add_task("", total=1, visible=False)

    def update(what: str, fraction: float) -> None:
        bar.update(task, description=what, completed=min(fraction, 0.999), visible=True)

    with bar, Client(url, api_key, on_progress=update) as client:
        yield client


def check_folder(output: Path | None, flag: str) -> None:
    """Refuses an output whose folder does not exist, before any job is started for it."""
    if output is not None and not output.parent.is_dir():
        raise typer.BadParameter(f"the folder {output.parent} does not exist", param_hint=flag)


def json_option(text: str | None, flag: str) -> dict[str, Any] | None:
    """Parses an option's JSON object, given inline or as @FILE.

    A bare word stands for `{"name": word}`.
    """
    if text is None:
        return None
    if text.isidentifier():
        return {"name": text}
    try:
        value = json.loads(Path(text[1:]).read_bytes() if text.startswith("@") else text)
    except ValueError as error:
        raise UnlearndError(f"{flag} is not valid JSON: {error}.") from error
    if not isinstance(value, dict):
        raise UnlearndError(f"{flag} must be a JSON object, or @FILE with one.")
    return value
