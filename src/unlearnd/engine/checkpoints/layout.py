"""Matches a checkpoint's keys to a network's, and remembers the way back."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from unlearnd.contracts.errors import Diverged, InvalidInput
from unlearnd.engine.checkpoints.reading import Weights
from unlearnd.engine.classifier import Classifier

# DataParallel, torch.compile and Lightning each put a name of their own into the keys.
_WRAPPER_NAMES = {"module", "_orig_mod", "model"}
# Checkpoints from before torch 0.4.1 lack this counter.
_OPTIONAL = "num_batches_tracked"


@dataclass(frozen=True)
class Layout:
    """For each key of the network, the key and type that it has in the user's checkpoint."""

    entries: dict[str, tuple[str, torch.dtype]]

    @classmethod
    def of(cls, network: nn.Module) -> "Layout":
        return cls({key: (key, tensor.dtype) for key, tensor in network.state_dict().items()})

    def export(self, network: nn.Module) -> Weights:
        state = network.state_dict()
        weights = {
            theirs: state[ours].to("cpu", dtype).clone(memory_format=torch.contiguous_format)
            for ours, (theirs, dtype) in self.entries.items()
        }
        if not all(tensor.float().isfinite().all() for tensor in weights.values()):
            raise Diverged("The run diverged: its weights are not finite. Lower `lr`.")
        return weights

    def round(self, network: nn.Module) -> None:
        """Makes the network what a download would be, so that an audit judges what is shipped."""
        load_weights(network, self.export(network))

    def save(self, network: nn.Module, folder: Path) -> None:
        """Writes both formats, since the API has no torch to convert one into the other."""
        weights = self.export(network)
        folder.mkdir(parents=True, exist_ok=True)
        safetensors.torch.save_file(weights, folder / "model.safetensors", {"format": "pt"})
        with (folder / "model.pt").open("wb") as file:
            torch.save(weights, file)


def _bare(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in _WRAPPER_NAMES)


def _match(ours: Iterable[str], weights: Weights) -> dict[str, str]:
    by_bare_key = {_bare(key): key for key in weights}
    matches = {key: key if key in weights else by_bare_key.get(_bare(key)) for key in ours}
    return {key: theirs for key, theirs in matches.items() if theirs is not None}


def load_weights(network: nn.Module, weights: Weights) -> Layout:
    """Like a strict `load_state_dict`, but it names every fault at once."""
    state = network.state_dict()
    matches = _match(state, weights)
    used = set(matches.values())
    faults = {
        "missing keys": [k for k in state if k not in matches and not k.endswith(_OPTIONAL)],
        "unexpected keys": [key for key in weights if key not in used],
        "wrong shapes": [
            f"{theirs} is {list(weights[theirs].shape)}, not {list(state[ours].shape)}"
            for ours, theirs in matches.items()
            if weights[theirs].shape != state[ours].shape
        ],
        "integers in place of floats": [
            theirs
            for ours, theirs in matches.items()
            if state[ours].is_floating_point() and not weights[theirs].is_floating_point()
        ],
    }
    if any(faults.values()):
        listed = " ".join(f"{k.capitalize()}: {'; '.join(v)}." for k, v in faults.items() if v)
        raise InvalidInput(
            f"The checkpoint does not fit the architecture. {listed} Describe the network that "
            "was saved, and check that the dataset's labels are not beyond its outputs."
        )
    network.load_state_dict(state | {ours: weights[theirs] for ours, theirs in matches.items()})
    return Layout({ours: (theirs, weights[theirs].dtype) for ours, theirs in matches.items()})


def load_pretrained(model: Classifier, weights: Weights) -> None:
    """The output layer may be absent or of another size; it then keeps its fresh start."""
    state = model.network.state_dict()
    given = {ours: weights[theirs] for ours, theirs in _match(state, weights).items()}
    prefix = next(n for n, layer in model.network.named_modules() if layer is model.output_layer)
    for key in model.output_layer.state_dict(prefix=f"{prefix}."):
        if key not in given or given[key].shape != state[key].shape:
            given[key] = state[key]
    try:
        load_weights(model.network, given)
    except InvalidInput as error:
        raise InvalidInput(f"`training.init` cannot be used. {error}") from error
