"""Reads a table's or a picture folder's labels as its task needs them."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unlearnd.contracts.datasets import ColumnInfo
from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data.arrays import Mask
from unlearnd.data.dataset import positions_in
from unlearnd.data.ingest.context import IngestContext
from unlearnd.data.ingest.keys import Place, distinct_texts, refuse_unlabelled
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
_NUMBER = r"[+-]?(0|[1-9][0-9]{0,17})(\.[0-9]+|,00?)?([eE][+-]0[0-9])?"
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
        names = _made_distinct(names)
        if context.task == "classification" and set(context.classes or names) == set(names):
            [column] = written.values()
            return _read_numbered_classes(column, names, context.classes or names, place)
        context = replace(context, classes=context.classes or names)
    if context.task != "classification":
        return outputs_of_columns(written, context, place)
    if len(written) > 1:
        raise InvalidInput(f"`label` names several columns, and a class is one. {OTHER_TASKS}")
    [column] = written.values()
    task_is_guessed = context.options.task is None and not (
        context.classes or context.options.label_map
    )
    if task_is_guessed:
        _refuse_other_tasks(column)
    labels, labelling = _read_classes(column, held_out, context, place)
    if task_is_guessed and pa.types.is_integer(labels.type):
        labelling.warnings.extend(amounts_warning(labels.to_numpy()))
    return labels, labelling


def _read_classes(
    written: pa.Array, held_out: Mask, context: IngestContext, place: Place
) -> tuple[pa.Array, Labelling]:
    """Normalise the written labels, and return them with their output positions.

    Applies `label_map` and unifies spellings. Labels that are all whole numbers become integers.
    """
    refuse_unlabelled(written, place)
    names, codes = distinct_texts(written)
    mapping = context.label_map
    classes = context.classes
    unused = sorted(mapping.keys() - set(names))
    warnings = [f"`label_map` names {some(unused)}, which no row has."] if unused else []
    names = [mapping.get(name, name) for name in names]
    names = _one_spelling(names, classes)
    trained = {names[code] for code in np.unique(codes[~held_out])}
    names = _as_in_training(names, trained, warnings)
    tested = {names[code] for code in np.unique(codes[held_out])}
    if trained and tested and not trained & tested:
        raise InvalidInput(
            f"The held-out rows have the labels {some(sorted(tested))}, and the training rows "
            f"{some(sorted(trained))}. Say which is which in `label_map`."
        )

    whole = all(re.fullmatch(r"-?(0|[1-9][0-9]{0,17})", name) for name in names)
    values = np.array([int(name) for name in names] if whole else names)
    ordered = classes is not None and set(names) <= set(classes)
    distinct = assign_positions(np.array(names) if ordered else values, classes)
    if len(trained) > max(20, len(codes) / 2):
        warnings.append(
            f"{len(codes)} rows have {len(trained)} different labels. Is `label` the right "
            "column, and classification the right `task`?"
        )
    elif len(codes) >= 10 * len(names) and (lone := np.flatnonzero(np.bincount(codes) == 1)).size:
        row = int(np.argmax(codes == lone[0]))
        if names.count(name := names[lone[0]]) == 1:
            warnings.append(
                f"The label {name!r} stands only in {place(row)}. If that is a header or a typing "
                "error, remove the row or rewrite the label with `label_map`."
            )
    labelling = Labelling(
        distinct.targets[codes], distinct.classes, distinct.labels, warnings + distinct.warnings
    )
    return pa.array(values.tolist()).take(codes), labelling


def _one_spelling(names: list[str], classes: list[str] | None) -> list[str]:
    """Unify the spellings that programs give one label: 1 and 1.0, or True, TRUE and true."""
    if classes is not None and set(names) <= set(classes):
        return names
    if all(re.fullmatch(_NUMBER, name) for name in names):
        numbers = [Decimal(name.replace(",", ".")) for name in names]
        if all(number == number.to_integral_value() for number in numbers):
            return [str(int(number)) for number in numbers]
    if {name.lower() for name in names} <= {"true", "false"}:
        listed = {name.lower(): name for name in classes or []}
        return [listed.get(name.lower(), name.lower()) for name in names]
    return names


def _as_in_training(names: list[str], trained: set[str], warnings: list[str]) -> list[str]:
    """Respell held-out labels as in the training rows: `>50K.` becomes `>50K`."""
    spellings: dict[str, list[str]] = {}
    for name in sorted(trained):
        spellings.setdefault(name.casefold().rstrip("."), []).append(name)
    for alike in [alike for alike in spellings.values() if len(alike) > 1][:3]:
        warnings.append(
            f"The labels {some(alike)} differ only in letter case or a final dot, and were kept "
            "apart. If they are one class, join them with `label_map`."
        )
    renamed, unknown = {}, []
    for name in sorted(set(names) - trained):
        alike = spellings.get(name.casefold().rstrip("."), [])
        if len(alike) == 1:
            renamed[name] = alike[0]
        else:
            unknown.append(name)
    if renamed:
        warnings.append(
            f"The held-out labels {some(renamed)} differ from training labels only in a final dot "
            f"or letter case, and were read as {some(renamed.values())}. `label_map` can say so."
        )
    if unknown and trained:
        warnings.append(
            f"No training row has the held-out labels {some(unknown)}; the training labels are "
            f"{some(sorted(trained))}. If they mean the same, join them with `label_map`."
        )
    return [renamed.get(name, name) for name in names]


def _made_distinct(names: list[str]) -> list[str]:
    """Number the names that repeat, as ImageNet's "crane" does."""
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({n})" for n, name in enumerate(names)]


def _read_numbered_classes(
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
