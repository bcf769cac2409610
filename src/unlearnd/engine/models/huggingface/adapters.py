"""Builds a LoRA adapter on its base through `peft`, and reads the adapter's tensors."""

import copy
import warnings
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.contracts.lora import Lora
from unlearnd.engine.models.checkpoints.entries import Weights
from unlearnd.engine.models.checkpoints.folder import (
    ADAPTER_CONFIG,
    is_adapter,
    is_saved_folder,
    read_files,
)
from unlearnd.engine.models.checkpoints.reading import read_checkpoint
from unlearnd.engine.models.huggingface.adapter_config import lora_config, read_lora
from unlearnd.engine.models.huggingface.frozen_base import FrozenBase, SharedWeights
from unlearnd.engine.models.huggingface.library import as_invalid, peft

_PREFIX = "base_model.model."
_SCALING = ("alpha", "alpha_pattern", "use_rslora", "trainable_token_indices")
"""The settings that change what an adapter computes, and none of its shapes."""
_ROUNDING = 2**-7  # of bfloat16, in which either file may have been saved
_ITS_OWN_BASE = (
    "`training.init` must be the model that the adapter was trained on. If you resized its "
    "embedding, save it with save_pretrained after that, and give that folder."
)

Loader = Callable[[Weights, torch.dtype], tuple[Any, set[str]]]
"""Builds a model from tensors. Also gives the keys that they lack, which it has drawn at random."""


class Adapter:
    """Builds models that each have an adapter of their own, and that all share one base."""

    def __init__(self, lora: Lora, base: Path, load: Loader, task_type: str | None) -> None:
        self.lora, self.task_type = lora, task_type
        self._path, self._load = base, load
        self.may_keep_bfloat16 = False
        """Whether a base that is stored in bfloat16 stays so. Set it before the base is loaded."""

    @cached_property
    def _base(self) -> tuple[Any, set[str]]:
        weights = read_checkpoint(self._path)
        largest = max(weights.values(), key=Tensor.numel).dtype
        is_kept = self.may_keep_bfloat16 and largest == torch.bfloat16
        module, lacking = self._load(weights, largest if is_kept else torch.float32)
        return module.requires_grad_(False), lacking

    @cached_property
    def _shared(self) -> SharedWeights:
        return SharedWeights(dict(self._base[0].named_parameters()))

    @cached_property
    def is_transposed(self) -> bool:
        """Whether the base's Linear layers are GPT-2's, which hold their weights transposed."""
        return any(type(layer).__name__ == "Conv1D" for layer in self._base[0].modules())

    @cached_property
    def dtype(self) -> torch.dtype:
        """The precision in which the base is held."""
        return max(self._base[0].parameters(), key=Tensor.numel).dtype  # type: ignore[no-any-return]

    def module(self) -> Any:
        """Builds the base with a new adapter. Its parameters and state are the adapter's alone."""
        base, lacking = self._base
        views = {id(weight): nn.Parameter(weight.data, False) for weight in base.parameters()}
        key_of = {views[id(weight)]: key for key, weight in base.named_parameters()}
        module = copy.deepcopy(base, dict(views))
        drawn = _draw_anew(module, lacking)
        library = peft()
        with (
            as_invalid("put the adapter on its base", "Check `target_modules` and `init`.", "peft"),
            warnings.catch_warnings(action="ignore"),
        ):
            config = library.LoraConfig(**lora_config(self.lora), task_type=self.task_type)
            wrapped = library.get_peft_model(module, config)
            state = wrapped.state_dict(keep_vars=True)
            saved = library.get_peft_model_state_dict(wrapped, state, save_embedding_layers=False)
        ours = {id(tensor): key.removeprefix(_PREFIX) for key, tensor in reversed(state.items())}
        own = {id(tensor) for tensor in saved.values()}
        if unsaved := [key for key in drawn if _PREFIX + key not in saved]:
            raise InvalidInput(
                f"`training.init` lacks {some(unsaved)}, and so does the adapter, so they would be "
                "random wherever it is loaded. Give a base that has them, or name their layers in "
                "`modules_to_save`."
            )
        places = []
        for layer in module.modules():
            for name, weight in layer.named_parameters(recurse=False, remove_duplicate=False):
                if id(weight) in own:
                    weight.data = weight.data.to(torch.float32, copy=True)
                    weight.requires_grad_()
                else:
                    places.append((layer, name, key_of[weight.requires_grad_(False)]))
            _leave_buffers_to_the_base(layer, own)
        keys = {theirs: ours[id(tensor)] for theirs, tensor in saved.items()}
        module.frozen_base = FrozenBase(self._shared, places, keys)
        return module

    def check_folder(self, path: Path) -> None:
        """Refuses a folder whose tensors would compute otherwise here than for its owner."""
        if not is_saved_folder(path):
            return
        if not is_adapter(path):
            raise InvalidInput("The model is an adapter, and the folder holds a whole model.")
        theirs = read_lora(read_files(path, ADAPTER_CONFIG.__eq__))
        if differing := [n for n in _SCALING if getattr(theirs, n) != getattr(self.lora, n)]:
            raise InvalidInput(
                f"The folder's adapter differs from the model's in {some(differing)}. Add it as a "
                "model of its own."
            )

    def renamed(self, module: Any, weights: Weights) -> Weights:
        """Gives an adapter's tensors under the keys of `module`.

        `peft` may save the base's embedding with them. That must equal the base's, and is dropped.
        """
        keys, state = module.frozen_base.saved_keys, module.state_dict()
        of_the_base = dict(self._base[0].named_parameters(remove_duplicate=False))
        renamed = {}
        for key, tensor in weights.items():
            known = of_the_base.get(key.removeprefix(_PREFIX).replace(".base_layer", ""))
            if known is not None and known.shape != tensor.shape and known.ndim == 2:
                raise InvalidInput(
                    f"The adapter's {key} is {list(tensor.shape)}, and its base's "
                    f"{list(known.shape)}. {_ITS_OWN_BASE}"
                )
            if key in keys or key in state or known is None:
                renamed[keys.get(key, key)] = tensor
            elif not torch.allclose(known.float(), tensor.float(), _ROUNDING, 1e-6):
                raise InvalidInput(
                    f"The adapter holds a copy of its base's {key}, and it differs. {_ITS_OWN_BASE}"
                )
        return renamed


def _draw_anew(module: Any, keys: Iterable[str]) -> list[str]:
    """Initialises the parameters that a base lacks, such as a classifier's head, and lists them."""
    names = sorted(dict(module.named_parameters()).keys() & set(keys))
    for name in names:
        weight = module.get_parameter(name)
        weight.data = weight.data.clone()
    for path in dict.fromkeys(name.rpartition(".")[0] for name in names):
        module._init_weights(module.get_submodule(path))
    return names


def _leave_buffers_to_the_base(layer: nn.Module, own: set[int]) -> None:
    """Takes the buffers that `peft` does not save out of the state, and keeps them as they are."""
    unsaved = {name for name, buffer in layer._buffers.items() if id(buffer) not in own}
    layer._non_persistent_buffers_set |= unsaved
    if unsaved and isinstance(layer, _NormBase):
        layer.momentum = 0.0
