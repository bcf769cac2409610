"""Makes one program from the tapes of several batches.

`x.size(0)` is a plain number on a tape. A number that differs between the tapes is replaced by
steps that compute it from a tensor's size.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from fractions import Fraction
from typing import Any

from unlearnd.contracts.graph import Program, Step
from unlearnd.graph.trace.refusals import SourceLine, Unsupported
from unlearnd.graph.trace.tape import Tape

Formula = list[tuple[str, float]]
"""The operators and second operands that compute a number from a size."""

_ON_THE_BATCH_SIZE = (
    "a loop, a branch or a number depends on the batch size, or changes between calls; work on "
    "the whole batch, and pass x.size(0) on as it is"
)
# What may be done to a size before it is scaled, in the order in which it is tried.
_CURVES: list[Formula] = [[], [("floordiv", 2)], *([("pow", p)] for p in (2, -1, 0.5, -0.5))]
_WITHOUT_EFFECT = (("mul", 1), ("floordiv", 1), ("add", 0))


class TapeMerger:
    """Finds the one program that explains all tapes. Sizes are read from `needed` results."""

    def __init__(self, tapes: Sequence[Tape], needed: Collection[int]) -> None:
        self._tapes, self._needed = tapes, needed
        self._steps: list[Step] = []
        self._numbers = [0]  # for each result on the tapes, its number in the program

    def program(self, output: int) -> Program:
        """Returns the program, which ends in the tapes' result number `output`."""
        for steps in zip(*(tape.steps for tape in self._tapes), strict=False):
            if len({(s.op, s.path, s.grad) for s in steps}) > 1:
                raise Unsupported(_ON_THE_BATCH_SIZE, self._line)
            args, kwargs = (self._merge([getattr(s, f) for s in steps]) for f in ("args", "kwargs"))
            step = steps[0].model_copy(update={"args": args, "kwargs": kwargs})
            self._numbers.append(self._add(step))
        if len({len(tape.steps) for tape in self._tapes}) > 1:
            raise Unsupported(_ON_THE_BATCH_SIZE, self._line)
        return Program(steps=self._steps, output=self._numbers[output])

    @property
    def _line(self) -> SourceLine | None:
        return max((tape.lines for tape in self._tapes), key=len)[len(self._numbers)]

    def _add(self, step: Step) -> int:
        self._steps.append(step)
        return len(self._steps)

    def _merge(self, values: list[Any]) -> Any:
        first = values[0]
        if all(isinstance(v, list) and len(v) == len(first) for v in values):
            return [self._merge(list(items)) for items in zip(*values, strict=True)]
        if all(isinstance(v, list) and v == list(range(len(v))) for v in values):  # as an index
            end = {"result": self._computed([len(value) for value in values])}
            return {"result": self._add(Step(op="torch.arange", args=[end]))}
        is_constant = all(value == first for value in values)
        if isinstance(first, dict) and list(first) == ["result"]:
            if is_constant:
                return {"result": self._numbers[first["result"]]}
        elif all(isinstance(v, dict) and v.keys() == first.keys() for v in values):
            return {key: self._merge([value[key] for value in values]) for key in first}
        elif is_constant:
            return first
        elif all(type(value) in (int, float) for value in values):
            return {"result": self._computed(values)}
        raise Unsupported(_ON_THE_BATCH_SIZE, self._line)

    def _computed(self, values: list[float]) -> int:
        sizes = list(self._sizes())
        exact = [(result, dim, Formula()) for result, dim, seen in sizes if seen == values]
        fitted = ((r, d, _fit(seen, values, c)) for c in _CURVES for r, d, seen in sizes)
        for result, dim, formula in exact or fitted:
            if formula is not None:
                source = {"result": self._numbers[result]}
                number = self._add(Step(op="Tensor.size", args=[source, dim]))
                for name, operand in formula:
                    args = [{"result": number}, operand]
                    number = self._add(Step(op=f"operator.{name}", args=args))
                return number
        raise Unsupported(_ON_THE_BATCH_SIZE, self._line)

    def _sizes(self) -> Iterator[tuple[int, int, list[int]]]:
        """Yields a result, one of its dimensions, and that size on each tape, where it differs.

        The nearest come first: the layers above a cut must not ask a tensor below it for its size.
        """
        done, seen = len(self._numbers), set()
        earlier = (result for result in reversed(range(done)) if result in self._needed)
        for result in (*self._tapes[0].steps[done - 1].inputs, *earlier, 0):
            shapes = [tape.shapes[result] for tape in self._tapes]
            for dim, sizes in enumerate(zip(*shapes, strict=False)):
                if len(set(sizes)) > 1 and sizes not in seen:
                    seen.add(sizes)
                    yield result, dim, list(sizes)


def _fit(sizes: list[int], values: list[float], curve: Formula) -> Formula | None:
    """Finds `a * curve(size) + b` that gives all values, with whole numbers where they are."""
    points: list[float] = list(sizes)
    for name, operand in curve:
        points = [
            size // operand if name == "floordiv" else max(size, 1) ** operand for size in sizes
        ]
    low, high = points.index(min(points)), points.index(max(points))
    if low == high:
        return None
    rise, run = values[high] - values[low], points[high] - points[low]
    slope = Fraction(rise) / Fraction(run)
    offset = Fraction(values[low]) - slope * Fraction(points[low])
    pairs = zip(points, values, strict=True)
    if not all(math.isclose(slope * Fraction(p) + offset, v, rel_tol=1e-9) for p, v in pairs):
        return None
    if not all(isinstance(number, int) for number in (*points, *values)):
        whole = all(isinstance(value, int) for value in values)
        return None if whole else [*curve, ("mul", float(slope)), ("add", float(offset))]
    if offset.denominator != 1:
        return None
    line = [("mul", slope.numerator), ("floordiv", slope.denominator), ("add", int(offset))]
    return [*curve, *(step for step in line if step not in _WITHOUT_EFFECT)]
