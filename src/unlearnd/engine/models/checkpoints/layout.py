"""Loads a checkpoint into a network, and records its keys and dtypes for export."""

import re
from collections import OrderedDict
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

import torch
from torch import nn

from unlearnd.contracts.errors import Diverged, InvalidInput, some
from unlearnd.contracts.strategies import IS_AN_ENSEMBLE
from unlearnd.engine.models.checkpoints.derived import Derived, warnings_about, with_plain_weights
from unlearnd.engine.models.checkpoints.distributed import refuse_flattened
from unlearnd.engine.models.checkpoints.matching import match_keys, tied_keys
from unlearnd.engine.models.checkpoints.reading import Weights, is_finite
from unlearnd.engine.models.checkpoints.stored import write_weights
from unlearnd.engine.models.huggingface.weights import as_saved_by, convert
from unlearnd.engine.models.memory import take_over
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.ensemble import VOTES_KEY
from unlearnd.graph.run.network import stored_module_versions

# Checkpoints from before torch 0.4.1 lack this counter.
_OPTIONAL = "num_batches_tracked"
_COUNTERS = ("epoch", "initted", "step", "total_ops", "total_params")
# Lightning saves the class weights of a loss among the network's.
_OF_THE_LOSS = re.compile(r".*(loss|criterion)\w*\.(pos_)?weight")

Opener = Callable[[Path], AbstractContextManager[IO[bytes]]]


def _plainly(path: Path) -> IO[bytes]:
    return path.open("wb")


@dataclass(frozen=True)
class CheckpointLayout:
    """For each key of the network, the key and dtype that it has in the user's checkpoint."""

    entries: dict[str, tuple[str, torch.dtype]]
    of_the_loss: Weights = field(default_factory=dict)
    """Entries outside the network, such as a loss's weights or a counter. Exports keep them."""
    derived: dict[str, Derived] = field(default_factory=dict)
    """The entries that the checkpoint holds in several parts, such as a pruned weight."""
    as_saved: Callable[[Weights], Weights] = dict
    """Undoes what `transformers` did to the tensors when it read them."""

    @classmethod
    def of(cls, network: nn.Module) -> "CheckpointLayout":
        """Gives the layout that keeps a network's own keys and dtypes."""
        return cls({key: (key, tensor.dtype) for key, tensor in network.state_dict().items()})

    @classmethod
    def of_a_new(cls, model: TaskModel) -> "CheckpointLayout":
        """Gives the layout of a model that the service has trained."""
        layout, saved = cls.of(model.network), model.saved
        if saved and (saved.adapter or saved.generates):
            return replace(layout, as_saved=as_saved_by(saved, model.network))
        return layout

    @property
    def warnings(self) -> list[str]:
        """What the model's owner should know about the downloads."""
        return warnings_about(self.derived)

    def export(self, network: nn.Module) -> Weights:
        """Gives the weights under the checkpoint's keys and dtypes; `Diverged` if not finite.

        They may share their memory with the network's, though not with each other.
        """
        weights = self.as_saved(self._in_their_types(network))
        for key, derived in self.derived.items():
            weights |= derived.split(weights.pop(key))
        return weights | self.of_the_loss

    def _in_their_types(self, network: nn.Module) -> Weights:
        state, weights, taken = network.state_dict(), {}, set[int]()
        for ours, (theirs, dtype) in self.entries.items():
            tensor = state[ours].to("cpu", dtype)
            if not _fills_its_storage(tensor) or tensor.data_ptr() in taken:
                tensor = tensor.clone(memory_format=torch.contiguous_format)
            weights[theirs] = tensor
            taken.add(tensor.data_ptr())
        if not all(map(is_finite, weights.values())):
            raise Diverged("The run diverged: its weights are not finite. Lower `lr`.")
        return weights

    def round(self, network: nn.Module) -> None:
        """Rounds the weights to the checkpoint's dtypes, so an audit judges what is downloaded."""
        shipped = self._in_their_types(network)
        rounded = {ours: shipped[theirs] for ours, (theirs, _) in self.entries.items()}
        network.load_state_dict(rounded, strict=False)

    def save(self, network: nn.Module, folder: Path, opened: Opener = _plainly) -> Weights:
        """Writes the weights as safetensors and as .pt, and gives them.

        The API has no torch to convert the one into the other.
        """
        weights = self.export(network)
        folder.mkdir(parents=True, exist_ok=True)
        with opened(folder / "model.safetensors") as file:
            write_weights(weights, file)
        with opened(folder / "model.pt") as file:
            torch.save(self._with_versions(weights, stored_module_versions(network)), file)
        return weights

    def _with_versions(self, weights: Weights, versions: dict[str, int]) -> Weights:
        """Adds torch's `_metadata`, under the paths that the modules have in the checkpoint."""
        if not versions:
            return weights
        state, metadata = OrderedDict(weights), {}
        for ours, (theirs, _) in self.entries.items():
            parts = ours.split(".")
            for depth in range(len(parts)):
                if (version := versions.get(".".join(parts[:depth]))) is not None:
                    path = theirs.removesuffix(".".join(parts[depth:])).rstrip(".")
                    metadata[path] = {"version": version}
        vars(state)["_metadata"] = metadata
        return state


