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


def architecture_of(
    module: nn.Module, data: Dataset, steps: Preprocessing, inputs: Inputs | None = None
) -> dict[str, Any]:
    """Traces a module on a dataset's rows, and returns it as the `architecture` of a request."""
    assert data.input_shape is not None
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
    graph = describe(module, steps.shape_of(tuple(data.input_shape)), len(data.classes), arguments)
    return {"name": "graph", **graph.model_dump(mode="json", exclude_defaults=True)}


def save_weights(module: Any, path: Path) -> None:
    """Saves a module's state dict in torch's format."""
    torch.save(module.state_dict(), path)
