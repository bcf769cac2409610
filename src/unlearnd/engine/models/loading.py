"""Opens a stored model: its factory, and the dataset encoded as that model takes it."""

import os
from pathlib import Path

from unlearnd.contracts.architectures import HuggingFace
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.recipe import OWN_WEIGHTS_AS_START, Recipe
from unlearnd.data.class_outputs import with_class_outputs
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.features.encoding import encoded
from unlearnd.data.ingest.archives import check_unpacked_size
from unlearnd.data.rotation import as_stored
from unlearnd.engine.models.checkpoints.folder import check_tar_size
from unlearnd.engine.models.checkpoints.reading import read_checkpoint, same_weights
from unlearnd.engine.models.factory import ModelFactory
from unlearnd.engine.models.huggingface import SavedModel
from unlearnd.engine.models.huggingface.conversations import GenerationDataset
from unlearnd.engine.models.huggingface.inputs import TokenisedDataset, processed
from unlearnd.engine.models.huggingface.opening import open_saved
from unlearnd.engine.models.spec import ModelSpec
from unlearnd.engine.tasks import task_named


def saved_model(spec: ModelSpec, data: PreparedDataset) -> SavedModel | None:
    """Opens a `huggingface` model's saved folder; `None` for any other architecture."""
    if not isinstance(spec.architecture, HuggingFace):
        return None
    if data.summary.kind == "table":
        raise InvalidInput("`huggingface` takes texts or pictures. Name the dataset's `text`.")
    os.environ["HF_HUB_OFFLINE"] = "1"  # whatever an upload names, nothing is fetched
    return open_saved(spec, data.summary)


def open_model(spec: ModelSpec, device: str) -> tuple[PreparedDataset, ModelFactory]:
    """Gives the dataset, encoded for the model, and the model's factory.

    It refuses a model with too many parameters, or with its own weights as `training.init`.
    """
    stored = PreparedDataset(spec.dataset)
    saved = saved_model(spec, stored)
    steps = spec.preprocessing
    seen = as_stored(stored) if steps.orientation == "stored" else stored
    dataset = with_class_outputs(_as_the_model_sees_it(seen, spec, saved), steps.class_outputs)
    factory = ModelFactory(
        spec.architecture,
        spec.preprocessing,
        tuple(dataset.summary.input_shape),
        len(dataset.summary.classes),
        _with_weights_by_output(spec.recipe, steps.class_outputs),
        spec.pretrained,
        device,
        saved,
        task=task_named(stored.summary.task, spec.metric, spec.threshold),
    )
    if (parameters := factory.recall(factory.count_parameters, "size")) > spec.max_parameters:
        raise InvalidInput(
            f"The model has {parameters} parameters, over the limit of {spec.max_parameters}. "
            "Check its layers' sizes, or raise UNLEARND_MAX_PARAMETERS."
        )
    if not (saved and saved.adapter):  # an adapter cannot equal its base
        refuse_as_pretrained(spec, spec.versions)
    return dataset, factory


def _with_weights_by_output(recipe: Recipe | None, outputs: list[int] | None) -> Recipe | None:
    """Reorders the class weights that the service has computed in the dataset's order."""
    if not (recipe and outputs and recipe.class_weights_fitted):
        return recipe
    by_output = dict(zip(outputs, recipe.class_weights or (), strict=False))
    weights = [by_output.get(output, 1.0) for output in range(max(outputs) + 1)]
    return recipe.model_copy(update={"class_weights": weights})


def _as_the_model_sees_it(
    data: PreparedDataset, spec: ModelSpec, saved: SavedModel | None
) -> PreparedDataset:
    kind, columns = data.summary.kind, spec.preprocessing.columns
    if columns and kind != "table":
        raise InvalidInput("`input.columns` is for tables, and this dataset is none. Leave it out.")
    if columns:
        return encoded(data, columns)
    if kind != "text":
        return processed(data, saved, spec.preprocessing) if saved else data
    if saved is None or not isinstance(spec.architecture, HuggingFace):
        raise InvalidInput(
            "Only a `huggingface` model brings the tokenizer that texts need. For another model, "
            "tokenise them yourself, and upload the token ids as an .npz file."
        )
    view = GenerationDataset if saved.generates else TokenisedDataset
    return view(data, saved, spec.architecture.max_length or saved.longest_text)


def refuse_as_pretrained(
    spec: ModelSpec, checkpoints: list[Path], weights_key: str | None = None
) -> None:
    """Raises if the pretrained weights equal a checkpoint's: retraining would forget nothing."""
    if spec.pretrained is None or not checkpoints:
        return
    pretrained = read_checkpoint(spec.pretrained)
    if any(same_weights(pretrained, read_checkpoint(path, weights_key)) for path in checkpoints):
        raise InvalidInput(OWN_WEIGHTS_AS_START)


def check_sizes(spec: ModelSpec, upload: Path | None) -> None:
    """Refuses an upload or pretrained file that would unpack beyond the size limit."""
    for file in filter(None, (upload, spec.pretrained or spec.base)):
        check_unpacked_size(file, spec.max_unpacked_bytes)
        check_tar_size(file, spec.max_unpacked_bytes)
