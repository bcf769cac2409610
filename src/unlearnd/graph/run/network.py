"""Builds a graph's tree of layers, whose state dict has the keys of the user's own class."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.graph import Graph, LooseTensor, Program
from unlearnd.graph.run.interpreter import Interpreter, at_path
from unlearnd.graph.run.layers import build_layers
from unlearnd.graph.run.values import stored_values

_VERSIONS = "_graph_versions"


def build_tree(graph: Graph) -> nn.Module:
    """Builds a graph's layers and tensors as one module, with newly initialised parameters."""
    layers = dict(zip(graph.layers, build_layers(graph.layers.items()), strict=True))
    root = layers.pop("", None)
    root = nn.Module() if root is None else root
    parts: list[tuple[str, nn.Module | LooseTensor]] = [*layers.items(), *graph.tensors.items()]
    for path, part in parts:
        try:
            _place(root, path, part)
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InvalidInput(f"The graph's entry {path!r} cannot be built: {error}.") from error
    tie(root, graph.tied)
    vars(root)[_VERSIONS] = graph.versions  # on the tree itself, so that its copies keep them
    tensors = named_tensors(root)
    for program in filter(None, (graph.eval, graph.train)):
        for step in program.steps:
            if step.op == "tensor" and step.path not in tensors:
                raise InvalidInput(f"The graph reads {step.path!r}, which is none of its tensors.")
    return root


def _place(root: nn.Module, path: str, part: nn.Module | LooseTensor) -> None:
    *parents, name = path.split(".")
    for parent in parents:
        if parent not in root._modules:
            root.add_module(parent, nn.Module())
        root = root.get_submodule(parent)
    if hasattr(root, name):
        raise KeyError("its name is taken")
    if isinstance(part, nn.Module):
        root.add_module(name, part)
    elif part.kind == "parameter":
        values = torch.zeros(part.shape) if part.start else _initial_values(name, part.shape)
        root.register_parameter(name, nn.Parameter(values))
    else:
        values = torch.zeros(part.shape) if part.start else stored_values(part)
        root.register_buffer(name, values, persistent=part.kind == "buffer")


def _initial_values(name: str, shape: list[int]) -> Tensor:
    """Initialises a parameter outside any layer by torch's conventions for its name and shape.

    The user's own initialisation is code, which a graph does not hold.
    """
    if any(word in name.lower() for word in ("bias", "beta", "shift")) or name in ("b", "b1", "b2"):
        return torch.zeros(shape)
    if any(word in name.lower() for word in ("token", "pos", "cls", "query", "embed")):
        return 0.02 * torch.randn(shape)
    if sum(side > 1 for side in shape) < 2:  # a scale
        return torch.ones(shape)
    bound = 1 / math.sqrt(math.prod(shape[1:]) or 1)
    return torch.empty(shape).uniform_(-bound, bound)


def stored_module_versions(network: nn.Module) -> dict[str, int]:
    """Gives the versions that the trees in a network hold, by module path.

    Some classes, such as MNASNet, require them in a state dict's `_metadata`.
    """
    return {
        f"{above}.{path}".strip("."): version
        for above, module in network.named_modules()
        for path, version in vars(module).get(_VERSIONS, {}).items()
    }


def named_tensors(root: nn.Module) -> dict[str, Tensor]:
    """Returns all parameters and buffers by path. A shared one appears under each of its paths."""
    parameters = root.named_parameters(remove_duplicate=False)
    return dict((*parameters, *root.named_buffers(remove_duplicate=False)))


def tie(root: nn.Module, groups: list[list[str]]) -> None:
    """Ties weights: makes all paths of each group share the layer or tensor at its first path."""
    for first, *others in groups:
        known = {*named_tensors(root), *dict(root.named_modules(remove_duplicate=False))}
        for other in others:
            if not (first and other and {first, other} <= known):
                raise InvalidInput(f"`tied` names {first!r} and {other!r}; the model lacks one.")
            shared, own = at_path(root, first), at_path(root, other)
            alike = type(shared) is type(own) and (
                shared.shape == own.shape if isinstance(own, Tensor) else repr(shared) == repr(own)
            )
            if not alike or type(own) is nn.Module:
                raise InvalidInput(f"`tied` names {first!r} and {other!r}, which are not alike.")
            parent, _, name = other.rpartition(".")
            setattr(at_path(root, parent), name, shared)


def runner(eval: Program, train: Program | None) -> Callable[[nn.Module, Tensor], Tensor]:
    """Makes a forward function that runs the train or the eval program, by the module's mode."""
    by_mode = {False: Interpreter(eval), True: Interpreter(train or eval)}

    def run(root: nn.Module, x: Tensor) -> Tensor:
        output: Tensor = by_mode[root.training].run(root, x)
        return output

    return run
