"""Keeps the module versions that some classes, such as MNASNet, require of a state dict.

torch keeps them beside the tensors, in a state dict's `_metadata`.
"""

from torch import nn

_ATTRIBUTE = "_graph_versions"


def declared_versions(model: nn.Module) -> dict[str, int]:
    """Gives the `_version` of each module whose class, outside torch, declares one."""
    return {
        path: module._version
        for path, module in model.named_modules()
        if any(
            type(vars(kind).get("_version")) is int and not kind.__module__.startswith("torch.")
            for kind in type(module).__mro__
        )
    }


def store_module_versions(tree: nn.Module, versions: dict[str, int]) -> None:
    """Stores the traced module's versions on a graph's tree, so that copies keep them."""
    vars(tree)[_ATTRIBUTE] = versions


def stored_module_versions(network: nn.Module) -> dict[str, int]:
    """Gives the versions that the trees in a network hold, by module path."""
    return {
        f"{above}.{path}".strip("."): version
        for above, module in network.named_modules()
        for path, version in vars(module).get(_ATTRIBUTE, {}).items()
    }
