"""Copies a dataset with no trace of the rows that a purge removes, and finds their categories."""

from collections.abc import Iterator, Mapping
from itertools import compress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow.parquet as pq

from unlearnd.contracts.columns import CategoryColumn
from unlearnd.contracts.datasets import ColumnInfo
from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.arrays import Floats, Hashes, Mask
from unlearnd.data.dataset import ROWS_FILE, TEXTS_FILE, PreparedDataset
from unlearnd.data.features.encoder import category_cells, slices
from unlearnd.data.features.sources import subject_cells, subjects_among
from unlearnd.data.names import Names
from unlearnd.data.rotation import copy_as_stored
from unlearnd.data.writing import append_texts, finish, inputs_file, write_rows

Key = TypeVar("Key")

_TEXTS_A_BATCH = 1024


def write_without(dataset: PreparedDataset, drop: Mask, folder: Path) -> PreparedDataset:
    """Write a copy of the dataset without the `drop` rows, and open it.

    The other rows keep their order, ids, splits and targets, and each class keeps its position.
    """
    keep = ~drop
    if not keep.any():
        raise InvalidInput("No row would be left. Delete the dataset instead.")
    folder.mkdir(parents=True, exist_ok=True)
    write_rows(folder, _kept_rows(dataset, keep))
    copy_as_stored(dataset, keep, folder)
    shape = (int(keep.sum()), *dataset.inputs.shape[1:])
    with inputs_file(folder, dataset.inputs.dtype, shape) as inputs:
        if dataset.summary.kind == "text":
            kept = np.flatnonzero(keep)
            with (folder / TEXTS_FILE).open("wb") as content:
                for index in np.split(kept, range(_TEXTS_A_BATCH, len(kept), _TEXTS_A_BATCH)):
                    parts = (dataset.texts(index, part) for part in range(dataset.texts_a_row))
                    append_texts([[t.encode() for t in texts] for texts in parts], content, inputs)
        else:
            for rows in slices(dataset):
                inputs.write(dataset.inputs[rows][keep[rows]].tobytes())

    summary = dataset.summary
    # The name of a label column is not personal data, so it stays.
    own = {column.name for column in summary.columns if column.type == "number"}
    named = own if summary.task == "multilabel" else set()
    emptied = {n for n in dataset.emptied_classes(drop).tolist() if summary.classes[n] not in named}
    cleaned = {
        "classes": _without_names(summary.classes, emptied),
        "labels": _without_names(summary.labels, emptied),
        "warnings": [],  # the warnings from reading may quote a purged cell
    }
    return finish(folder, summary.model_copy(update=cleaned))


def _kept_rows(dataset: PreparedDataset, keep: Mask) -> Iterator[dict[str, Any]]:
    """Yield the kept rows, so that Parquet's dictionaries and statistics are rebuilt from them."""
    done = 0
    with pq.ParquetFile(dataset.folder / ROWS_FILE) as table:
        for group in range(table.num_row_groups):
            rows = table.read_row_group(group)
            if (kept := keep[done : done + len(rows)]).any():
                yield dict(zip(rows.column_names, rows.filter(kept).columns, strict=True))
            done += len(rows)


def _without_names(names: list[str], emptied: set[int]) -> list[str]:
    """Replace the name of each emptied class, since a class may be a person.

    A name that is only the output position reveals nothing, and is kept.
    """
    names = list(names)
    for position in emptied:
        if names[position] != str(position):
            placeholder, taken = f"purged-{position}", set(names)
            while placeholder in taken:
                placeholder += "_"
            names[position] = placeholder
    return names


def categories_in(
    dataset: PreparedDataset, rows: Mask | None, columns: Mapping[Key, CategoryColumn]
) -> dict[Key, set[str]]:
    """Return the listed values of each column that some of the `rows` hold. None means all rows.

    The columns need not fit the dataset. One whose name it lacks may have been renamed, so it is
    looked for in every feature that holds categories. A missing value does not count.
    """
    features = dataset.summary.features if dataset.summary.kind == "table" else []
    names = Names(feature.name for feature in features)
    found: dict[Key, set[str]] = {key: set() for key in columns}
    subjects = subjects_among(dataset.summary, columns.values())
    searches = []
    for key, column in columns.items():
        if subject := subjects.get(column.name):
            people = subject_cells(dataset, subject, column)[slice(None) if rows is None else rows]
            found[key] = _held(people, *_cells_by_value(dataset, subject, column))
            continue
        name = names.find(column.name)
        at = [
            n for n, f in enumerate(features) if (f.name == name if name else f.type == "category")
        ]
        if at:
            searches.append((key, at, _cells_by_value(dataset, features[at[0]], column)))
    for part in slices(dataset) if searches else ():
        cells = np.asarray(dataset.inputs[part])
        cells = cells if rows is None else cells[rows[part]]
        for key, at, (values, bits) in searches:
            found[key] |= _held(cells[:, at], values, bits)
    return found


def _held(cells: Floats, values: list[str], bits: Hashes) -> set[str]:
    is_held = np.isin(bits, cells.view(np.uint64)) & ~np.isnan(bits.view(np.float64))
    return set(compress(values, is_held))


def _cells_by_value(
    dataset: PreparedDataset, feature: ColumnInfo, column: CategoryColumn
) -> tuple[list[str], Hashes]:
    """Return the column's values that the feature could hold, and their cell bits."""
    values = list(column.positions())
    try:
        return values, category_cells(dataset, feature, column)[0]
    except InvalidInput:  # some value is not of the feature's type
        if len(values) == 1:
            return [], np.empty(0, np.uint64)
    halves = (values[: len(values) // 2], values[len(values) // 2 :])
    (first, first_bits), (second, second_bits) = (
        _cells_by_value(dataset, feature, column.model_copy(update={"categories": half}))
        for half in halves
    )
    return first + second, np.concatenate([first_bits, second_bits])
