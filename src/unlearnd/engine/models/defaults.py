"""Fills in what a model's description leaves to its data and files. The result is stored."""

import gc
from dataclasses import replace
from pathlib import Path

import torch

from unlearnd.contracts.architectures import HuggingFace, Mlp, Preprocessing, Resnet, Sequential
from unlearnd.data.arrays import Mask
from unlearnd.data.class_outputs import outputs_by_name
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.features.encoding import fit_columns, plain_columns
from unlearnd.engine.models.checkpoints.matching import ties_in
from unlearnd.engine.models.checkpoints.reading import read_checkpoint
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.models.huggingface import SavedModel, texts
from unlearnd.engine.models.huggingface.causal_checks import (
    suffers_in_bfloat16,
    with_length_and_padding,
)
from unlearnd.engine.models.huggingface.kinds import check_kind
from unlearnd.engine.models.huggingface.opening import saved_class
from unlearnd.engine.models.loading import open_model, saved_model
from unlearnd.engine.models.spec import ModelSpec

_WORTH_COLLECTING = 50_000_000


def with_input_defaults(spec: ModelSpec, uploaded: bool, training_rows: Mask) -> ModelSpec:
    """Fills in the preprocessing and the text length that the request left out.

    A table's columns are used as they are for an `uploaded` model, and else fitted on
    `training_rows`.
    """
    data, steps, architecture = PreparedDataset(spec.dataset), spec.preprocessing, spec.architecture
    shape, channels = tuple(data.summary.input_shape), None
    if data.summary.kind == "table" and steps.columns is None:
        columns = plain_columns(data) if uploaded else fit_columns(data, training_rows)
        steps = steps.model_copy(update={"columns": columns})
    if isinstance(architecture, Resnet):
        channels = architecture.in_channels
    if isinstance(architecture, HuggingFace) and spec.saved_folder:
        check_kind(spec.saved_folder, saved_class(data.summary), pictures=len(shape) == 3)
    if isinstance(architecture, HuggingFace) and (saved := saved_model(spec, data)):
        architecture = architecture.model_copy(update={"adapter": saved.adapter is not None})
        if saved.adapter and spec.recipe:
            spec = replace(spec, recipe=spec.recipe.model_copy(update={"lora": saved.adapter.lora}))
        if saved.generates:
            return _as_a_language_model(replace(spec, architecture=architecture))
        steps = _with_class_outputs(steps, saved, data) if uploaded else steps
        if data.summary.kind == "text":
            texts.check_tokenizer(saved, data)
            length = architecture.max_length or saved.longest_text
            architecture = architecture.model_copy(update={"max_length": length})
        channels = saved.channels
    if len(shape) == 3 and steps.channels is None and {shape[0], channels} == {1, 3}:
        steps = steps.model_copy(update={"channels": channels})
    spec = replace(spec, architecture=architecture, preprocessing=steps)
    takes_tokens = isinstance(architecture, HuggingFace) and len(shape) != 3
    return _with_padding(spec, uploaded, training_rows) if takes_tokens else spec


def with_ties(
    spec: ModelSpec, factory: ModelFactory, checkpoint: Path, weights_key: str | None
) -> ModelSpec:
    """Adds the ties that the checkpoint shows to a `sequential` or `mlp` that names none.

    Untied, the two copies would drift apart, and the user's class would load only one of them.
    """
    if not isinstance(spec.architecture, Sequential | Mlp) or spec.architecture.tied:
        return spec
    tied = ties_in(factory.untrained().network, read_checkpoint(checkpoint, weights_key))
    return replace(spec, architecture=spec.architecture.model_copy(update={"tied": tied}))


def _as_a_language_model(spec: ModelSpec) -> ModelSpec:
    """Checks that a causal model can be scored, and finds its padding and its precision."""
    _, factory = open_model(spec, "cpu")  # it refuses a model that is too large to build
    assert isinstance(spec.architecture, HuggingFace)
    assert factory.saved is not None
    architecture = with_length_and_padding(spec.architecture, factory.saved)
    if architecture.blocks_in_float32 is None:
        own = None if spec.pretrained or factory.saved.adapter else spec.saved_folder
        with torch.random.fork_rng(devices=[]):
            model = factory.load(own)[0] if own else factory.fresh()
        found = {"blocks_in_float32": suffers_in_bfloat16(model.network, factory.saved)}
        architecture = architecture.model_copy(update=found)
        if factory.count_parameters() > _WORTH_COLLECTING:
            del model, factory
            gc.collect()  # the job is about to load the same weights again
    return replace(spec, architecture=architecture)


def _with_padding(spec: ModelSpec, uploaded: bool, training_rows: Mask) -> ModelSpec:
    """Checks that a Hugging Face text model can read its rows, and finds how to pad them."""
    data, factory = open_model(spec, "cpu")
    folder = spec.saved_folder if uploaded else None
    assert isinstance(spec.architecture, HuggingFace)
    assert factory.saved is not None
    load = (lambda: factory.load(folder)[0]) if folder else None
    architecture = texts.with_padding(spec.architecture, factory.saved, data, training_rows, load)
    return replace(spec, architecture=architecture)


def _with_class_outputs(
    steps: Preprocessing, saved: SavedModel, data: PreparedDataset
) -> Preprocessing:
    """Matches the dataset's classes to the model's outputs by name, if their orders differ."""
    outputs = steps.class_outputs or outputs_by_name(data.summary.classes, saved.labels)
    if outputs is None or outputs == list(range(len(outputs))):
        return steps
    return steps.model_copy(update={"class_outputs": outputs})
