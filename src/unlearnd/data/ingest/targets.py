"""Reads a table's or a picture folder's labels as its task needs them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unlearnd.contracts.datasets import ColumnInfo
from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data.arrays import Mask
from unlearnd.data.dataset import positions_in
from unlearnd.data.ingest.context import IngestContext
from unlearnd.data.ingest.keys import Place, read_labels, refuse_unlabelled
from unlearnd.data.ingest.labels import (
    FEW_CLASSES,
    OTHER_TASKS,
    Labelling,
    amounts_warning,
    assign_positions,
)
from unlearnd.data.ingest.outputs import outputs_of_columns
from unlearnd.data.notations import COMMA, POINT

_FEWEST_VALUES = 5
_WHOLE = r"^[-+]?\d+([.,]0*)?$"
_LIST = r"""(?s)^\[(\s*["'].*|[\d\s.,eE+-]*)\]$"""
_OVERRULE = 'If each value is a class, send "task": "classification".'


def read_targets(
    written: Mapping[str, pa.Array],
    held_out: Mask,
    context: IngestContext,
    place: Place,
    names: list[str] | None = None,
) -> tuple[pa.Array, Labelling]:
    """Return the row table's `label` column and the labelling, given the label columns by name.

    `names` are those that the file gives to labels numbered from 0.
    """
    if names and context.task != "regression" and not context.options.label_map:
        names = _distinct(names)
        if context.task == "classification" and set(context.classes or names) == set(names):
            [column] = written.values()
            return _of_named_numbers(column, names, context.classes or names, place)
        context = replace(context, classes=context.classes or names)
    if context.task != "classification":
        return outputs_of_columns(written, context, place)
    if len(written) > 1:
        raise InvalidInput(f"`label` names several columns, and a class is one. {OTHER_TASKS}")
    [column] = written.values()
    unsure = context.options.task is None and not (context.classes or context.options.label_map)
    if unsure:
        _refuse_other_tasks(column)
    labels, labelling = read_labels(
        column, held_out, context.classes, context.options.label_map, place
    )
    if unsure and pa.types.is_integer(labels.type):
        labelling.warnings.extend(amounts_warning(labels.to_numpy()))
    return labels, labelling


def _distinct(names: list[str]) -> list[str]:
    """Number the names that repeat, as ImageNet's "crane" does."""
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({n})" for n, name in enumerate(names)]


def _of_named_numbers(
    column: pa.Array, names: list[str], classes: list[str], place: Place
) -> tuple[pa.Array, Labelling]:
    refuse_unlabelled(column, place)
    _refuse_lists(column.unique())
    numbers = positions_in(column, [str(number) for number in range(len(names))])
    by_name = positions_in(column, names)  # as another file of the dataset may write them
    numbers = np.where(numbers < 0, by_name, numbers)
    if numbers[row := int(numbers.argmin())] < 0:
        raise InvalidInput(
            f"The label in {place(row)} is {column[row].as_py()[:80]!r}, but the file names "
            f"{len(names)} classes, from 0. Correct it."
        )
    labelling = assign_positions(np.array(names)[numbers], classes)
    number_of = {name: str(number) for number, name in enumerate(names)}
    return pa.array(numbers), replace(labelling, labels=[number_of[name] for name in classes])


def _all_match(values: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(values, pattern)).as_py())


def _examples(values: pa.Array) -> str:
    return some((value[:40] for value in values[:3].to_pylist()), 3)


def _refuse_lists(values: pa.Array) -> None:
    if _all_match(values, _LIST) and not _all_match(values, r"^\[\d+-\d+\]$"):
        raise InvalidInput(
            f"The labels are lists, such as {_examples(values)}. {OTHER_TASKS} {_OVERRULE}"
        )


def _refuse_other_tasks(column: pa.Array) -> None:
    values = column.unique().drop_null()
    _refuse_lists(values)
    many = len(values) > min(FEW_CLASSES, max(_FEWEST_VALUES, len(column) / 2))
    numbers = many and _all_match(values, f"{POINT.pattern}|{COMMA.pattern}")
    if numbers and not _all_match(values, _WHOLE):
        raise InvalidInput(
            f"The label is continuous: it has {len(values)} different numbers, such as "
            f'{_examples(values)}. To predict a number, send "task": "regression". {_OVERRULE}'
        )


def with_label_types(columns: list[ColumnInfo], labelling: Labelling) -> list[ColumnInfo]:
    """Give each label column that is stored under its own name the type that it was read as."""
    types = {
        name: "text" if pa.types.is_string(values.type) else "number"
        for name, values in labelling.stored.items()
    }
    return [
        column.model_copy(update={"type": types[column.name]})
        if column.role == "label" and column.name in types
        else column
        for column in columns
    ]
