"""Prepares a live module for upload. The client imports it, and torch, only when given one."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from unlearnd.contracts.architectures import Preprocessing
from unlearnd.contracts.datasets import Dataset
from unlearnd.contracts.errors import InvalidInput
from unlearnd.graph.trace.describe import describe
from unlearnd.graph.trace.inputs import Inputs, arguments_for
from unlearnd.graph.trace.inputs import default_columns as default_columns
from unlearnd.graph.trace.inputs import default_inputs as default_inputs
from unlearnd.graph.trace.real_rows import OwnModule
from unlearnd.graph.trace.real_rows import preprocessed as preprocessed
from unlearnd.graph.trace.real_rows import tensor_of as tensor_of


def architecture_of(
    module: nn.Module, data: Dataset, steps: Preprocessing, inputs: Inputs | None = None
) -> dict[str, Any]:
    """Traces a module on a dataset's rows, and returns it as the `architecture` of a request."""
    assert data.classes is not None
    if not isinstance(module, nn.Module):
        raise InvalidInput(
            f"This {type(module).__name__} is no torch.nn.Module. Pass the network itself, built."
        )
    if hasattr(module, "save_pretrained") and hasattr(module, "config"):
        merging = "Merge its adapter with merge_and_unload. " * hasattr(module, "peft_config")
        raise InvalidInput(
            f"This is a Hugging Face model. {merging}Write it and its tokenizer or image "
            "processor to one folder with save_pretrained, and pass that folder."
        )
    arguments = arguments_for(module, data, steps, inputs)
    graph = describe(module, _row_shape(data, steps), len(data.classes), arguments)
    return {"name": "graph", **graph.model_dump(mode="json", exclude_defaults=True)}


def own_module(
    module: object, data: Dataset, steps: Preprocessing, inputs: Inputs | None
) -> OwnModule | None:
    """Prepares a module to be run on a dataset's real rows. None if it does not take them."""
    if not (isinstance(module, nn.Module) and data.input_shape and data.classes):
        return None
    try:
        arguments = arguments_for(
            module, data, steps, inputs or default_inputs(module, data, steps)
        )
    except InvalidInput:  # only a module that is traced needs `inputs`
        return None
    return OwnModule.of(module, _row_shape(data, steps), len(data.classes), arguments, steps)


def _row_shape(data: Dataset, steps: Preprocessing) -> tuple[int, ...]:
    shape = (steps.orientation == "stored" and data.stored_shape) or data.input_shape
    assert shape is not None
    return steps.shape_of(tuple(shape))


def save_weights(module: Any, path: Path) -> None:
    """Saves a module's state dict in torch's format."""
    torch.save(module.state_dict(), path)
