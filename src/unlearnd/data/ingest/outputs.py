"""Turns the labels of a regression or multi-label dataset into one number for each output."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data.arrays import FLOAT32_MAX, Floats
from unlearnd.data.ingest.context import IngestContext
from unlearnd.data.ingest.keys import Place, distinct_texts, first_true, refuse_unlabelled
from unlearnd.data.ingest.labels import Labelling, assign_positions
from unlearnd.data.ingest.tags import is_list, list_items, split_cells
from unlearnd.data.names import Names
from unlearnd.data.notations import POINT

_FLAGS = {
    **dict.fromkeys(("1", "1.0", "1,0", "1.", "1.00", "1,00", "true", "yes", "y"), 1.0),
    **dict.fromkeys(("0", "0.0", "0,0", "0.", "0.00", "0,00", "false", "no", "n"), 0.0),
}


def outputs_of_array(
    values: NDArray[Any], names: list[str] | None, context: IngestContext, place: Place
) -> tuple[pa.Array, Labelling]:
    """Check numbers of shape (rows, outputs), and return the `label` column and the labelling."""
    width = values.shape[1]
    names = names or (["y"] if width == 1 else [f"y{n}" for n in range(width)])
    if len(names) != width or len(set(names)) != width:
        raise InvalidInput(
            f"`classes` is {some(names)}, but the labels have {width} outputs. Name each once."
        )
    multilabel = context.task == "multilabel"
    bad = ~np.isin(values, (0, 1)) if multilabel else ~(np.abs(values) <= FLOAT32_MAX)
    if bad.any():
        row, output = np.argwhere(bad)[0].tolist()
        need = "0 or 1" if multilabel else "a finite number within float32"
        raise InvalidInput(
            f"The label {names[output]!r} in {place(row)} is {values[row, output]}. "
            f'With "task": "{context.task}" it must be {need}.'
        )
    targets = values.astype(np.float32) + np.float32(0)  # -0.0 would change the digest
    warnings = []
    if same := np.flatnonzero((targets == targets[0]).all(axis=0)).tolist():
        warnings.append(f"Every row has the same value for {some(names[n] for n in same)}.")
    if width == 1:
        labels = pa.array(values[:, 0].astype(np.float64))
    elif multilabel:
        labels = _joined(targets.sum(axis=1), pa.array(names).take(np.nonzero(targets)[1]))
    else:
        labels = _joined(np.full(len(targets), width), pa.array(targets.ravel()).cast(pa.string()))
    return labels, Labelling(targets, names, names, warnings)


def _joined(counts: NDArray[Any], words: pa.Array) -> pa.Array:
    starts = np.concatenate([[0], np.cumsum(counts.astype(np.int64))])
    return pc.binary_join(pa.LargeListArray.from_arrays(starts, words), " ")


def outputs_of_columns(
    written: Mapping[str, pa.Array], context: IngestContext, place: Place
) -> tuple[pa.Array, Labelling]:
    """Read one output from each column, or all of them from one column of lists or tags.

    A column holds text, with null for a missing label, or for regression numbers.
    """
    if len(written) == 1:
        [(name, column)] = written.items()
        if pa.types.is_string(column.type) and _holds_several(column, context):
            values, names, warnings = _of_one_column(name, column, context, place)
            labels, labelling = outputs_of_array(values, names, context, place)
            warnings += labelling.warnings
            return labels, replace(labelling, warnings=warnings, stored={name: column})
    numbers = {name: _numbers(name, c, context, place) for name, c in written.items()}
    order = names = list(numbers)
    if context.classes is not None:
        names, found = context.classes, list(map(Names(numbers).find, context.classes))
        if set(found) == set(numbers):
            order = list(filter(None, found))
    values = np.stack([numbers[name] for name in order], axis=1)
    labels, labelling = outputs_of_array(values, names, context, place)
    return labels, replace(labelling, stored={n: pa.array(v) for n, v in numbers.items()})


def _holds_several(column: pa.Array, context: IngestContext) -> bool:
    cells = [context.label_map.get(cell, cell) for cell in column.unique().drop_null().to_pylist()]
    if context.task == "regression":
        return bool(cells) and all(map(is_list, cells))
    return len(context.classes or []) > 1 or not all(c.lower() in _FLAGS for c in cells if c)


def _numbers(name: str, column: pa.Array, context: IngestContext, place: Place) -> Floats:
    if not pa.types.is_string(column.type):
        refuse_unlabelled(column, place)
        return np.asarray(column)
    if "" in context.label_map:
        column = column.fill_null("")
    refuse_unlabelled(column, place)
    cells, codes = distinct_texts(column)
    numbers = _read([context.label_map.get(cell, cell) for cell in cells], context)[codes]
    if np.isnan(numbers).any():
        row = int(np.isnan(numbers).argmax())
        need = "0 or 1" if context.task == "multilabel" else "a number"
        raise InvalidInput(
            f"The label {name!r} in {place(row)} is {column[row].as_py()[:80]!r}. With "
            f'"task": "{context.task}" it must be {need}. Correct it, or map it with `label_map`.'
        )
    return numbers


def _read(cells: list[str], context: IngestContext) -> Floats:
    if context.task == "multilabel":
        return np.array([_FLAGS.get(cell.lower(), np.nan) for cell in cells])
    return POINT.read(pa.array(cells, pa.string()))


def _of_one_column(
    name: str, column: pa.Array, context: IngestContext, place: Place
) -> tuple[NDArray[Any], list[str] | None, list[str]]:
    """Read a column of vectors, or of tags. Returns the values, the outputs' names and warnings."""
    refuse_unlabelled(column, place)
    cells, codes = distinct_texts(column)
    if context.task == "regression":
        vectors = list(map(list_items, cells))
        lengths = np.array(list(map(len, vectors)))[codes]
        if (odd := (lengths != lengths[0]) | (lengths == 0)).any():
            raise InvalidInput(
                f"The label in {place(int(odd.argmax()))} has {lengths[odd][0]} values. "
                "Give every row one value for each output."
            )
        return _as_matrix(vectors, context)[codes], context.classes, []

    split, separator = split_cells(cells, [*(context.classes or []), *context.label_map])
    tags = [[context.label_map.get(tag, tag) for tag in row] for row in split]
    # Lists of one length that hold only 0 and 1 are vectors, and not tags.
    even = len(set(map(len, tags))) == 1 and len(tags[0]) > 1
    if even and all(tag.lower() in _FLAGS for row in tags for tag in row):
        return _as_matrix(tags, context)[codes], context.classes, []
    warnings = []
    if separator == " ":
        warnings.append(
            f"The column {name!r} was split into tags at its blanks. If a tag may hold a blank, "
            "separate tags with |, or list them in `classes`."
        )
    if "" in cells:
        empty = pc.equal(column, "")
        warnings.append(
            f"{pc.sum(empty).as_py()} rows have an empty label, first {place(first_true(empty))}. "
            "They count as rows without any tag."
        )
    flat = [tag for row in tags for tag in row if tag]
    labelling = _positions(flat, context.classes)
    context.disk.check(len(codes) * len(labelling.classes) * 4, "the table of labels")
    values = np.zeros((len(cells), len(labelling.classes)), dtype=np.float32)
    values[[n for n, row in enumerate(tags) for tag in row if tag], labelling.targets] = 1
    return values[codes], labelling.classes, warnings + labelling.warnings


def _as_matrix(vectors: list[list[str]], context: IngestContext) -> Floats:
    return _read([item for row in vectors for item in row], context).reshape(len(vectors), -1)


def _positions(tags: list[str], classes: list[str] | None) -> Labelling:
    if not tags:
        raise InvalidInput("No row has a tag. Check that `label` names the right column.")
    numbered = all(tag.isascii() and tag.isdigit() and tag == str(int(tag[:9])) for tag in tags)
    if numbered and not set(tags) <= set(classes or []):
        return assign_positions(np.array(list(map(int, tags))), classes, fewest=1)
    return assign_positions(np.array(tags), classes, fewest=1)
