"""`unlearnd dataset`."""

import csv
import re
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.table import Table

from unlearnd.cli import render
from unlearnd.cli.terminal import AsJson, NameOption, connect, json_option, out, show, show_all
from unlearnd.client import Client
from unlearnd.contracts.base import TaskName
from unlearnd.contracts.datasets import Dataset

app = typer.Typer(name="dataset", help="Add and list datasets.", no_args_is_help=True)

_MOST_CLASSES_SHOWN = 20


def _column_option(help: str) -> Any:
    return typer.Option(help=help, metavar="COLUMN", rich_help_panel="Columns")


def _format_option(help: str) -> Any:
    return typer.Option(help=help, rich_help_panel="Where the file leaves a doubt")


def _names(text: str | None) -> list[str] | None:
    return [name.strip() for name in next(csv.reader([text]))] if text else None


def _one_or_more(names: list[str] | None) -> str | list[str] | None:
    return names[0] if names and len(names) == 1 else names or None


@app.command("add")
def add_dataset(
    file: Annotated[Path, typer.Argument(exists=True, help="A table, an .npz file, or a folder.")],
    name: NameOption = None,
    test_file: Annotated[Path | None, typer.Option(exists=True, help="Held-out rows.")] = None,
    holdout: Annotated[
        bool, typer.Option("--holdout", help="Split off validation and test rows.")
    ] = False,
    classes: Annotated[
        str | None, typer.Option(help="Class names in the order of the outputs, with commas.")
    ] = None,
    follows: Annotated[
        str | None, typer.Option(help="An older dataset, whose deletions this one inherits.")
    ] = None,
    population: Annotated[
        str | None,
        typer.Option(help="Whose ids the subjects are. By default, their column's name."),
    ] = None,
    task: Annotated[
        TaskName | None, typer.Option(help="What is predicted. By default, classification.")
    ] = None,
    label: Annotated[
        list[str] | None,
        _column_option("What to predict; repeat it for each output. A table needs it."),
    ] = None,
    id: Annotated[str | None, _column_option("What names each row.")] = None,
    subject: Annotated[
        list[str] | None, _column_option("Whose row it is; repeat it for several people.")
    ] = None,
    subject_pattern: Annotated[
        str | None, typer.Option(help=r"Where the subject or id holds it, such as _(P\d+)_.")
    ] = None,
    text: Annotated[
        list[str] | None, _column_option("What a text model reads; twice for pairs.")
    ] = None,
    prompt: Annotated[str | None, _column_option("What a language model is asked.")] = None,
    completion: Annotated[str | None, _column_option("What it learns to answer.")] = None,
    messages: Annotated[
        str | None, _column_option("Whole conversations, for a chat model.")
    ] = None,
    inputs: Annotated[
        str | None, typer.Option(help="The input arrays of an .npz file, in order, with commas.")
    ] = None,
    split: Annotated[str | None, _column_option("Holds train, val or test.")] = None,
    columns: Annotated[
        str | None, _column_option("All names, with commas, if there is no header.")
    ] = None,
    ignore: Annotated[str | None, _column_option("Those that no model sees, with commas.")] = None,
    types: Annotated[
        str | None, _format_option('JSON or @FILE, such as {"zip": "category"}.')
    ] = None,
    missing: Annotated[
        list[str] | None, _format_option("A mark for missing values; repeat it.")
    ] = None,
    label_map: Annotated[str | None, _format_option('JSON or @FILE, such as {"Y": "yes"}.')] = None,
    separator: Annotated[str | None, _format_option("One character, or tab.")] = None,
    decimal: Annotated[str | None, _format_option("The decimal mark: . or ,")] = None,
    quotes: Annotated[bool | None, _format_option("Whether quotes enclose cells.")] = None,
    encoding: Annotated[str | None, _format_option("Such as cp1252.")] = None,
    sheet: Annotated[str | None, _format_option("Of a workbook.")] = None,
    picture_size: Annotated[str | None, _format_option("Such as 224, or HEIGHTxWIDTH.")] = None,
    channels: Annotated[int | None, _format_option("1 for grey pictures, 3 for RGB.")] = None,
    as_json: AsJson = False,
) -> None:
    """Upload a dataset, wait until it is ready, and show what was read."""
    with connect() as client:
        dataset = client.add_dataset(
            file,
            name=name,
            test_file=test_file,
            holdout=holdout,
            classes=_names(classes),
            follows=follows,
            population=population,
            task=task,
            label=_one_or_more(label),
            id=id,
            subject=_one_or_more(subject),
            subject_pattern=subject_pattern,
            text=_one_or_more(text),
            prompt=prompt,
            completion=completion,
            messages=messages,
            inputs=_names(inputs),
            split=split,
            columns=_names(columns),
            ignore=_names(ignore),
            types=json_option(types, "--types"),
            missing=missing,
            label_map=json_option(label_map, "--label-map"),
            separator="\t" if separator in ("tab", r"\t") else separator,
            decimal=decimal,
            quotes=quotes,
            encoding=encoding,
            sheet=sheet,
            picture_size=_height_and_width(picture_size),
            channels=channels,
        )
    show(dataset, as_json, _print_in_full)


def _height_and_width(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (sides := re.fullmatch(r"(\d+)(?:[x,](\d+))?", text)):
        raise typer.BadParameter("write it like 224 or 112x92", param_hint="--picture-size")
    return int(sides[1]), int(sides[2] or sides[1])


def _print_in_full(dataset: Dataset) -> None:
    render.dataset(dataset)
    columns = Table("Column", "role", "type", "missing", box=box.SIMPLE_HEAD)
    for column in dataset.columns:
        columns.add_row(_printable(column.name), column.role, column.type, str(column.missing))
    classes = Table("Class", "train", "val", "test", box=box.SIMPLE_HEAD)
    for name, rows in list(dataset.class_rows.items())[:_MOST_CLASSES_SHOWN]:
        classes.add_row(_printable(name), str(rows.train), str(rows.val), str(rows.test))
    if (more := len(dataset.class_rows) - _MOST_CLASSES_SHOWN) > 0:
        classes.add_row(f"and {more} more")
    for table in (columns, classes):
        if table.rows:
            out.print(table)


def _printable(text: str) -> str:
    """Escapes control codes in a cell's text, which the terminal would otherwise obey."""
    return text if text.isprintable() else repr(text)


@app.command("show")
def show_dataset(dataset: str, as_json: AsJson = False) -> None:
    """Show what was read: columns, rows of each class, and warnings."""
    show(Client().dataset(dataset), as_json, _print_in_full)


@app.command("list")
def list_datasets(as_json: AsJson = False) -> None:
    """List datasets, newest first."""
    show_all(Client().datasets(), as_json, render.dataset)


@app.command("population")
def set_population(
    dataset: str,
    population: str,
    with_requests: Annotated[
        bool | None,
        typer.Option(
            "--with-requests/--without-requests",
            help="Whether the old population's requests move too. By default, only in a renaming.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say whose ids a dataset's subjects are, and so which requests bind it."""
    moved = Client().set_population(dataset, population, with_requests=with_requests)
    show(moved, as_json, render.dataset)
