"""`unlearnd dataset`."""

from pathlib import Path
from typing import Annotated

import typer

from unlearnd.cli import render
from unlearnd.cli.terminal import AsJson, connect, show, show_all

app = typer.Typer()
datasets = typer.Typer(help="Add and list datasets.", no_args_is_help=True)
app.add_typer(datasets, name="dataset")

NameOption = Annotated[str | None, typer.Option(help="By default, the file's name.")]


@datasets.command("add")
def add_dataset(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="An .npz file.")],
    name: NameOption = None,
    test_file: Annotated[Path | None, typer.Option(exists=True, dir_okay=False)] = None,
    holdout: Annotated[
        bool, typer.Option("--holdout", help="Split off validation and test rows.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Upload a dataset, and wait until it is ready."""
    with connect() as client:
        dataset = client.add_dataset(file, name=name, test_file=test_file, holdout=holdout)
    show(dataset, as_json, render.dataset)


@datasets.command("list")
def list_datasets(as_json: AsJson = False) -> None:
    """List datasets, newest first."""
    with connect() as client:
        found = list(client.datasets())
    show_all(found, as_json, render.dataset)
