"""Says which part of a row each argument of `forward` gets.

A row is one tensor on the service. For several arguments, a graph's first steps take it apart.
"""

import inspect
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from torch import Tensor, nn

from unlearnd.contracts.architectures import Preprocessing
from unlearnd.contracts.columns import CategoryColumn, Column
from unlearnd.contracts.datasets import Dataset
from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.graph.trace.source import inside_wrappers

Inputs = Mapping[str, str | Sequence[str]]
"""For each argument of `forward`, the names of its columns or arrays."""


@dataclass(frozen=True)
class Argument:
    """The part of a flat row that one argument of `forward` takes."""

    name: str
    positions: Sequence[int]
    shape: tuple[int, ...]
    integers: tuple[bool, ...]
    """Whether it is int64 or float32: the possibilities, the likeliest first."""

    def of(self, rows: Tensor, as_integers: bool) -> Tensor:
        """Takes the argument out of a batch."""
        first, count = self.positions[0], len(self.positions)
        is_run = list(self.positions) == list(range(first, first + count))
        part = rows[:, slice(first, first + count) if is_run else list(self.positions)]
        part = part.reshape(-1, *self.shape)
        # Rounding keeps a category when a method nudges the inputs.
        return part.float().round().long() if as_integers else part.contiguous()


@dataclass(frozen=True)
class _Part:
    """A column or an array, as it lies in the row."""

    name: str
    shape: tuple[int, ...]
    integers: tuple[bool, ...]


def required_arguments(module: nn.Module) -> list[str]:
    """Lists the arguments of `forward` that have no default."""
    return [p.name for p in _named_arguments(module) if p.default is p.empty]


def are_packed(module: nn.Module, names: Collection[str]) -> bool:
    """Tells whether `forward` takes these inputs together, as one dict or tuple."""
    own = {argument.name for argument in _named_arguments(module)}
    return bool(names) and own.isdisjoint(names) and len(required_arguments(module)) == 1


def default_inputs(module: nn.Module, data: Dataset, steps: Preprocessing) -> Inputs:
    """Gives each of several arguments of `forward` one column of a table, if it is clear which.

    Names decide, as `user_ids` means `userId`. The other arguments take the other columns, if
    just one is left, or in their order if they are equally many and all are encoded as an index.
    """
    is_for_a_table = data.kind == "table" and isinstance(module, nn.Module)
    required = required_arguments(module) if is_for_a_table else []
    if len(required) < 2:
        return {}
    free = [column.name for column in steps.columns or []] or list(_usable_columns(data))
    pairs = {}
    for argument in required:
        if len(alike := [name for name in free if _stem(name) == _stem(argument)]) == 1:
            pairs[argument] = free.pop(free.index(alike[0]))
    others = [argument for argument in required if argument not in pairs]
    indices = {c.name for c in steps.columns or [] if _column(c).integers[0]}
    if len(others) == len(free) and (len(free) == 1 or indices >= set(free)):
        return pairs | dict(zip(others, free, strict=True))
    return {} if others else pairs


def _stem(name: str) -> str:
    return re.sub(r"(?<=.)(ids?|idx|idxs|index|indices|s)$", "", re.sub(r"[\W_]", "", name.lower()))


def _usable_columns(data: Dataset) -> dict[str, str]:
    """Gives the type of each column that a model may take."""
    return {c.name: c.type for c in data.columns if c.role in ("feature", "subject")}


def default_columns(data: Dataset, inputs: Inputs) -> list[str]:
    """Gives `input.columns` for a table whose columns are numbers that the model takes unscaled."""
    names = list(dict.fromkeys(name for listed in inputs.values() for name in _names(listed)))
    types = _usable_columns(data)
    if unknown := [name for name in names if name not in types]:
        raise InvalidInput(f"`inputs` names {some(unknown)}, but the columns are {some(types)}.")
    if others := [name for name in names if types[name] in ("category", "date")]:
        raise InvalidInput(
            f"The columns {some(others)} are not numbers, and only you know how the model was fed "
            'them. List all columns in `input.columns`, a category as {"name": ..., '
            '"categories": [...], "encoding": "index"}.'
        )
    return names


