"""Finds which of a stored model's files describe it: its own folder, its `init`, or both."""

import os
from functools import partial
from pathlib import Path

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.lora import Lora
from unlearnd.data.dataset import Summary
from unlearnd.engine.models.checkpoints.folder import (
    ADAPTER_CONFIG,
    is_adapter,
    is_saved_folder,
    read_files,
    refuse_adapter,
)
from unlearnd.engine.models.checkpoints.reading import read_checkpoint
from unlearnd.engine.models.huggingface import SavedModel, settings
from unlearnd.engine.models.huggingface.adapter_config import read_lora
from unlearnd.engine.models.huggingface.adapters import Adapter
from unlearnd.engine.models.huggingface.causal import SavedLanguageModel
from unlearnd.engine.models.huggingface.weights import from_tensors
from unlearnd.engine.models.spec import ModelSpec
from unlearnd.engine.tasks import task_named

_HEADS = (".classifier.weight", ".score.weight", ".out_proj.weight", ".classifier.1.weight")
_COMPARED = ("r", "alpha", "lora_dropout", "use_rslora", "use_dora", "bias")


def saved_class(summary: Summary) -> type[SavedModel]:
    """Gives the kind of folder that a dataset's task needs."""
    return SavedModel if task_named(summary.task).has_logits else SavedLanguageModel


def open_saved(spec: ModelSpec, summary: Summary) -> SavedModel:
    """Opens a `huggingface` model's folder or, if it has none yet, that of its `init`."""
    pictures = len(summary.input_shape) == 3
    if saved_class(summary).generates:
        # Its batches all differ in shape, and oneDNN would keep a kernel for each of 1,024 shapes.
        for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
            os.environ.setdefault(cache, "32")
    opened = partial(saved_class(summary), pictures=pictures, task=summary.task)
    own = spec.saved_folder if spec.saved_folder and is_saved_folder(spec.saved_folder) else None
    lora = spec.recipe.lora if spec.recipe else None
    if own and not is_adapter(own):
        if lora:
            raise InvalidInput(
                "The recipe has `lora`, and the checkpoint is a whole model. Upload the adapter's "
                "folder, unmerged, or leave `lora` out for retrainings of all weights."
            )
        return opened(own)
    start = (spec.base if own else None) or spec.pretrained or spec.base
    if not (start and is_saved_folder(start)):
        raise InvalidInput(
            "The folder holds a LoRA or other adapter, without its base. Give the base's folder "
            'as `training.init`; the client also takes "hf:ORG/NAME".'
            if own
            else "`huggingface` needs the folder that save_pretrained wrote, with its config.json, "
            "as a zip or tar archive: as the checkpoint or, for the service to fine-tune, as "
            "`training.init`."
        )
    refuse_adapter(start, "`training.init`")
    if own:
        files = read_files(own, lambda name: name == ADAPTER_CONFIG or settings.is_setting(name))
        saved = opened(start, outputs=_outputs_of(own) or len(summary.classes))
        stated = settings.read_json(files, ADAPTER_CONFIG).get("task_type")
        lora = _agreeing(read_lora(files), lora)
        _check_task_type(stated, saved)
    else:
        saved = opened(start, outputs=len(summary.classes))
        files, stated = {}, saved.task_type
        if lora and pictures:  # `peft` finds only a text classifier's head by itself
            whole = sorted({*(lora.modules_to_save or ()), "classifier"})
            lora = lora.model_copy(update={"modules_to_save": whole})
    if lora:
        task_type = "SEQ_CLS" if stated == "SEQ_CLS" else None
        saved.adapt(Adapter(lora, start, partial(from_tensors, saved), task_type), files)
    return saved


def _outputs_of(adapter: Path) -> int | None:
    """Reads a classifier's number of outputs from the head that its adapter holds."""
    heads = [len(w) for key, w in read_checkpoint(adapter).items() if key.endswith(_HEADS)]
    return min(heads, default=None)


def _agreeing(uploaded: Lora, asked: Lora | None) -> Lora:
    """Gives an adapter's own settings, unless the recipe states others."""
    stated = asked.model_dump(include=set(_COMPARED), exclude_defaults=True) if asked else {}
    for name, value in stated.items():
        if (own := getattr(uploaded, name)) != value:
            raise InvalidInput(
                f"`training.lora` has the {name} {value}, and the adapter {own}. Leave `lora` out: "
                "an uploaded adapter supplies it."
            )
    return uploaded


def _check_task_type(stated: object, saved: SavedModel) -> None:
    if stated not in (None, "FEATURE_EXTRACTION", saved.task_type) and not saved.pictures:
        raise InvalidInput(
            f"The adapter's `task_type` is {str(stated)[:50]}, and the dataset's task needs "
            f"{saved.task_type}. Check that the dataset is this model's."
        )
