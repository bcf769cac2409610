"""`unlearnd demo`: two real deletions, from upload to download, over HTTP."""

import json
import signal
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from unlearnd.cli import render
from unlearnd.cli.commands.servers import Port
from unlearnd.cli.terminal import ExitCode, connect, line, out
from unlearnd.client.local import LocalService, require_extra
from unlearnd.contracts.resources import Job, Model

app = typer.Typer()

_LAYERS = [
    {"type": "Conv2d", "in_channels": 1, "out_channels": 16, "kernel_size": 3, "padding": 1},
    {"type": "ReLU"},
    {"type": "Conv2d", "in_channels": 16, "out_channels": 32, "kernel_size": 3, "stride": 2},
    {"type": "ReLU"},
    {"type": "Flatten"},
    {"type": "Linear", "in_features": 288, "out_features": 64},
    {"type": "ReLU"},
    {"type": "Linear", "in_features": 64, "out_features": 10},
]
_ARCHITECTURE = {"name": "sequential", "layers": _LAYERS}
_RECIPE = {"optimizer": "adam", "lr": 0.003, "epochs": 60, "schedule": "cosine"}
_RULE = {"classes": [6]}
_PERSON = "writer-17"


@app.command()
def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", file_okay=False, help="Where its files go.")
    ] = Path("unlearnd-demo"),
    keep: Annotated[
        bool, typer.Option("--keep", help="Leave the service running, to try its dashboard.")
    ] = False,
    port: Port = 0,
) -> None:
    """Make a classifier of digits forget the sixes, and one person, on a service of its own."""
    require_extra("server", "fastapi", "torch", "sklearn")
    output.mkdir(parents=True, exist_ok=True)
    _save_digits(output / "digits.npz")
    (output / "architecture.json").write_text(json.dumps(_ARCHITECTURE, indent=2))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # the service then stops too
    service = LocalService(port=port)
    try:
        job = _forget_the_sixes(service, output)
        _forget_one_person(service)
        if keep:
            _leave_running(service)
    finally:
        service.stop()
    raise typer.Exit(ExitCode.of(job))


def _forget_the_sixes(service: LocalService, output: Path) -> Job:
    out.print("1. Uploading scikit-learn's handwritten digits", style="bold")
    with connect(service.url, service.api_key) as client:
        dataset = client.add_dataset(output / "digits.npz")
    render.dataset(dataset)

    out.print("2. Training a small convolutional network", style="bold")
    with connect(service.url, service.api_key) as client:
        model = client.add_model(
            None, dataset, name="digits", architecture=_ARCHITECTURE, training=_RECIPE
        )
        client.download(model, output / "before.safetensors")
    render.model(model)

    out.print("3. Retraining it twice without the sixes, only to compare", style="bold")
    with connect(service.url, service.api_key) as client:
        client.wait(client.add_baselines(model, _RULE, count=2))

    out.print("4. Unlearning the sixes\n", style="bold")
    with connect(service.url, service.api_key) as client:
        # By default a model this small would simply be retrained in full. Its few steps leave no
        # room for a short training within the default budget.
        algorithm = {"name": "auto", "fallback": "none", "budget": {"fraction": 0.35}}
        job = client.wait(
            client.unlearn(
                model, _RULE, algorithm=algorithm, reference="DEMO-1", attention_maps=True
            )
        )
        report = client.report(job)
        saved = client.download(job, output / "after.safetensors", force=True)
        page = client.save_report(job, output / "report.html")
    render.report(report)
    line(f"Downloaded {saved} and {page}", "bold")
    return job


def _forget_one_person(service: LocalService) -> None:
    out.print("\n5. Training it in layers, so that one person can leave cheaply", style="bold")
    out.print("The digits name no writers, so each ten pictures stand for one person's.")
    with connect(service.url, service.api_key) as client, tempfile.TemporaryDirectory() as folder:

        def trained(name: str, strategy: str, without: str | None = None) -> Model:
            path = Path(folder, f"{name}.npz")
            _save_people(path, without)
            training = _RECIPE | {"strategy": strategy}
            dataset = client.add_dataset(path)
            return client.add_model(
                None, dataset, name=name, architecture=_ARCHITECTURE, training=training
            )

        model = trained("in layers", "layered")
        job = client.wait(client.unlearn(model, {"subjects": [_PERSON]}, reference="DEMO-2"))
        report = client.report(job)
        plain = trained("plain", "plain", _PERSON)
        first = trained("first training", "layered", _PERSON)
    out.print(f"6. Removing {_PERSON}, and retraining without them to compare\n", style="bold")
    assert plain.training is not None
    assert plain.accuracy is not None
    assert report.utility is not None
    out.print(f"Verdict: {report.verdict}, with the guarantee {report.guarantee}", style="bold")
    out.print(
        f"{report.forget.rows} rows, by {report.algorithm['name']}, "
        f"in {report.seconds.unlearn:.1f} s (retraining: {plain.training['seconds']:.1f} s)"
    )
    out.print(
        f"Test accuracy {report.utility.unlearned:.4f} (retrained: {plain.accuracy.test:.4f})"
    )
    is_same = report.provenance.output_sha256 == first.versions[0].sha256
    out.print(f"The same bytes as a first training without them: {'yes' if is_same else 'no'}")


def _leave_running(service: LocalService) -> None:
    with suppress(KeyboardInterrupt):
        line(f"\nThe dashboard is at {service.url}", "bold")
        line(f"Sign in with the key {service.api_key}", "bold")
        out.print("Ctrl-C stops the service, and deletes all that it holds.")
        service.process.wait()


def _save_people(path: Path, without: str | None) -> None:
    import numpy as np

    _save_digits(path)
    with np.load(path) as stored:
        arrays = dict(stored)
    ids = np.arange(len(arrays["y_train"]))
    arrays |= {"id_train": ids, "subject_train": np.array([f"writer-{n // 10}" for n in ids])}
    stay = arrays["subject_train"] != without
    np.savez(path, **{k: v[stay] if k.endswith("train") else v for k, v in arrays.items()})


def _save_digits(path: Path) -> None:
    import numpy as np
    from sklearn.datasets import load_digits

    digits = load_digits()
    pictures = np.round(digits.images * 255 / 16).astype(np.uint8)
    test = np.arange(len(pictures)) % 3 == 0
    np.savez(
        path,
        x_train=pictures[~test],
        y_train=digits.target[~test],
        x_test=pictures[test],
        y_test=digits.target[test],
    )