def arguments_for(
    module: nn.Module, data: Dataset, steps: Preprocessing, inputs: Inputs | None
) -> list[Argument]:
    """Resolves `inputs`. It gives no arguments where `forward` takes the row as it is."""
    parts = [_column(column) for column in steps.columns or []] or [
        _Part(array.name, tuple(array.shape), (True, False) if array.integers else (False,))
        for array in data.input_arrays
    ]
    if not (inputs := inputs or _by_name(module, [array.name for array in data.input_arrays])):
        return []
    if not parts:
        raise InvalidInput(
            "`inputs` is for a table, or for an .npz file with several input arrays. This "
            "dataset has one array, which `forward` gets as it is; leave `inputs` out."
        )
    if not are_packed(module, inputs):
        _check_names(module, inputs)
    placed: dict[str, list[tuple[_Part, range]]] = {}  # a table's column may be encoded twice
    for part, end in zip(parts, accumulate(math.prod(p.shape) for p in parts), strict=True):
        placed.setdefault(part.name, []).append((part, range(end - math.prod(part.shape), end)))
    arguments = []
    for name, listed in inputs.items():
        names = _names(listed)
        if not names or not placed.keys() >= set(names):
            where = "`input.columns` has" if steps.columns else "the dataset's arrays are"
            lacking = some([item for item in names if item not in placed]) if names else "nothing"
            raise InvalidInput(f"`inputs` gives {name} {lacking}, but {where} {some(placed)}.")
        own = [found for item in names for found in placed[item]]
        arguments.append(_argument(name, own, steps, is_alone=isinstance(listed, str)))
    return arguments


def _argument(
    name: str, own: Sequence[tuple[_Part, range]], steps: Preprocessing, *, is_alone: bool
) -> Argument:
    """Joins parts side by side. A single one keeps its shape, unless it is a column in a list."""
    first, positions = own[0][0], [position for _, places in own for position in places]
    keeps_shape = len(own) == 1 and (is_alone or bool(first.shape))
    possible = tuple(kind for kind in first.integers if all(kind in p.integers for p, _ in own))
    if _changes(steps.mean, 0, positions) or _changes(steps.std, 1, positions):
        if possible[0]:
            raise InvalidInput(
                f"`input.mean` and `input.std` would also scale the whole numbers of {name}. Scale "
                "each column in `input.columns` instead, or the arrays before you save them."
            )
        possible = (False,)
    return Argument(name, positions, first.shape if keeps_shape else (len(positions),), possible)


def _changes(values: Sequence[float] | None, neutral: float, positions: Sequence[int]) -> bool:
    """Tells whether a mean or a deviation, one for all or one for each, acts on these positions."""
    if not values:
        return False
    return any(values[position % len(values)] != neutral for position in positions)


def _column(column: Column) -> _Part:
    if not isinstance(column, CategoryColumn):
        may_be_codes = (column.mean, column.std) == (0, 1)
        return _Part(column.name, (), (False, True) if may_be_codes else (False,))
    if column.encoding == "index":
        return _Part(column.name, (), (True, False))
    return _Part(column.name, (column.width,), (False,))


def _names(listed: str | Sequence[str]) -> list[str]:
    return [listed] if isinstance(listed, str) else list(listed)


def _named_arguments(module: nn.Module) -> list[inspect.Parameter]:
    parameters = inspect.signature(inside_wrappers(module).forward).parameters.values()
    return [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def _by_name(module: nn.Module, arrays: Sequence[str]) -> Inputs:
    """Pairs arguments and arrays of the same name. An `x_` before either makes no difference."""
    known = {name.removeprefix("x_"): name for name in arrays} | {name: name for name in arrays}
    pairs = {
        argument.name: array
        for argument in _named_arguments(module)
        if (array := known.get(argument.name) or known.get(argument.name.removeprefix("x_")))
    }
    required = required_arguments(module)
    if arrays and (pairs or len(required) > 1) and not pairs.keys() >= set(required):
        raise InvalidInput(
            f"`forward` takes {some(required)}, and the dataset's arrays are {some(arrays)}. Pair "
            f'them, as in inputs={{"{required[0]}": "{arrays[0]}", ...}}.'
        )
    return pairs


def _check_names(module: nn.Module, inputs: Inputs) -> None:
    names = [argument.name for argument in _named_arguments(module)]
    takes_any = inspect.getfullargspec(inside_wrappers(module).forward).varkw
    if (unknown := [name for name in inputs if name not in names]) and not takes_any:
        raise InvalidInput(f"`inputs` names {some(unknown)}, but `forward` takes {some(names)}.")
    if lacking := [name for name in required_arguments(module) if name not in inputs]:
        raise InvalidInput(
            f"`forward` also needs {some(lacking)}. Add each to `inputs`, or give it a default."
        )
