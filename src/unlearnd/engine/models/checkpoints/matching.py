"""Finds, for each key of a network, the key that a checkpoint has for it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from torch import Tensor, nn

from unlearnd.engine.models.checkpoints.derived import with_plain_weights
from unlearnd.engine.models.checkpoints.reading import Weights

# Each of these wrappers puts a name of its own into the keys.
_WRAPPER_NAMES = {
    "module",  # DataParallel, and so Accelerate and DeepSpeed
    "_orig_mod",  # torch.compile
    "_checkpoint_wrapped_module",  # activation checkpointing
    *("_fsdp_wrapped_module", "_fpw_module"),  # FSDP
    *("model", "_forward_module", "_original_module"),  # Lightning
    "_module",  # Opacus
}
_LONGEST_PREFIX, _MOST_PREFIXES = 2, 200


def match_keys(state: Mapping[str, Tensor], weights: Weights) -> dict[str, str]:
    """Maps the network's keys to the checkpoint's, ignoring wrapper names.

    Either side may nest the other under a prefix, as `self.net = Net()` does.
    """
    exact = {key: key for key in state if key in weights}
    if len(exact) == len(state):
        return exact
    best, best_fit = exact, 0
    (all_ours, *inside_ours), (all_theirs, *inside_theirs) = map(_by_prefix, (state, weights))
    for ours, theirs in (
        (all_ours, all_theirs),
        *((all_ours, part) for part in inside_theirs),
        *((part, all_theirs) for part in inside_ours),
    ):
        matches = {key: theirs[bare] for bare, key in ours.items() if bare in theirs}
        fit = sum(state[key].shape == weights[match].shape for key, match in matches.items())
        if fit > best_fit:
            best, best_fit = matches, fit
    return best


def _by_prefix(keys: Iterable[str]) -> list[dict[str, str]]:
    """For each prefix, shortest first, maps its keys' remainders without wrappers to the keys."""
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    bare = {key: [part for part in key.split(".") if part not in _WRAPPER_NAMES] for key in keys}
    for length in range(_LONGEST_PREFIX + 1):
        for key, parts in bare.items():
            if len(parts) > length:
                groups[".".join(parts[:length])][".".join(parts[length:])] = key
    return list(groups.values())[:_MOST_PREFIXES] or [{}]


def tied_keys(network: nn.Module) -> list[list[str]]:
    """Lists the groups of keys that name one tensor."""
    keys = defaultdict(list)
    for key, tensor in network.state_dict(keep_vars=True).items():
        keys[id(tensor)].append(key)
    return [group for group in keys.values() if len(group) > 1]


def ties_in(network: nn.Module, weights: Weights) -> list[list[str]]:
    """Finds tied parameters by their equal values in a checkpoint.

    Training never makes two equal by chance. Constant tensors are ignored.
    """
    weights, _ = with_plain_weights(weights, network.state_dict())
    matches = match_keys(network.state_dict(), weights)
    keys = defaultdict(list)
    for key, _ in network.named_parameters(remove_duplicate=False):
        if key in matches and (tensor := weights[matches[key]]).unique().numel() > 1:
            keys[tensor.shape, tensor.float().numpy().tobytes()].append(key)
    return [group for group in keys.values() if len(group) > 1]
