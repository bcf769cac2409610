"""The client's calls on models."""

import hashlib
import os
import re
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from pydantic import ValidationError

from unlearnd.client.base import FileSource, id_of, named, written_whole
from unlearnd.client.owner_outputs import OwnerCalls
from unlearnd.client.preprocessors import input_from_sklearn
from unlearnd.client.recipes import starts
from unlearnd.client.training_state import is_training_state, zipped_training_state
from unlearnd.client.transport import JsonObject, as_json, check_digest
from unlearnd.contracts.architectures import Preprocessing
from unlearnd.contracts.base import Metric
from unlearnd.contracts.datasets import Dataset
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.purge import PurgeReport
from unlearnd.contracts.resources import File, Job, Model, Version
from unlearnd.contracts.trainers import Trainer

_FORMATS = {".zip": "zip", ".safetensors": "safetensors"} | dict.fromkeys(
    (".pt", ".pth", ".th", ".ckpt", ".bin"), "pt"
)
# Files in a Hugging Face folder that are not uploaded: a Trainer's state and other formats of the
# weights. They are often larger than the model.
_UNNEEDED_SUFFIXES = (".pt", ".pth", ".h5", ".msgpack", ".onnx", ".ot")
_AS_FOLDERS = ("huggingface", "opaque")
_WARNING = re.compile(r'299 unlearnd "([^"]*)"')


class StaleModelWarning(UserWarning):
    """A downloaded model holds people who were removed since, or whose removal is pending."""


@runtime_checkable
class Module(Protocol):
    """Matches a `torch.nn.Module`, so that the client need not import torch."""

    def state_dict(self) -> Any:
        """Returns the module's parameters and buffers by name."""


@runtime_checkable
class Preprocessor(Protocol):
    """Matches a scikit-learn transformer, such as a `ColumnTransformer` or a `Pipeline`."""

    def get_params(self) -> Any:
        """Returns its settings by name."""


