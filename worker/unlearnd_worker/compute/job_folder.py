"""Fills the folder of a trainer's job, and collects what its command leaves there."""

import hashlib
import json
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from unlearnd.contracts.architectures import HuggingFace, Opaque
from unlearnd.contracts.columns import CategoryColumn
from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.contracts.trainers import NO_METRIC
from unlearnd.data.arrays import TENSOR, Mask, unpack
from unlearnd.data.class_outputs import in_output_order, with_class_outputs
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.export import write_splits
from unlearnd.data.rotation import as_stored
from unlearnd.data.without import categories_in
from unlearnd.engine.models.checkpoints import bundles
from unlearnd.engine.models.checkpoints.fingerprints import fingerprint
from unlearnd.engine.models.checkpoints.folder import (
    ADAPTER_CONFIG,
    CONFIG,
    is_saved_folder,
    read_files,
)
from unlearnd.engine.models.checkpoints.reading import is_safetensors
from unlearnd.engine.models.defaults import with_input_defaults
from unlearnd.engine.models.huggingface import settings
from unlearnd.engine.models.loading import check_sizes, open_model
from unlearnd.engine.models.spec import ModelSpec
from unlearnd.engine.training.device import open_on_device
from unlearnd.proof.canonical import file_digest
from unlearnd_worker.compute.workspace import Workspace, compute
from unlearnd_worker.payloads.trainers import CollectOutput, FillFolder, Output, PackUpload
from unlearnd_worker.trainers.output import (
    METRICS_FILE,
    MOST_METRICS_BYTES,
    OUTPUT_FOLDER,
    files_in_output,
    read_metrics,
)

_WEIGHTS = ("model.safetensors", "model.pt")
_OF_THE_INPUTS = {"tokenizer_config.json", "tokenizer.json", "preprocessor_config.json"}


@compute.register
def fill(payload: FillFolder, workspace: Workspace) -> None:
    """Writes `job.json`, the rows that stay and the start. It checks the network beforehand."""
    spec, folder = payload.model, payload.folder
    assert spec.trainer is not None
    dataset = PreparedDataset(spec.dataset)
    keep = ~unpack(payload.without, len(dataset))
    # A Hugging Face model is described by a folder, which the command may be the first to write.
    if not isinstance(spec.architecture, Opaque | HuggingFace):
        spec = with_input_defaults(spec, True, dataset.train & keep)
        open_on_device(spec, "cpu")
    workspace.stages.begin("writing the rows")
    (folder / OUTPUT_FOLDER).mkdir(parents=True)
    assert spec.trainer is not None
    steps = spec.preprocessing
    job = {
        "seed": payload.seed,
        "arguments": spec.trainer.arguments,
        "input": _input(spec, dataset, keep),
        "classes": in_output_order(_classes(dataset, keep), steps.class_outputs),
    }
    (folder / "job.json").write_text(json.dumps(job), "utf-8")
    if dataset.summary.read_as.get("format", "npz") != "npz":  # whose labels stay as they were
        dataset = with_class_outputs(dataset, steps.class_outputs)
    write_splits(as_stored(dataset) if steps.orientation == "stored" else dataset, keep, folder)
    if spec.trainer_start:
        check_sizes(spec, spec.trainer_start)
        (folder / "init").mkdir()
        try:
            bundles.unpack_safely(spec.trainer_start, folder / "init")
        except InvalidInput as error:
            raise InvalidInput(f"`training.init` cannot be used. {error}") from error


def _input(spec: ModelSpec, dataset: PreparedDataset, keep: Mask) -> dict[str, Any]:
    """Returns the model's `input`, with `null` for each category that only removed rows have."""
    columns = list(spec.preprocessing.columns or ())
    listed = {n: column for n, column in enumerate(columns) if isinstance(column, CategoryColumn)}
    gone, kept = (categories_in(dataset, rows, listed) for rows in (~keep, keep))
    for number, column in listed.items():
        if lost := gone[number] - kept[number]:
            columns[number] = column.without(lost)
    cleaned = spec.preprocessing.model_copy(update={"columns": columns or None})
    return cleaned.model_dump(mode="json")


def _classes(dataset: PreparedDataset, keep: Mask) -> list[str]:
    """Returns the classes' names, but for those of removed people."""
    summary = dataset.summary
    classes = list(summary.classes)
    if len(emptied := dataset.emptied_classes(~keep)):
        people = set(dataset.column("subject").filter(~keep).unique().to_pylist())
        for position in emptied.tolist():
            if people & {classes[position], summary.labels[position]}:
                classes[position] = f"purged-{position}"
    return classes


