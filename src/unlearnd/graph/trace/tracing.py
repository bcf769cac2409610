"""Records the calls that a module's `forward` makes on one real batch.

The tensors are real, so helper functions, `isinstance`, einops and branches on shapes just run.
Whatever takes a value out of a tensor is refused, as another batch could then take another path.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from unlearnd.contracts.operations import OPERATIONS
from unlearnd.graph.run.operations import changes_a_tensor
from unlearnd.graph.run.values import tensors_in
from unlearnd.graph.trace import calls
from unlearnd.graph.trace.refusals import Unsupported, current_line, is_a_guard
from unlearnd.graph.trace.subclasses import layer_for
from unlearnd.graph.trace.tape import Tape

_WITHOUT_EFFECT = ("_stacklevel", "layout", "pin_memory", "requires_grad")
_BRANCHING = "Python's `if`, `while` or `int` depends on a tensor's values; use torch.where"
_TO_NUMPY = "it hands a tensor to numpy; use torch's own functions, or take the line out"
_TAKING_OUT = "{} takes values out of a tensor; compute with tensors, or take the line out"
_LOW_PRECISION = (
    "it computes in half precision; take the cast or `autocast` out of `forward`, since the "
    "service chooses the precision"
)
_CAUSES = {
    **dict.fromkeys(("__bool__", "__contains__", "__index__", "__int__"), _BRANCHING),
    **dict.fromkeys(("allclose", "equal", "is_nonzero"), _BRANCHING),
    **dict.fromkeys(("__array__", "numpy"), _TO_NUMPY),
    "__float__": _TAKING_OUT.format("`float`"),
    "item": _TAKING_OUT.format("Tensor.item"),
    "tolist": _TAKING_OUT.format("Tensor.tolist"),
    "data": "it assigns to a tensor's `data`; compute a new tensor, and use that",
}


class Lengths:
    """A placeholder for `tensor.tolist()` or `.numpy()`, usable only to pack sequences."""

    def __init__(self, tensor: Tensor, cause: str) -> None:
        self.tensor, self.cause, self.line = tensor, cause, current_line()

    def refuse(self, *_: object, **__: object) -> NoReturn:
        """Raises the error for any other use."""
        raise Unsupported(self.cause, self.line)

    __array__ = __bool__ = __getattr__ = __getitem__ = __iter__ = __len__ = refuse


class Recorder(TorchFunctionMode):
    """Writes the calls that are made inside it onto a tape."""

    def __init__(self, tape: Tape, layers: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self.tape = tape
        self.paths = {id(layer): path for path, layer in reversed(list(layers.items()))}
        self.lengths: list[Lengths] = []
        """The `Lengths` that no packing has used."""
        self.outer_grad_enabled: bool | None = None
        """Inside a custom autograd function: whether gradients were on when it was called."""
        self._owners = {
            id(tensor): layer
            for layer in layers.values()
            for tensor in (*layer.parameters(recurse=False), *layer.buffers(recurse=False))
        }
        norms = (layer for layer in layers.values() if isinstance(layer, _BatchNorm))
        self._counters = {id(n.num_batches_tracked) for n in norms if n.track_running_stats}
        self.is_paused = False

    def record(
        self,
        op: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        run: Callable[[], Any],
        path: str | None = None,
    ) -> Any:
        """Runs a call, and writes it as one step, whatever it does inside."""
        grad = torch.is_grad_enabled() or bool(self.outer_grad_enabled)
        self.is_paused = True
        try:
            step = self.tape.step(op, args, kwargs, path=path, grad=grad)
            varies = path is not None or calls.is_random(op) or self.tape.varies((args, kwargs))
            self.tape.add(step, result := run())
            if varies:
                if getattr(result, "dtype", None) in (torch.float16, torch.bfloat16):
                    raise Unsupported(_LOW_PRECISION)
                self.tape.mark_varying(args[0] if changes_a_tensor(op) else result)
        finally:
            self.is_paused = False
        return result

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        def run() -> Any:
            return func(*args, **(kwargs or {}))

        # A BatchNorm's subclass counts its batches itself; the listed layer will do that.
        if self.is_paused or (args and id(args[0]) in self._counters):
            return run()
        options = {k: v for k, v in (kwargs or {}).items() if k not in _WITHOUT_EFFECT}
        name, operands = calls.as_listed(calls.name_of(func), args)
        if calls.reads_no_values(name, operands, options):
            return run()
        if name in calls.CASTS and operands and isinstance(operands[0], Tensor):
            return self._cast(name, operands[0], run())
        if (layer := layer_for(name, operands, options, self._owners)) is not None:
            return self.record("layer", operands[:1], {}, run, self.paths[id(layer)])
        if name not in OPERATIONS:
            return self._unlisted(name, operands, options, run)
        if options.get("device") is not None:
            options["device"] = torch.device("cpu")  # any device stands for the model's
        return self.record(name, operands, options, run)

    def _cast(self, name: str, source: Tensor, result: Tensor) -> Tensor:
        if result is not source:
            options = {"dtype": result.dtype, "copy": name == "torch.tensor"}
            self.record("Tensor.to", [source], options, lambda: result)
        return result

    def _unlisted(
        self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], run: Callable[[], Any]
    ) -> Any:
        """Lets a call run unrecorded if its result is a constant, and else refuses it."""
        short = name.rpartition(".")[2]
        if not self.tape.varies((args, kwargs)):
            before, result = torch.get_rng_state(), run()
            if torch.equal(before, torch.get_rng_state()):
                for tensor in tensors_in(result):
                    self.tape.forget(tensor)
                return result
        elif short in _CAUSES and is_a_guard(current_line()):
            return run()  # it decides nothing about the result
        elif short in ("numpy", "tolist") and not args[0].is_floating_point():
            self.lengths.append(Lengths(args[0], _CAUSES[short]))
            return self.lengths[-1]
        if name.startswith("torch.nn.init."):
            raise Unsupported("`forward` makes a new layer on each call; make it in `__init__`")
        raise Unsupported(
            _CAUSES.get(short)
            or f"{name} is not an operation that the service runs; write it with others"
        )
