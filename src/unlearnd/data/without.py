"""Copies a dataset, or a model's columns, with no trace of the rows that a purge removes."""

from collections.abc import Iterator
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from unlearnd.contracts.columns import CategoryColumn, Column
from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.arrays import Mask
from unlearnd.data.dataset import ROWS_FILE, TEXTS_FILE, PreparedDataset
from unlearnd.data.features.encoder import category_cells, feature_positions, slices
from unlearnd.data.writing import append_texts, finish, inputs_file, write_rows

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


def without_categories(columns: list[Column], dataset: PreparedDataset, drop: Mask) -> list[Column]:
    """Return the columns with null in place of each category that only dropped rows hold.

    `dataset` must still have those rows. No other row's encoding changes.
    """
    features, positions = dataset.summary.features, feature_positions(dataset, columns)
    listed = {
        number: category_cells(dataset, features[positions[number]], column)[0]
        for number, column in enumerate(columns)
        if isinstance(column, CategoryColumn)
    }
    dropped = {number: np.zeros(len(bits), dtype=bool) for number, bits in listed.items()}
    kept = {number: held.copy() for number, held in dropped.items()}
    for rows in slices(dataset) if listed else ():
        cells = np.asarray(dataset.inputs[rows]).view(np.uint64)
        for number, bits in listed.items():
            column_bits = cells[:, positions[number]]
            dropped[number] |= np.isin(bits, column_bits[drop[rows]])
            kept[number] |= np.isin(bits, column_bits[~drop[rows]])

    cleaned = list(columns)
    for number, column in enumerate(columns):
        if isinstance(column, CategoryColumn):
            gone = compress(column.positions(), dropped[number] & ~kept[number])
            cleaned[number] = column.without(set(gone))
    return cleaned