@compute.register
def collect(payload: CollectOutput, workspace: Workspace) -> Output:
    """Checks the command's `output/`, and makes it one file beside the job's folder."""
    spec, beside = payload.model, payload.folder.parent
    assert spec.trainer is not None
    workspace.stages.begin("reading the output")
    try:
        files = files_in_output(payload.folder, spec.max_unpacked_bytes)
        metrics = {}
        if METRICS_FILE in files:
            with files[METRICS_FILE].open("rb") as file:
                metrics = read_metrics(file.read(MOST_METRICS_BYTES))
        if not isinstance(spec.architecture, Opaque):
            return _network(spec, files, beside, metrics, payload.weights_key)
        _require_metric(spec, metrics)
        bundles.pack(files, beside / "model.zip")
        return _opaque(beside / "model.zip", metrics)
    except InvalidInput as error:
        raise InvalidInput(
            f"The output of the trainer {spec.trainer.trainer!r} cannot be used. {error}"
        ) from error


def _require_metric(spec: ModelSpec, metrics: dict[str, float]) -> None:
    if spec.metric not in (NO_METRIC, *metrics):
        raise InvalidInput(
            f"The model's `metric` is {spec.metric!r}, and {METRICS_FILE} has no such number. "
            f"It has {some(metrics, 20) or 'none'}."
        )


def _network(
    spec: ModelSpec,
    files: dict[str, Path],
    beside: Path,
    metrics: dict[str, float],
    weights_key: str | None,
) -> Output:
    if isinstance(spec.architecture, HuggingFace):
        bundles.pack(_saved_folder(spec, files), file := beside / "model.zip")
        spec = replace(spec, saved_folder=file)
    elif name := next((name for name in _WEIGHTS if name in files), None):
        # Named by its content, since a safetensors file becomes the version byte for byte.
        file = files[name].rename(beside / _WEIGHTS[not is_safetensors(files[name])])
    else:
        raise InvalidInput(f"It wrote {some(files)}, and neither {' nor '.join(_WEIGHTS)}.")
    check_sizes(spec, file)
    if weights_key:
        with suppress(InvalidInput):  # the command may have written that set alone
            file = bundles.save_plainly(file, beside, weights_key)
    spec = with_input_defaults(spec, True, PreparedDataset(spec.dataset).train)
    open_model(spec, "cpu")[1].load(file)
    tensors = fingerprint(file)
    # safetensors reads a file's tensors in no fixed order.
    content = hashlib.sha256(
        np.sort(np.frombuffer(tensors, TENSOR)["digests"][:, 0]).data
    ).hexdigest()
    return Output(file, file_digest(file), tensors, True, content, metrics)


def _saved_folder(spec: ModelSpec, files: dict[str, Path]) -> dict[str, Path | bytes]:
    """Returns the folder's own files. A tokenizer or configuration that it lacks is the model's."""
    paths = {PurePosixPath(name): path for name, path in files.items()}
    described = [path for path in paths if path.name in (CONFIG, ADAPTER_CONFIG)]
    root = min(described, key=lambda path: len(path.parts), default=PurePosixPath(CONFIG)).parent
    own: dict[str, Path | bytes] = {p.name: paths[p] for p in paths if p.parent == root}
    if "model.pt" in own:
        own["pytorch_model.bin"] = own.pop("model.pt")
    earlier = spec.saved_folder or spec.trainer_start
    if _OF_THE_INPUTS.isdisjoint(own) and earlier and is_saved_folder(earlier):
        own = read_files(earlier, settings.is_setting) | own
    return own


def _opaque(bundle: Path, metrics: dict[str, float]) -> Output:
    tensors, has_tensors = bundles.fingerprint_of_bundle(bundle, bundle.parent)
    content = hashlib.sha256()
    for name, file in bundles.files_of(bundle):
        while name != METRICS_FILE and (chunk := file.read(2**20)):
            content.update(chunk)
    return Output(bundle, file_digest(bundle), tensors, has_tensors, content.hexdigest(), metrics)


@compute.register
def pack_upload(payload: PackUpload, workspace: Workspace) -> Output:
    """Makes an `opaque` model's upload a zip file like those of its trainer."""
    check_sizes(payload.model, payload.upload)
    bundle = payload.folder / "model.zip"
    with payload.upload.open("rb") as file:
        start = file.read(9)
    if not bundles.is_bundle(payload.upload):
        is_torchs = start.startswith((b"PK", b"\x80"))
        name = "model.safetensors" if start[8:] == b"{" else "model.pt" if is_torchs else "model"
        bundles.pack({name: payload.upload}, bundle)
    elif start.startswith(b"PK"):
        shutil.copyfile(payload.upload, bundle)
    else:
        raise InvalidInput("An `opaque` model comes as one file or as a zip. Pack it as a zip.")
    metrics = {}
    for name, content in bundles.files_of(bundle):
        if name == METRICS_FILE:
            metrics = read_metrics(content.read(MOST_METRICS_BYTES))
    return _opaque(bundle, metrics)
