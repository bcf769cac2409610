"""Runs a causal model up to its output layer, with next to no padding.

The rows of a batch run in a few groups of similar length. Padding on the right changes nothing
before it, so this needs no mask, and suits models without attention too.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

from unlearnd.engine.models.huggingface.tokens import PADDING
from unlearnd.engine.models.length_groups import group_overhead, length_groups
from unlearnd.engine.models.modes import running
from unlearnd.engine.tasks.generation import UNSCORED

_SHORT_ROW = 384


def is_scored(x: Tensor) -> Tensor:
    """Tells for each token after a row's first whether the loss scores it."""
    return (x[:, 1:] != PADDING) & (x[:, 1:] < UNSCORED)


def blocks_of(module: nn.Module) -> list[nn.Module]:
    """Lists a model's transformer blocks, or what it has in their place."""
    lists = [layer for layer in module.modules() if isinstance(layer, nn.ModuleList)]
    return list(max(lists, key=lambda layers: len([*layers.modules()]), default=nn.ModuleList()))


@contextmanager
def recomputing_blocks(
    module: nn.Module, precision: Callable[[], AbstractContextManager[object]]
) -> Iterator[None]:
    """Keeps only each block's input for the backward pass, which reruns it in `precision`."""
    rerun = partial(
        checkpoint, use_reentrant=False, context_fn=lambda: (nullcontext(), precision())
    )
    with ExitStack() as stack:
        for block in blocks_of(module):
            stack.enter_context(running(block, partial(rerun, block.forward)))
        yield


class ShortAttentionInFloat32(TorchFunctionMode):
    """Exempts attention over short rows from autocast. On a CPU, bfloat16 takes twice as long."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is not F.scaled_dot_product_attention or not args or args[0].shape[-2] > _SHORT_ROW:
            return func(*args, **kwargs)

        def widened(value: object) -> Any:
            is_float = isinstance(value, Tensor) and value.is_floating_point()
            return cast(Tensor, value).float() if is_float else value

        with torch.autocast("cpu", enabled=False):
            result = func(*map(widened, args), **{key: widened(v) for key, v in kwargs.items()})
        return result.bfloat16()


@dataclass(frozen=True)
class Body:
    """Gives what the output layer reads at each scored token of a batch, row by row."""

    alone: bool = False
    """Whether each row is run by itself, because any padding would change its outputs."""
    in_float32: bool = False
    """Whether it stays in float32 where the output layer computes in bfloat16."""

    def __call__(self, module: Any, x: Tensor) -> Tensor:
        """Gives a tensor of (scored tokens, features)."""
        return self.at_scored(x, lambda tokens: _until_the_head(module, tokens)[0])

    def block_output(self, module: Any, x: Tensor, block: nn.Module) -> Tensor:
        """Works like a call, for the output of one block. Later blocks do not run."""

        def stop(_: nn.Module, inputs: object, output: Any) -> None:
            raise _Reached(output if isinstance(output, Tensor) else output[0])

        def run(tokens: Tensor) -> Tensor:
            try:
                with block.register_forward_hook(stop):
                    module(input_ids=tokens, use_cache=False)
            except _Reached as reached:
                output: Tensor = reached.args[0]
                return output
            raise AssertionError("The block never ran.")

        return self.at_scored(x, run)

    def with_router_loss(self, module: Any, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """Works like a call, and adds the loss by which a mixture balances its experts.

        That loss is no sum over rows, so they run together.
        """
        x = x[:, : max(2, int((x != PADDING).sum(1).max()))]
        present = x != PADDING
        hidden, outputs = _until_the_head(
            module, x % UNSCORED * present, attention_mask=present.long(), output_router_logits=True
        )
        return hidden[:, :-1][is_scored(x)], outputs.get("aux_loss")

    def at_scored(self, x: Tensor, run: Callable[[Tensor], Tensor]) -> Tensor:
        """Calls `run` with groups of rows, and joins what it gives before each scored token."""
        scored = is_scored(x)
        tokens = x % UNSCORED * (x != PADDING)
        if self.alone:
            lengths = (x != PADDING).sum(1).clamp(min=1).tolist()
            groups = [[row] for row in range(len(x))]
        else:  # the last scored token, and all after it, are no input
            ends = scored * torch.arange(1, x.shape[1], device=x.device)
            lengths = ends.amax(1).clamp(min=1).tolist()
            groups = length_groups(lengths, group_overhead(x.device))
        numbers = scored.flatten().cumsum(0).view_as(scored)
        values, order = [], []
        for rows in groups:
            width = max(lengths[row] for row in rows)
            wanted = scored[rows, :width]
            values.append(run(tokens[rows, :width])[:, : wanted.shape[1]][wanted])
            order.append(numbers[rows, :width][wanted])
        return torch.cat(values).index_select(0, torch.cat(order).argsort())


class _Reached(Exception):
    """Ends a forward pass early, and carries its result."""


def _until_the_head(module: Any, tokens: Tensor, **inputs: object) -> tuple[Tensor, Any]:
    """Runs the model without its output layer. Gives that layer's input, and the other outputs."""
    head = module.get_output_embeddings()
    seen = []

    def no_logits(hidden: Tensor) -> Tensor:
        seen.append(hidden)
        return hidden.new_zeros(len(hidden), 0, len(head.weight))

    with running(head, no_logits):
        outputs = module(input_ids=tokens, **inputs, use_cache=False, return_dict=True)
    return torch.cat(seen, dim=1), outputs
