"""Lets the library read a checkpoint's tensors, which it renames, joins and splits as it loads."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor, nn

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.engine.models.checkpoints.entries import Weights
from unlearnd.engine.models.checkpoints.matching import match_keys, tied_keys
from unlearnd.engine.models.huggingface import SavedModel
from unlearnd.engine.models.huggingface.library import as_invalid, transformers

_OLD_CONSTANTS = re.compile(r".*\.(masked_bias|inv_freq)")


@dataclass(frozen=True)
class Converted:
    """A checkpoint as the library has read it."""

    weights: Weights
    """The tensors that the model has a key for, under that key and in the checkpoint's dtypes."""
    foreign: Weights
    """The other tensors, except for those that the library's own models leave behind."""
    as_saved: Callable[[Weights], Weights]
    """Turns the model's tensors back into those that `save_pretrained` would write."""


def _from_pretrained(saved: SavedModel, weights: Weights, dtype: torch.dtype) -> tuple[Any, Any]:
    model_class, config = saved.model_class, saved.model_config()
    with as_invalid("load the folder's weights"), torch.random.fork_rng(devices=[]):
        model, report = model_class.from_pretrained(
            None,
            config=config,
            state_dict=dict(weights),
            dtype=dtype,
            use_kernels=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    return model, report


def from_tensors(saved: SavedModel, weights: Weights, dtype: torch.dtype) -> tuple[Any, set[str]]:
    """Builds a model of these tensors. Also gives the keys that they lack, or hold misshapen."""
    model, report = _from_pretrained(saved, weights, dtype)
    return model, {*report["missing_keys"], *(key for key, _, _ in report["mismatched_keys"])}


def as_saved_by(saved: SavedModel, network: Any) -> Callable[[Weights], Weights]:
    """Gives the function from a network's tensors to those that `save_pretrained` writes."""
    if saved.adapter:
        return partial(_as_peft_saves, network.frozen_base.saved_keys)
    with torch.device("meta"):
        empty = saved.module()
    return partial(_as_saved, empty, {key for group in tied_keys(network) for key in group[1:]})


def _as_peft_saves(keys: dict[str, str], weights: Weights) -> Weights:
    """`weights` may be those of an ensemble, whose keys stay as they are."""
    named = {theirs: weights[ours].clone() for theirs, ours in keys.items() if ours in weights}
    return named or weights


@torch.no_grad()
def load_whole(saved: SavedModel, network: nn.Module, weights: Weights) -> None:
    """Loads the pretrained weights of a language model, which must lack nothing.

    Tokens that were added since begin at the mean of the others, about as transformers has it.
    """
    given, state = convert(saved, network, weights).weights, network.state_dict()
    for key, old in given.items():
        if old.ndim and old.shape[1:] == state[key].shape[1:] and len(old) < len(state[key]):
            is_by_token = len(state[key]) == saved.built_config.get_text_config().vocab_size
            added = old.float().mean(0).expand_as(state[key][len(old) :])
            given[key] = torch.cat([old.float(), added]) if is_by_token else old
    given = {key: tensor for key, tensor in given.items() if tensor.shape == state[key].shape}
    covered = {key for group in tied_keys(network) if given.keys() & group for key in group}
    if lacking := [key for key, _ in network.named_parameters() if key not in {*given, *covered}]:
        raise InvalidInput(
            f"`training.init` does not fit the model: it lacks {some(lacking)}, or has them in "
            "another shape. Name the model that its training began from."
        )
    network.load_state_dict(given, strict=False)


def convert(saved: SavedModel, network: nn.Module, weights: Weights) -> Converted:
    """Loads tensors with `from_pretrained`, into a model like `network`, which stays as it is."""
    if saved.adapter:
        return Converted(saved.adapter.renamed(network, weights), {}, as_saved_by(saved, network))
    model, report = _from_pretrained(saved, weights, torch.float32)
    by_shape = {tuple(tensor.shape): tensor for tensor in weights.values()}
    misfits = {  # such as a head of another size, or an embedding that has grown since
        key: by_shape.get(tuple(shape), torch.zeros(shape))
        for key, shape, _ in report["mismatched_keys"]
    }
    ties = tied_keys(network)
    lacking = {*report["missing_keys"], *misfits}
    lacking |= {key for group in ties if misfits.keys() & group for key in group}

    # The library does not see through the names that torch.compile or Lightning put into keys.
    matches = match_keys(network.state_dict(), weights)
    by_name = {ours: weights[theirs] for ours, theirs in matches.items()}
    others = {key: weights[key] for key in weights.keys() - matches.values()}
    loaded = {
        key: tensor.to(by_name[key].dtype if key in by_name else _widest(tensor, others))
        for key, tensor in model.state_dict().items()
        if key not in lacking
    }
    unused = set(report["unexpected_keys"]) - set(matches.values())
    foreign = _foreign(model, {key: weights.get(key, torch.empty(0, 0)) for key in unused})
    copies = {
        key
        for group in ties
        for key in set(group) - (by_name.keys() & group or {group[0]})  # a file holds one of a tie
    }
    return Converted(
        misfits | by_name | loaded, foreign, partial(_as_saved, model.to("meta"), copies)
    )


def _widest(tensor: Tensor, sources: Weights) -> torch.dtype:
    """Gives a dtype that holds a converted tensor exactly, whichever of `sources` it came from."""
    types = {source.dtype for source in sources.values() if source.is_floating_point()}
    if not (types and tensor.is_floating_point()):
        return tensor.dtype
    return reduce(torch.promote_types, types)


def _foreign(model: Any, unused: Weights) -> Weights:
    """Leaves out old constants, a base model's pooler, and the heads of its pretraining."""
    unused = {
        key: tensor
        for key, tensor in unused.items()
        if (tensor.is_floating_point() or tensor.ndim == 0) and not _OLD_CONSTANTS.fullmatch(key)
    }
    if not unused:
        return unused
    library, prefix = transformers(), model.base_model_prefix

    def keys_of(classes: Any) -> list[str]:
        if not isinstance(found := classes.get(type(model.config), None), type):
            return []
        with torch.device("meta"):
            return list(found(model.config).state_dict())

    of_the_base = {f"{prefix}.{key}" for key in keys_of(library.MODEL_MAPPING)}
    pretrained = (library.MODEL_FOR_PRETRAINING_MAPPING, library.MODEL_FOR_MASKED_LM_MAPPING)
    heads = {key.partition(".")[0] for classes in pretrained for key in keys_of(classes)} - {prefix}
    return {
        key: tensor
        for key, tensor in unused.items()
        if key not in of_the_base and key.partition(".")[0] not in heads
    }


def _as_saved(model: Any, copies: set[str], weights: Weights) -> Weights:
    from transformers.core_model_loading import revert_weight_conversion

    kept = {key: tensor for key, tensor in weights.items() if key not in copies}
    reverted: Weights = revert_weight_conversion(model, kept)
    # The parts of a split tensor share memory, which safetensors refuses.
    whole = set(kept.values())
    return {
        key: part if part in whole else part.clone(memory_format=torch.contiguous_format)
        for key, part in reverted.items()
    }