class ModelCalls(OwnerCalls):
    """The client's methods for adding, changing, downloading, purging and deleting models."""

    def add_model(
        self,
        checkpoint: FileSource | Module | None,
        dataset: Dataset | str,
        *,
        architecture: str | JsonObject | Module | None = None,
        name: str | None = None,
        input: JsonObject | Preprocessor | None = None,
        training: JsonObject | None = None,
        seed: int | None = None,
        metric: Metric | str | None = None,
        threshold: float | None = None,
        inputs: Mapping[str, str | Sequence[str]] | None = None,
        weights_key: str | None = None,
        owner_outputs: JsonObject | None = None,
        replaces: Model | str | None = None,
        attest: datetime | str | None = None,
        build: Callable[[], Any] | None = None,
    ) -> Model:
        """Adds a model and waits until it is ready. Raises `Rejected` if it cannot be used.

        Without a checkpoint, the service trains it. A live `nn.Module` or a Hugging Face folder
        needs no `architecture`. A module as `architecture` describes the weights in a file, or a
        network for the service to train. `training["init"]` may also be a path or a `File`, and it
        or the checkpoint `"hf:ORG/NAME@REVISION"`. An adapter's `init` is its base. `build` makes
        your module untrained, and a retraining starts as that does.
        `training` is a recipe, or names one of the operator's `trainers` as `trainer`.
        Verdicts protect `metric`, which for two classes is measured at `threshold`.

        `input` may be a fitted scikit-learn preprocessor. `inputs` gives each argument of a
        module's `forward` its columns or arrays. `weights_key` chooses among a file's sets of
        weights. The model that this one `replaces` is retired; `attest` states that this one was
        trained without everyone who was excluded by that time.

        A live module, and a folder if `transformers` is installed, is run here on a few real rows,
        and the model is rejected if the service gets other outputs. For any other checkpoint,
        `owner_outputs` may give the `ids` of some rows and your own `outputs` for them.
        """
        if isinstance(checkpoint, str) and checkpoint.startswith(starts.HUB):
            name = name or checkpoint.removeprefix(starts.HUB)
            checkpoint = starts.fetched(checkpoint)
        training = starts.completed(training, checkpoint, build)
        fitted = input if isinstance(input, Preprocessor) else None
        if isinstance(input, Preprocessor):
            input = input_from_sklearn(input, _feature_names(self.dataset(dataset)))
        if architecture is None and isinstance(checkpoint, Module):
            architecture = checkpoint
        if isinstance(architecture, Module):
            architecture, input = self._traced(architecture, dataset, input, inputs)
        elif inputs:
            raise InvalidInput("`inputs` is for a live module. Pass yours as `architecture`.")
        if architecture is None:
            architecture = _architecture_of_folder(checkpoint or (training or {}).get("init"))
        described = named(architecture) or {}
        is_opaque = described.get("name") == "opaque"
        if owner_outputs is None and checkpoint is not None and not (weights_key or is_opaque):
            owner_outputs = self._owner_outputs(
                checkpoint, dataset, described, input, inputs, fitted
            )
        uploaded = None if checkpoint is None else self._uploaded_weights(checkpoint, is_opaque)
        body = {
            "name": name or (uploaded.name if uploaded else "model"),
            "dataset": id_of(dataset),
            "checkpoint": uploaded and uploaded.id,
            "architecture": named(architecture),
            "input": input,
            "training": self._recipe(training),
            "seed": seed,
            "metric": metric,
            "threshold": threshold,
            "weights_key": weights_key,
            "owner_outputs": owner_outputs,
            "replaces": None if replaces is None else id_of(replaces),
            "attest": attest.isoformat() if isinstance(attest, datetime) else attest,
        }
        model = self._http.send(Model, "POST", "/models", body)
        self._await_preparation(model)
        return self.model(model.id)

    def update_model(
        self,
        model: Model | str,
        *,
        name: str | None = None,
        training: JsonObject | None = None,
        metric: Metric | str | None = None,
        threshold: float | None = None,
        build: Callable[[], Any] | None = None,
    ) -> Model:
        """Renames a model, or sets its training recipe, its metric or its decision threshold.

        `build` goes with `training`, as in `add_model`.
        """
        training = starts.completed(training, None, build)
        body = {
            "name": name,
            "training": self._recipe(training),
            "metric": metric,
            "threshold": threshold,
        }
        return self._http.send(Model, "PATCH", f"/models/{id_of(model)}", body)

    def trainers(self) -> Iterator[Trainer]:
        """Lists the trainers that the project's models may name in place of a recipe."""
        return self._http.pages(Trainer, "/trainers")

    def check_recipe(self, model: Model | str) -> Job:
        """Starts a trial retraining. Its verdict is `failed` if the recipe gives a worse model."""
        return self._http.send(Job, "POST", f"/models/{id_of(model)}/check-recipe", {})

    def download(
        self, source: Job | Model, path: str | os.PathLike[str], *, force: bool = False
    ) -> Path:
        """Saves a job's result or a model's head to `path`, whose suffix sets the format.

        torch's suffixes, such as `.pt`, give a state dict, and others give safetensors. A Hugging
        Face model also comes as a `.zip` or, under a name without a known suffix, as a folder, and
        an `opaque` one only so. The result appears intact or not at all. `force` also saves one
        whose verdict is `failed`.
        """
        path = Path(path)
        format = _FORMATS.get(path.suffix.lower())
        model = self.model(source.model or "") if isinstance(source, Job) and not format else source
        if format or not (isinstance(model, Model) and model.architecture["name"] in _AS_FOLDERS):
            return self._download(source, path, format or "safetensors", force)
        if path.exists() and not (path.is_dir() and not any(path.iterdir())):
            raise InvalidInput(f"{path} exists. Name a new or empty folder.")
        with tempfile.TemporaryDirectory(dir=path.resolve().parent) as scratch:
            archive = self._download(source, Path(scratch, "model.zip"), "zip", force)
            shutil.unpack_archive(archive, Path(scratch, "model"))
            Path(scratch, "model").replace(path.resolve())
        return path

    def _download(self, source: Job | Model, path: Path, format: str, force: bool) -> Path:
        url = f"/{'jobs' if isinstance(source, Job) else 'models'}/{source.id}/checkpoint"
        params = {"format": format, "force": force}
        with self._http.request("GET", url, params=params) as response:
            for text in _WARNING.findall(response.headers.get("warning", "")):
                warnings.warn(text, StaleModelWarning, stacklevel=3)
            size = int(response.headers.get("content-length", 0))
            digest = hashlib.sha256()
            with written_whole(path) as partial, partial.open("wb") as file:
                for chunk in response.iter_bytes():
                    file.write(chunk)
                    digest.update(chunk)
                    self._on_progress("downloading", file.tell() / size if size else 0)
                check_digest(response, digest.digest(), path.name)
        return path

    def model(self, model: Model | str) -> Model:
        """Fetches a model's current state, with its first and latest versions."""
        return self._http.call(Model, "GET", f"/models/{id_of(model)}")

    def versions(self, model: Model | str) -> Iterator[Version]:
        """Lists all of a model's versions, newest first."""
        return self._http.pages(Version, f"/models/{id_of(model)}/versions")

    def models(self) -> Iterator[Model]:
        """Lists the project's models, newest first."""
        return self._http.pages(Model, "/models")

    def purge(
        self,
        model: Model | str,
        *,
        dry_run: bool = False,
        accept_inconclusive: bool = False,
        confirm: Job | str | None = None,
    ) -> Job:
        """Starts a job that destroys all stored data that still holds a model's forgotten rows.

        Follow it with `wait`, then read `purge_report`. With a dry run's job as `confirm`, it
        fails rather than destroy anything that the dry run did not show.
        """
        body = {
            "dry_run": dry_run,
            "accept_inconclusive": accept_inconclusive,
            "confirm": confirm and id_of(confirm),
        }
        return self._http.send(Job, "POST", f"/models/{id_of(model)}/purge", body)

    def purge_report(self, job: Job | str) -> PurgeReport:
        """Fetches the report of a finished purge."""
        return self._http.call(PurgeReport, "GET", f"/jobs/{id_of(job)}/report")

    def delete_model(self, model: Model | str, *, files: bool = False) -> None:
        """Deletes a model and, with `files`, its upload. Its reports and certificates stay."""
        self._http.read("DELETE", f"/models/{id_of(model)}", files=files or None)

    def _traced(
        self,
        module: Any,
        dataset: Dataset | str,
        input: JsonObject | None,
        inputs: Mapping[str, str | Sequence[str]] | None,
    ) -> tuple[JsonObject, JsonObject | None]:
        """Returns a module's `architecture`, and `input` with the columns that `inputs` implies."""
        from unlearnd.graph.trace import upload

        data = self.dataset(dataset)
        if not (data.input_shape and data.classes):
            raise InvalidInput(
                "A module needs a ready dataset of arrays, pictures or a table. For texts, upload "
                "your token ids as an .npz file, or use a Hugging Face folder."
            )
        try:
            steps = Preprocessing.model_validate_json(as_json(input or {}))
        except ValidationError as error:
            raise InvalidInput(f"Correct `input`: {error}") from error
        inputs = inputs or upload.default_inputs(module, data, steps)
        if inputs and data.kind == "table" and not steps.columns:
            input = {**(input or {}), "columns": upload.default_columns(data, inputs)}
            steps = Preprocessing.model_validate_json(as_json(input))
        return upload.architecture_of(module, data, steps, inputs), input

    def _uploaded_weights(self, source: Any, whole: bool = False) -> File:
        if isinstance(source, Module):
            from unlearnd.graph.trace import upload

            with tempfile.TemporaryDirectory() as scratch:
                packed = Path(scratch, f"{type(source).__name__}.pt")
                upload.save_weights(source, packed)
                return self.upload(packed)
        if isinstance(source, File) or not Path(source).is_dir():
            return self._uploaded(source)
        with tempfile.TemporaryDirectory() as scratch:
            if not whole and is_training_state(Path(source)):
                return self.upload(zipped_training_state(Path(source).resolve(), Path(scratch)))
            return self.upload(_zipped(Path(source).resolve(), Path(scratch), whole))

    def _recipe(self, training: JsonObject | None) -> JsonObject | None:
        start = (training or {}).get("init")
        if training is None or start is None or starts.is_id(start):
            return training
        return {**training, "init": self._uploaded_weights(start, "trainer" in training).id}


