"""Finds the columns of a table that a model names, and reads their cells.

A subject column has no cells in the dataset's file of inputs, since most models must not see it.
For a model that names one, they are made from the row table.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from unlearnd.contracts.columns import CategoryColumn, Column, NumberColumn
from unlearnd.contracts.datasets import ColumnInfo
from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.arrays import EXACT_IN_FLOAT32, Floats
from unlearnd.data.cells import cells_of
from unlearnd.data.dataset import PreparedDataset, Summary, stored_name
from unlearnd.data.names import Names, tidy
from unlearnd.data.notations import POINT
from unlearnd.data.people import person_id


def subjects_among(summary: Summary, columns: Iterable[Column] | None) -> dict[str, ColumnInfo]:
    """Return the subject columns that a model takes as inputs, by the model's names for them."""
    subjects = {column.name: column for column in summary.columns if column.role == "subject"}
    names = Names(column.name for column in summary.columns)
    found = {column.name: names.find(column.name) for column in columns or []}
    return {own: subjects[name] for own, name in found.items() if name in subjects}


def sources_of(summary: Summary, columns: Sequence[Column]) -> list[ColumnInfo]:
    """Return the table's column for each of a model's columns.

    Raises `InvalidInput` for one that is neither a feature nor a subject, or has the wrong type.
    """
    if summary.kind != "table":
        raise InvalidInput("`input.columns` is for tables without `text`. Leave it out.")
    known = {column.name: column for column in summary.columns}
    usable = [name for name in known if known[name].role in ("feature", "subject")]
    names = Names(known)
    sources = []
    for column in columns:
        if (name := names.find(column.name)) is None:
            raise InvalidInput(
                f"`input.columns` names {column.name!r}, which the dataset lacks. "
                f"{Names(usable).hint(column.name)}"
            )
        if (role := known[name].role) not in ("feature", "subject"):
            what = "is ignored" if role == "other" else f"is the dataset's {role}"
            raise InvalidInput(
                f"`input.columns` names {name!r}, which {what}, and so never a feature. Remove it."
            )
        if isinstance(column, NumberColumn) and known[name].type == "category":
            raise InvalidInput(
                f"`input.columns` takes {name!r} as a number, but it holds categories. Give its "
                '`categories`, or add the dataset again with "number" for it in `types`.'
            )
        sources.append(known[name])
    return sources


class SourceCells:
    """The cells that a model's columns are read from: each row's features, and then its people."""

    def __init__(self, dataset: PreparedDataset, columns: Sequence[Column]) -> None:
        self.sources = sources_of(dataset.summary, columns)
        self._features = np.asarray(dataset.inputs)
        features = {column.name: n for n, column in enumerate(dataset.summary.features)}
        positions = []
        people: list[Floats] = []
        for source, column in zip(self.sources, columns, strict=True):
            positions.append(features.get(source.name, len(features) + len(people)))
            if source.role == "subject":
                people.append(subject_cells(dataset, source, column))
        self.positions = np.array(positions)
        """For each of the model's columns, the position of its cell in a row."""
        self._people = np.stack(people, axis=1) if people else None

    def __getitem__(self, rows: Any) -> Floats:
        if self._people is None:
            return np.asarray(self._features[rows])
        return np.concatenate([self._features[rows], self._people[rows]], axis=-1)


def subject_cells(dataset: PreparedDataset, source: ColumnInfo, column: Column) -> Floats:
    """Return a subject column's cells: each id as a number, or as the category that lists it."""
    encoded = dataset.column(stored_name(source)).dictionary_encode()
    written: list[str] = encoded.dictionary.to_pylist()
    if isinstance(column, CategoryColumn):
        values = pa.array(_as_listed(written, column), pa.string())
    else:
        values = pa.array(_as_numbers(written, source.name))
    return cells_of(values.take(encoded.indices))


def _as_listed(written: list[str], column: CategoryColumn) -> list[str]:
    """Spell each id as the categories do.

    The spelling in the row comes first, as the owner may have given one person two positions.
    """
    listed = dict.fromkeys(map(tidy, column.positions()))
    by_person = {person_id(text): text for text in listed}
    return [text if text in listed else by_person.get(person_id(text), text) for text in written]


def _as_numbers(written: list[str], name: str) -> Floats:
    numbers = POINT.read(pa.array(map(person_id, written), pa.string()))
    if not (np.abs(numbers) <= EXACT_IN_FLOAT32).all():
        raise InvalidInput(
            f"`input.columns` takes {name!r} as a number, but not all of its ids are numbers up to "
            f"{EXACT_IN_FLOAT32}. List them as its `categories`, in the order of the model's table."
        )
    return numbers
