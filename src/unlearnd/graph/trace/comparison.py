"""Compares a graph with the module that it was traced from, since tracing can fail silently."""

from collections.abc import Callable, Collection, Mapping, Sequence

import torch
from torch import Tensor, nn

from unlearnd.contracts.errors import some
from unlearnd.contracts.graph import Graph
from unlearnd.graph.run.interpreter import StepFailed
from unlearnd.graph.run.network import build_tree, runner
from unlearnd.graph.trace.refusals import Unsupported

_TOLERANCE = 1e-4  # relative to the largest value; tight, as both sides run the same kernels


def compare(
    graph: Graph,
    source: nn.Module,
    runs: Mapping[bool, Callable[[nn.Module, Tensor], Tensor]],
    examples: Sequence[Tensor],
    custom_gradients: Collection[str],
) -> None:
    """Raises `Unsupported` unless a graph behaves like the module that it was traced from.

    It compares outputs, gradients and BatchNorm's statistics. `runs` call the module, by whether
    it is in train mode. This changes `source`.
    """
    tree, run = build_tree(graph), runner(graph.eval, graph.train)
    tree.load_state_dict(source.state_dict())
    for mode, training in (("eval", False), ("train", True)):
        for seed, x in enumerate(examples):
            theirs = _observe(source, runs[training], x.clone(), training, seed)
            try:
                ours = _observe(tree, run, x, training, seed)
            except StepFailed as error:
                raise Unsupported(
                    f"in {mode} mode, its trace fails at {error}; {_suspect(source, '', ())}"
                ) from error
            for what in theirs:
                if not _close(theirs[what], ours[what]):
                    raise Unsupported(
                        f"in {mode} mode, its trace differs from it in {what}; "
                        + _suspect(source, what, custom_gradients)
                    )


def _observe(
    model: nn.Module,
    run: Callable[[nn.Module, Tensor], Tensor],
    x: Tensor,
    training: bool,
    seed: int,
) -> dict[str, Tensor]:
    model.train()  # some networks drop what they cached from their weights here
    model.train(training)
    model.zero_grad()
    torch.default_generator.manual_seed(seed)
    with torch.enable_grad():
        output = run(model, x)
        if not output.requires_grad:
            raise Unsupported(
                "its output has no gradient for any weight; take `torch.no_grad` or `detach` out "
                "of `forward`"
            )
        output.backward(torch.randn_like(output))
    seen = {"the output": output.detach()}
    for path, parameter in model.named_parameters(remove_duplicate=False):
        gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        seen[f"the gradient of {path}"] = gradient.to_dense()
    # Where a BatchNorm's counter has an effect, its statistics show that.
    state = {k: v for k, v in model.state_dict().items() if not k.endswith("num_batches_tracked")}
    return seen | {f"the value of {path}": value for path, value in state.items()}


def _close(theirs: Tensor, ours: Tensor) -> bool:
    if theirs.shape != ours.shape:
        return False
    theirs, ours = (side.float().nan_to_num(0, 0, 0) for side in (theirs, ours))
    largest = float(theirs.abs().max()) if theirs.numel() else 0
    return torch.allclose(theirs, ours, rtol=0, atol=_TOLERANCE * largest + 1e-5)


def _suspect(source: nn.Module, difference: str, custom_gradients: Collection[str]) -> str:
    in_a_gradient = difference.startswith("the gradient")
    if in_a_gradient and custom_gradients:
        return (
            f"the custom autograd function {some(sorted(custom_gradients))} has a gradient of its "
            "own. Write it with `detach`: `x + (f(x) - x).detach()` passes a gradient straight on"
        )
    for path, module in source.named_modules():
        if in_a_gradient and (module._backward_hooks or module._backward_pre_hooks):
            return f"remove the backward hooks on {path or 'the model'}"
    if in_a_gradient:
        return "look in `forward` for a hook on a tensor, or a custom autograd function"
    return (
        "look in `forward` for values that it keeps between calls, a branch on the batch size, "
        "or a torch layer that was changed after it was made"
    )
