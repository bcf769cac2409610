"""`unlearnd model`."""

from pathlib import Path
from typing import Annotated, get_args

import typer

from unlearnd.cli import render
from unlearnd.cli.terminal import (
    AsJson,
    Attest,
    NameOption,
    connect,
    json_option,
    line,
    show,
    show_all,
)
from unlearnd.client import Client
from unlearnd.client.transport import JsonObject
from unlearnd.contracts.base import Metric
from unlearnd.contracts.trainers import Trainer

app = typer.Typer(name="model", help="Add, list and download models.", no_args_is_help=True)

TrainingOption = Annotated[str | None, typer.Option(help="The training recipe, as JSON or @FILE.")]
TrainerOption = Annotated[str | None, typer.Option(help="A trainer, in place of --training.")]
Arguments = Annotated[str | None, typer.Option(help="The trainer's arguments, as JSON or @FILE.")]
MetricOption = Annotated[
    str | None,
    typer.Option(
        help=f"What you judge the model by: {', '.join(get_args(Metric))} or, for an opaque model, "
        "an entry of its metrics.json."
    ),
]
ThresholdOption = Annotated[
    float | None, typer.Option(help="For two classes: the probability that gives the second.")
]
Init = Annotated[
    Path | None, typer.Option(exists=True, help="The pretrained weights that training began from.")
]


def _recipe(
    training: str | None, trainer: str | None, arguments: str | None, init: Path | None
) -> JsonObject | None:
    if trainer and training:
        raise typer.BadParameter("it takes the place of --training", param_hint="--trainer")
    if arguments and not trainer:
        raise typer.BadParameter("give --trainer too", param_hint="--arguments")
    recipe = json_option(training, "--training")
    if trainer:
        recipe = {"trainer": trainer, "arguments": json_option(arguments, "--arguments") or {}}
    if init is None:
        return recipe
    if recipe is None:
        raise typer.BadParameter(
            "it is a part of the recipe; give --training or --trainer too", param_hint="--init"
        )
    return {**recipe, "init": init}


@app.command("add")
def add_model(
    dataset: Annotated[str, typer.Option(help="The id of the data that it is trained on.")],
    checkpoint: Annotated[
        Path | None,
        typer.Argument(
            exists=True, help="A file or Hugging Face folder. Without one, the service trains it."
        ),
    ] = None,
    architecture: Annotated[
        str | None, typer.Option(help="A name such as mlp, JSON, or @FILE. A folder needs none.")
    ] = None,
    name: NameOption = None,
    input: Annotated[str | None, typer.Option(help="Preprocessing, as JSON or @FILE.")] = None,
    training: TrainingOption = None,
    trainer: TrainerOption = None,
    arguments: Arguments = None,
    init: Init = None,
    metric: MetricOption = None,
    threshold: ThresholdOption = None,
    seed: Annotated[int | None, typer.Option(help="For the service's own training.")] = None,
    weights_key: Annotated[
        str | None, typer.Option(help="Which of the file's sets of weights to take, such as ema.")
    ] = None,
    owner_outputs: Annotated[
        str | None,
        typer.Option(help="The `ids` of some rows and your own `outputs`, as JSON or @FILE."),
    ] = None,
    replaces: Annotated[
        str | None, typer.Option(help="The id of a model that this one retires.")
    ] = None,
    attest: Attest = None,
    as_json: AsJson = False,
) -> None:
    """Upload or train a model, and show its accuracy."""
    with connect() as client:
        model = client.add_model(
            checkpoint,
            dataset,
            architecture=json_option(architecture, "--architecture"),
            name=name,
            input=json_option(input, "--input"),
            training=_recipe(training, trainer, arguments, init),
            seed=seed,
            metric=metric,
            threshold=threshold,
            weights_key=weights_key,
            owner_outputs=json_option(owner_outputs, "--owner-outputs"),
            replaces=replaces,
            attest=attest,
        )
    show(model, as_json, render.model)


@app.command("list")
def list_models(as_json: AsJson = False) -> None:
    """List models, newest first."""
    show_all(Client().models(), as_json, render.model)


@app.command("trainers")
def list_trainers(as_json: AsJson = False) -> None:
    """List the trainers that a model may name in place of a recipe."""

    def for_people(shown: Trainer) -> None:
        line(f"{shown.name}  command {shown.command_sha256[:12]}  workers: {shown.workers}")

    show_all(Client().trainers(), as_json, for_people)


@app.command("update")
def update_model(
    model: str,
    name: str | None = None,
    training: TrainingOption = None,
    trainer: TrainerOption = None,
    arguments: Arguments = None,
    init: Init = None,
    metric: MetricOption = None,
    threshold: ThresholdOption = None,
    as_json: AsJson = False,
) -> None:
    """Rename a model, or give it its training recipe or its metric."""
    with connect() as client:
        updated = client.update_model(
            model,
            name=name,
            training=_recipe(training, trainer, arguments, init),
            metric=metric,
            threshold=threshold,
        )
    show(updated, as_json, render.model)


@app.command("download")
def download_model(
    model: str,
    output: Annotated[
        Path, typer.Option("--output", "-o", help=".safetensors, .pt, .zip or a folder.")
    ],
) -> None:
    """Download a model's head."""
    with connect() as client:
        client.download(client.model(model), output)
