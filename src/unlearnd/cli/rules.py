"""The options that make up a forget rule."""

from collections.abc import Collection
from typing import Annotated

import typer

from unlearnd.cli.terminal import warn
from unlearnd.client import Client
from unlearnd.data.lists import headers_for, read_list

_PANEL = "Forget rule (give one kind; repeat an option for several values)"

Classes = Annotated[
    list[str] | None, typer.Option("--class", help="A label or class name.", rich_help_panel=_PANEL)
]
Ids = Annotated[list[str] | None, typer.Option("--id", help="A row id.", rich_help_panel=_PANEL)]
Subjects = Annotated[
    list[str] | None, typer.Option("--subject", help="A person.", rich_help_panel=_PANEL)
]
IdsFile = Annotated[
    typer.FileBinaryRead | None,
    typer.Option(help="Row ids: text, CSV, xlsx or JSON. - is stdin.", rich_help_panel=_PANEL),
]
SubjectsFile = Annotated[
    typer.FileBinaryRead | None, typer.Option(help="People, likewise.", rich_help_panel=_PANEL)
]
Column = Annotated[
    str | None,
    typer.Option(help="The column of that file, if it has several.", rich_help_panel=_PANEL),
]
Where = Annotated[
    str | None, typer.Option(help="Such as 'x0 > 1 and label == 1'.", rich_help_panel=_PANEL)
]
IgnoreUnmatched = Annotated[
    bool, typer.Option("--ignore-unmatched", help="Accept names that the dataset does not hold.")
]
IncludeTwins = Annotated[
    bool, typer.Option("--include-twins", help="Also forget exact copies of the rows.")
]


def listed_values(
    content: bytes, headers: Collection[str], title: str, column: Column = None
) -> list[str]:
    """Returns the values of a list file, and prints the reader's warnings."""
    found = read_list(content, headers, title, column)
    warn(*found.warnings)
    return found.values


def forget_rule(
    model: str,
    classes: Classes,
    ids: Ids,
    ids_file: IdsFile,
    subjects: Subjects,
    subjects_file: SubjectsFile,
    where: Where,
    column: Column = None,
) -> dict[str, object]:
    """Builds a forget rule from the options, of which exactly one kind must be given."""
    ids = [*(ids or []), *_in_file(ids_file, "id", model, column)]
    subjects = [*(subjects or []), *_in_file(subjects_file, "subject", model, column)]
    options = {"classes": classes, "ids": ids, "subjects": subjects, "where": where}
    rule: dict[str, object] = {key: value for key, value in options.items() if value}
    if len(rule) != 1:
        raise typer.BadParameter("give exactly one of --class, --id, --subject and --where")
    return rule


def _in_file(file: typer.FileBinaryRead | None, role: str, model: str, column: Column) -> list[str]:
    """Reads a list, whose header may be the name that the model's dataset gives the column."""
    if file is None:
        return []
    client = Client()
    columns = client.dataset(client.model(model).dataset).columns
    headers = headers_for(role, (each.name for each in columns if each.role == role))
    return listed_values(file.read(), headers, f"--{role}s-file", column)
