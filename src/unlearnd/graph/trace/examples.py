"""Makes up batches that a module accepts, and finds out which of its inputs are integers."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Any, Literal

import torch
from torch import Tensor, nn

from unlearnd.contracts.errors import some
from unlearnd.graph.trace.inputs import Argument, are_packed, required_arguments
from unlearnd.graph.trace.refusals import Unsupported
from unlearnd.graph.trace.source import in_mode

# For each batch: its rows, its padding, and its largest integer. They vary independently, so
# that a size in `forward` can be identified by how it changes.
_BATCHES = ((2, 0, 2), (3, 3, 4), (5, 1, 3), (7, 2, 4))
_MOST_TYPINGS = 16

Packing = Literal["keywords", "dict", "tuple"]


@dataclass(frozen=True)
class Feed:
    """How `forward` is called on a batch of rows."""

    arguments: Sequence[Argument]
    """Empty where it takes the batch as it is."""
    integers: tuple[bool, ...]
    packing: Packing = "keywords"

    @property
    def takes_tokens(self) -> bool:
        """Whether all inputs are integers."""
        return all(self.integers)

    def __call__(self, model: nn.Module, x: Tensor) -> Any:
        """Calls the model as its users do, so that hooks run and other arguments keep defaults."""
        if not self.arguments:
            return model(x)
        typed = zip(self.arguments, self.integers, strict=True)
        named = {argument.name: argument.of(x, whole) for argument, whole in typed}
        if self.packing == "keywords":
            return model(**named)
        return model(named if self.packing == "dict" else tuple(named.values()))


def examples_for(
    model: nn.Module, row_shape: Sequence[int], arguments: Sequence[Argument]
) -> tuple[Feed, list[Tensor]]:
    """Finds a `Feed` that the model accepts, and returns it with batches of several sizes."""
    if not arguments and len(required := required_arguments(model)) > 1:
        raise Unsupported(
            f"`forward` needs {some(required)}. Say in `inputs` which columns or arrays each "
            "tensor takes, and give every other argument a default"
        )
    errors = []
    typings = product(*[argument.integers for argument in arguments] or [(False, True)])
    names = [argument.name for argument in arguments]
    packings: list[Packing] = ["dict", "tuple"] if are_packed(model, names) else ["keywords"]
    for integers, packing in product(islice(typings, _MOST_TYPINGS), packings):
        feed = Feed(arguments, integers, packing)
        # Floats may serve as indices too, an embedding may have just two entries, and ids may
        # begin at 1.
        for least, floats_as_indices, most in product((0, 1), (False, True), (4, 1)):
            batches = [
                _batch(feed, (rows, *row_shape), padding, min(most, largest), floats_as_indices)
                for rows, padding, largest in _BATCHES
            ]
            batches = [batch.masked_fill(batch == 0, least) for batch in batches]
            try:
                with torch.no_grad():
                    for batch in batches[:2]:
                        feed(in_mode(model, False), batch.clone())
                    if not (floats_as_indices or feed.takes_tokens):
                        _refuse_as_indices(model, feed, batches[0])
                return feed, batches
            except Exception as error:
                errors.append(error)
    # An embedding that is given floats says nothing of what else is wrong.
    telling = next((e for e in errors if "'indices'" not in str(e)), errors[0])
    raise Unsupported(_why(telling, row_shape, arguments)) from telling


def _refuse_as_indices(model: nn.Module, feed: Feed, batch: Tensor) -> None:
    """Raises `IndexError` if floats are looked up in a table, which a few may survive by chance."""
    try:
        feed(in_mode(model, False), torch.where(batch == batch.round(), batch, -2.5))
    except IndexError:
        raise
    except Exception:  # tracing explains any other fault
        return


def _batch(
    feed: Feed, shape: tuple[int, ...], padding: int, largest: int, floats_as_indices: bool
) -> Tensor:
    def drawn(shape: tuple[int, ...], whole: bool) -> Tensor:
        return (
            _padded(shape, padding, largest) if whole or floats_as_indices else torch.randn(shape)
        )

    batch = drawn(shape, feed.takes_tokens)
    for argument, whole in zip(feed.arguments, feed.integers, strict=False):
        own = drawn((len(batch), len(argument.positions)), whole)
        batch[:, list(argument.positions)] = own
    return batch.long() if feed.takes_tokens else batch


def _padded(shape: tuple[int, ...], padding: int, largest: int) -> Tensor:
    """Draws rows of positive whole numbers that end in zeros. The first is longest and largest."""
    longest = max(1, shape[-1] - padding)
    lengths = torch.randint(1, longest + 1, (*shape[:-1], 1))
    values = torch.randint(1, largest + 1, shape)
    lengths[0], values[0, ..., 0] = longest, largest
    return (values * (torch.arange(shape[-1]) < lengths)).float()


def _why(error: Exception, row_shape: Sequence[int], arguments: Sequence[Argument]) -> str:
    told = str(error).strip()
    if "numpy()" in told:
        return "it hands a tensor to numpy; use torch's own functions"
    if any(kind in told.lower() for kind in ("half", "bfloat16", "double")):
        return (
            f"it casts to a precision of its own ({told}). The service computes in float32; take "
            "the cast out of `forward`, or cast to the dtype of the weights"
        )
    if arguments:
        shapes = ", ".join(f"{argument.name} {argument.shape}" for argument in arguments)
        return f"it fails on rows of the shapes {shapes} ({told}). Check `inputs` and `input`"
    if len(row_shape) == 1 and "conv2d" in told:
        return (
            f"it takes pictures, and the rows are flat, of shape {tuple(row_shape)}. If they are "
            "the pixels of pictures, add the dataset again with `picture_size`, or reshape them in "
            "the model with nn.Unflatten"
        )
    return (
        f"it fails on a batch of rows of shape {tuple(row_shape)} ({told}). `forward` gets one "
        "tensor, unless `inputs` names several; set `input` so that the dataset's rows get "
        "the shape that it expects"
    )
