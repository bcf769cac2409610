"""The steps of one pass through `forward`, and which step made each tensor."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from unlearnd.contracts.graph import Step
from unlearnd.graph.run.values import encode, tensors_in
from unlearnd.graph.trace.refusals import SourceLine, Unsupported, current_line

_OVERWRITING = ("bernoulli_", "fill_", "normal_", "uniform_", "zero_")


def constant_name(number: int) -> str:
    """Names the attribute that holds the traced constant with this number."""
    return f"_graph_constant{number}"


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class Tape:
    """Collects steps. Result 0 is the batch `x`; tensors from elsewhere go into `constants`."""

    def __init__(self, model: nn.Module, x: Tensor, constants: list[Tensor]) -> None:
        self.steps: list[Step] = []
        self.shapes: list[Sequence[int]] = [x.shape]
        """The shape of each result; empty for one that is no tensor."""
        self.lines: list[SourceLine | None] = [None]
        self._constants = constants
        self._paths = {id(t): p for p, t in (*model.named_parameters(), *model.named_buffers())}
        self._results: dict[int, tuple[Any, int]] = {id(x): (x, 0)}  # kept, so no id is reused
        saved = tensors_in(model.state_dict(keep_vars=True))
        self._varying = {_memory(tensor): tensor for tensor in (x, *saved)}

    def varies(self, value: object) -> bool:
        """Tells whether a value depends on the rows, the weights or chance."""
        return any(t.requires_grad or _memory(t) in self._varying for t in tensors_in(value))

    def mark_varying(self, value: object) -> None:
        """Notes that a value, and every view of it, depends on the rows, the weights or chance."""
        self._varying |= {_memory(tensor): tensor for tensor in tensors_in(value)}

    def forget(self, value: object) -> None:
        """Makes a tensor a constant again, after a change that no step records."""
        self._results.pop(id(value), None)

    def step(
        self,
        op: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None = None,
        *,
        path: str | None = None,
        grad: bool = True,
    ) -> Step:
        """Describes a call. Use it before the call runs, which may change its arguments."""
        if op.endswith(_OVERWRITING) and self._is_new(args[0]):  # as in `FloatTensor(8).zero_()`
            self._add_filled(args[0], 0)
        return Step(
            op=op,
            path=path,
            args=encode(list(args), self.number_of),
            kwargs={name: encode(v, self.number_of) for name, v in (kwargs or {}).items()},
            grad=grad,
        )

    def add(self, step: Step, result: Any) -> int:
        """Appends a step, and one for each tensor if it gave several. Returns its number."""
        self.steps.append(step)
        self.shapes.append(result.shape if isinstance(result, Tensor) else ())
        self.lines.append(current_line())
        number = len(self.steps)
        whole = {"result": number}
        if isinstance(result, Tensor | PackedSequence):
            self._results[id(result)] = result, number
        if isinstance(result, PackedSequence):
            self.add(Step(op="sequences.values", args=[whole]), result.data)
        elif isinstance(result, tuple | list):
            for position, part in enumerate(result):
                self.add(Step(op="operator.getitem", args=[whole, position]), part)
        return number

    def number_of(self, value: Any) -> int | None:
        """Gives the number of the result that holds a value, or None for a literal."""
        if id(value) in self._results:
            return self._results[id(value)][1]
        if isinstance(value, PackedSequence):
            return self._add_repacked(value)
        if type(value).__name__ == "ndarray":
            value = torch.tensor(value)
        if not isinstance(value, Tensor):
            return None
        if id(value) in self._paths:
            return self.add(Step(op="tensor", path=self._paths[id(value)]), value)
        if not isinstance(value, nn.Parameter) and (inner := self._wrapped(value)) is not None:
            return self.add(self.step("Tensor.detach", [inner]), value)
        return self._add_constant(value)

    def release_tensors(self) -> None:
        """Frees the pass's tensors, once its last step is written."""
        self._results.clear()
        self._varying.clear()

    def _is_new(self, tensor: Tensor) -> bool:
        return id(tensor) not in self._results and not self.varies(tensor)

    def _wrapped(self, tensor: Tensor) -> Tensor | None:
        """Finds the tensor that `Variable(...)` wrapped, which torch does not report."""
        known = [*self._varying.values(), *(value for value, _ in self._results.values())]
        for other in reversed(known) if tensor.is_leaf else ():
            has_a_name = id(other) in self._results or id(other) in self._paths
            if has_a_name and isinstance(other, Tensor) and other.is_set_to(tensor):
                return other
        return None

    def _add_repacked(self, sequence: PackedSequence) -> int:
        for other, _ in list(self._results.values()):
            if isinstance(other, PackedSequence) and other.batch_sizes is sequence.batch_sizes:
                step = self.step("sequences.with_values", [other, sequence.data])
                return self.add(step, sequence)
        raise Unsupported("it builds a packed sequence in another way; use pack_padded_sequence")

    def _add_constant(self, tensor: Tensor) -> int:
        if tensor.requires_grad and tensor.is_leaf:
            raise Unsupported(
                "it uses a learnt tensor that is not an attribute of the model; keep parameters "
                "in nn.Parameter attributes, and lists of layers in an nn.ModuleList"
            )
        if self.varies(tensor):
            raise Unsupported(
                "it uses a tensor that was computed out of sight, as by a TorchScript function or "
                "a C++ extension; write that part with torch's Python functions"
            )
        flat = tensor.flatten()
        if len(flat) and bool((flat == flat[0]).all()):  # its shape may follow the batch's
            return self._add_filled(tensor, flat[0].item())
        alike = (c.dtype == tensor.dtype and torch.equal(c, tensor) for c in self._constants)
        number = next((n for n, same in enumerate(alike) if same), len(self._constants))
        if number == len(self._constants):
            self._constants.append(tensor.clone())
        stored = self.add(Step(op="tensor", path=constant_name(number)), None)
        # `forward` may change its tensor in place, and the stored one must last.
        return self.add(Step(op="Tensor.clone", args=[{"result": stored}]), tensor)

    def _add_filled(self, tensor: Tensor, value: float) -> int:
        options = {"dtype": tensor.dtype, "device": tensor.device}
        return self.add(self.step("torch.full", [tensor.shape, value], options), tensor)
