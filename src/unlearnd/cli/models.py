"""`unlearnd model`."""

from pathlib import Path
from typing import Annotated

import typer

from unlearnd.cli import render
from unlearnd.cli.terminal import AsJson, connect, json_option, show, show_all

app = typer.Typer()
models = typer.Typer(help="Add, list and download models.", no_args_is_help=True)
app.add_typer(models, name="model")

NameOption = Annotated[str | None, typer.Option(help="By default, the file's name.")]
Training = Annotated[str | None, typer.Option(help="The training recipe, as JSON or @FILE.")]


@models.command("add")
def add_model(
    dataset: Annotated[str, typer.Option(help="The id of the data that it is trained on.")],
    architecture: Annotated[str, typer.Option(help="A name such as mlp, JSON, or @FILE.")],
    checkpoint: Annotated[
        Path | None,
        typer.Argument(exists=True, dir_okay=False, help="Without one, the service trains it."),
    ] = None,
    name: NameOption = None,
    input: Annotated[str | None, typer.Option(help="mean, std, resize: JSON or @FILE.")] = None,
    training: Training = None,
    seed: Annotated[int | None, typer.Option(help="For the service's own training.")] = None,
    as_json: AsJson = False,
) -> None:
    """Upload or train a model, and show its accuracy."""
    with connect() as client:
        model = client.add_model(
            checkpoint,
            dataset,
            architecture=json_option(architecture, "--architecture") or {},
            name=name,
            input=json_option(input, "--input"),
            training=json_option(training, "--training"),
            seed=seed,
        )
    show(model, as_json, render.model)


@models.command("list")
def list_models(as_json: AsJson = False) -> None:
    """List models, newest first."""
    with connect() as client:
        found = list(client.models())
    show_all(found, as_json, render.model)


@models.command("update")
def update_model(
    model: str, name: str | None = None, training: Training = None, as_json: AsJson = False
) -> None:
    """Rename a model, or give it its training recipe."""
    with connect() as client:
        updated = client.update_model(
            model, name=name, training=json_option(training, "--training")
        )
    show(updated, as_json, render.model)


@models.command("download")
def download_model(
    model: str,
    output: Annotated[Path, typer.Option("--output", "-o", help=".safetensors or .pt")],
) -> None:
    """Download a model's head."""
    with connect() as client:
        client.download(client.model(model), output)