def _fills_its_storage(tensor: torch.Tensor) -> bool:
    """Tells whether a tensor is laid out as its plain copy would be. A .pt file holds that too."""
    plain = torch.empty(tensor.shape, device="meta")
    return tensor.stride() == plain.stride() and tensor.untyped_storage().nbytes() == tensor.nbytes


def is_of_the_loss(key: str, tensor: torch.Tensor) -> bool:
    """Tells whether a checkpoint's entry holds a loss's class weights, and not the network's."""
    return bool(_OF_THE_LOSS.fullmatch(key)) and tensor.ndim < 2


def _is_counter(key: str, tensor: torch.Tensor) -> bool:
    """Tells whether an entry is a counter, as torch's AveragedModel and the profiler thop add."""
    by_name = key.rpartition(".")[2] in _COUNTERS and tensor.numel() == 1
    return by_name or (tensor.ndim == 0 and not tensor.is_floating_point())


def load_weights(
    model: TaskModel, weights: Weights, *, is_mapped: bool = False
) -> CheckpointLayout:
    """Loads a checkpoint strictly, and gives its layout. An error names every mismatch at once.

    If the file `is_mapped`, the model may go on reading its weights from there.
    """
    if VOTES_KEY in weights:
        raise InvalidInput(IS_AN_ENSEMBLE)
    state = model.network.state_dict()
    weights, derived = with_plain_weights(weights, state)
    as_saved: Callable[[Weights], Weights] = dict
    if model.saved:
        converted = convert(model.saved, model.network, weights)
        weights, as_saved = converted.weights | converted.foreign, converted.as_saved
    matches = match_keys(state, weights)
    given = {ours: weights[theirs] for ours, theirs in matches.items()}
    refuse_flattened(given, state)
    groups = tied_keys(model.network)
    ties = [[key for key in group if key in given] for group in groups]
    # safetensors holds a tied tensor once.
    covered = {k for group in groups if given.keys() & group for k in group}
    spare = {key: weights[key] for key in weights.keys() - set(matches.values())}
    of_the_loss = {k: v for k, v in spare.items() if is_of_the_loss(k, v) or _is_counter(k, v)}
    faults = {
        "missing keys": [
            key for key in state if not (key in given or key in covered or key.endswith(_OPTIONAL))
        ],
        "unexpected keys": sorted(spare.keys() - of_the_loss.keys()),
        "wrong shapes": [
            f"{matches[key]} is {list(tensor.shape)}, not {list(state[key].shape)}"
            for key, tensor in given.items()
            if tensor.shape != state[key].shape
        ],
        "integers in place of floats": [
            matches[key]
            for key, tensor in given.items()
            if state[key].is_floating_point() and not tensor.is_floating_point()
        ],
        "tied but not equal": [
            " and ".join(group)
            for group in ties
            if not all(torch.equal(given[group[0]], given[key]) for key in group)
        ],
    }
    if any(faults.values()):
        listed = " ".join(f"{k.capitalize()}: {'; '.join(v)}." for k, v in faults.items() if v)
        has_a_copy = len(faults["unexpected keys"]) >= len(given) == len(state)
        raise InvalidInput(
            f"The checkpoint does not fit the architecture. {listed} Describe the network that "
            "was saved, and check that the dataset's labels are not beyond its outputs."
            + " If it holds several networks, give the start of one's keys as `weights_key`."
            * has_a_copy
        )
    if is_mapped:
        take_over(model.network, given)
    model.network.load_state_dict(given, strict=False)
    derived = {key: parts for key, parts in derived.items() if key in matches.values()}
    types = {key: t.dtype for key, t in weights.items()} | {k: d.dtype for k, d in derived.items()}
    return CheckpointLayout(
        {k: (matches[k], types[matches[k]]) for k in given}, of_the_loss, derived, as_saved
    )


def load_pretrained(model: TaskModel, weights: Weights) -> None:
    """Loads pretrained weights, which must cover at least half of the body, without gaps.

    Layers before and after them, such as a new head, keep their fresh initialisation. So do the
    rows that an embedding table has gained at its end, for new users or items.
    """
    state = model.network.state_dict()
    weights, _ = with_plain_weights(weights, state)
    if model.saved:
        weights = convert(model.saved, model.network, weights).weights
    matched = {ours: weights[theirs] for ours, theirs in match_keys(state, weights).items()}
    for key, old in matched.items():
        layer = model.network.get_submodule(key.rpartition(".")[0])
        is_a_table = isinstance(layer, nn.Embedding | nn.EmbeddingBag)
        if is_a_table and old.shape[1:] == state[key].shape[1:]:
            matched[key] = torch.cat([old.to(state[key]), state[key][len(old) :]])
    given = {key: tensor for key, tensor in matched.items() if tensor.shape == state[key].shape}
    body = [
        key
        for key, _ in model.network.named_parameters()
        if key.rpartition(".")[0] != model.output_path
    ]
    places = [place for place, key in enumerate(body) if key in given]
    gaps = [key for key in body[places[0] : places[-1]] if key not in given] if places else []
    loaded, total = (sum(state[k].numel() for k in keys) for keys in (given.keys() & body, body))
    if gaps or not given or 2 * loaded < total:
        lacking = gaps or [key for key in state if key not in given]
        raise InvalidInput(
            f"`training.init` does not fit the architecture: it lacks {some(lacking)}, or has them "
            "in another shape. Name the weights that this network's training began from."
        )
    model.network.load_state_dict(given, strict=False)