def load_ensemble(path: str | os.PathLike[str], build: Callable[[], Any]) -> Any:
    """Loads a downloaded `sisa` model as a module in eval mode that averages its shards.

    It returns log-probabilities of classes, logits of several labels, or a regression's numbers.
    `path` is a `.pt` or `.safetensors` download, and `build` makes one network of your own class.
    Call the result as you would call that network.
    """
    from unlearnd import ensemble

    return ensemble.from_file(path, build)


def _feature_names(data: Dataset) -> list[str] | None:
    return [column.name for column in data.columns if column.role == "feature"] or None


def _architecture_of_folder(source: object) -> str:
    configs = ("config.json", "adapter_config.json")
    if isinstance(source, str | os.PathLike) and any(Path(source, c).is_file() for c in configs):
        return "huggingface"
    raise InvalidInput(
        "Give `architecture`: a name such as mlp, its description, or the nn.Module itself."
    )


def _zipped(folder: Path, scratch: Path, whole: bool) -> Path:
    """Packs a Hugging Face folder's model or, for a trainer, the `whole` of any folder."""
    files = [
        p for p in sorted(folder.iterdir()) if p.is_file() and p.suffix not in _UNNEEDED_SUFFIXES
    ]
    if any(path.name in ("model.safetensors", "model.safetensors.index.json") for path in files):
        files = [path for path in files if path.suffix != ".bin"]
    if whole:
        files = [path for path in sorted(folder.rglob("*")) if path.is_file()]
    packed = scratch / f"{folder.name}.zip"
    with zipfile.ZipFile(packed, "w", strict_timestamps=False) as archive:
        for path in files:
            archive.write(path, path.relative_to(folder))
    return packed
