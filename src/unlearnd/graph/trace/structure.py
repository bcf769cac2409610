"""Lists a module's layers, its other tensors, and which of them are shared."""

from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import nn

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.graph import LooseTensor
from unlearnd.contracts.layers import Layer
from unlearnd.graph.run.layers import build_layers, describe_layer, layer_type
from unlearnd.graph.run.network import named_tensors
from unlearnd.graph.run.values import describe_tensor

_OF_OTHER_LAYERS = (nn.TransformerEncoder, nn.TransformerEncoderLayer)


@dataclass(frozen=True)
class Structure:
    """The parts of a graph that do not depend on `forward`."""

    layers: dict[str, Layer]
    tensors: dict[str, LooseTensor]
    tied: list[list[str]]


def structure_of(model: nn.Module) -> Structure:
    """Describes a model's parts.

    A subclass of a torch layer is listed as that layer, with what it adds beneath it. The engine
    can then initialise it, and knows a BatchNorm when it sees one.
    """
    layers: dict[str, Layer] = {}
    covered: set[str] = set()  # the paths that the listed layers bring with them
    for path, module in model.named_modules(remove_duplicate=False):
        if path not in covered and (found := _as_torch_layer(module)):
            layers[path], rebuilt = found
            inside = (*named_tensors(rebuilt), *dict(rebuilt.named_modules()))
            covered.update(f"{path}.{name}".strip(".") for name in inside)
    saved, tensors = model.state_dict().keys(), named_tensors(model)
    loose = {
        path: describe_tensor(
            tensor,
            "parameter"
            if isinstance(tensor, nn.Parameter)
            else ("buffer" if path in saved else "constant"),
        )
        for path, tensor in tensors.items()
        if path not in covered
    }
    paths = defaultdict(list)
    for path, part in [*((p, model.get_submodule(p)) for p in layers), *tensors.items()]:
        paths[id(part)].append(path)
    return Structure(layers, loose, [group for group in paths.values() if len(group) > 1])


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


def _as_torch_layer(module: nn.Module) -> tuple[Layer, nn.Module] | None:
    """Describes and rebuilds a module, unless it lacks what its torch layer needs."""
    if layer_type(module) is None:
        return None
    try:
        layer = describe_layer(module)
        with torch.device("meta"):
            [rebuilt] = build_layers([("", layer)])
    except (AttributeError, ValueError, InvalidInput):
        return None
    own, plain = ({k: t.shape for k, t in m.state_dict().items()} for m in (module, rebuilt))
    if isinstance(module, _OF_OTHER_LAYERS):
        kinds = [{p: type(part) for p, part in m.named_modules()} for m in (module, rebuilt)]
        added = {kind for _, kind in kinds[0].items() - kinds[1].items()}
        return (layer, rebuilt) if own == plain and added <= {nn.GELU, nn.ReLU} else None
    return (layer, rebuilt) if plain.items() <= own.items() else None
