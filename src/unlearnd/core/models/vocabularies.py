"""Finds people in a model's `input`. A recommender's lists every user, at their table's row."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from pydantic import TypeAdapter
from sqlalchemy.orm import Session

from unlearnd.contracts.columns import CategoryColumn, Column
from unlearnd.core.identity.digests import Digester, Digests
from unlearnd.core.identity.linked_datasets import DatasetRows
from unlearnd.core.ledger import exclusions
from unlearnd.data.dataset import Summary
from unlearnd.data.features.sources import subjects_among
from unlearnd.store.db.tables import Dataset, Json, Model

_COLUMNS = TypeAdapter(list[Column])


def columns_of(model: Model) -> list[Column]:
    """Returns a model's `input.columns`, which only a model on a table has."""
    return _COLUMNS.validate_python(model.input.get("columns") or [])


def with_columns(input: Json, columns: list[Column]) -> Json:
    """Returns a stored `input` with other columns."""
    return input | {"columns": _COLUMNS.dump_python(columns, mode="json")}


def of_subjects(dataset: Dataset, columns: Sequence[Column]) -> dict[int, CategoryColumn]:
    """Returns the columns whose categories are the ids of subjects, by their position."""
    subjects = subjects_among(Summary.model_validate(dataset.summary), columns)
    return {
        number: column
        for number, column in enumerate(columns)
        if isinstance(column, CategoryColumn) and column.name in subjects
    }


def ids_of(digester: Digester, column: CategoryColumn, people: Digests) -> set[str]:
    """Returns the categories that are ids of these people, in any spelling."""
    listed = list(column.positions())
    return set(compress(listed, digester.among(listed, people))) if len(people) else set()


def without_excluded(session: Session, dataset: Dataset, columns: list[Column]) -> list[Column]:
    """Takes the excluded people who have no row in the dataset out of a new model's columns.

    Otherwise an owner who keeps their old map of ids would bring a purged id back.
    """
    if not (listed := of_subjects(dataset, columns)):
        return columns
    rows = DatasetRows(dataset)
    excluded = exclusions.excluded(session, dataset.project_id, dataset.population)
    absent = np.setdiff1d(excluded, rows.subjects[: rows.count])
    digester = Digester.of(session, dataset.project_id)
    return [
        listed[n].without(ids_of(digester, listed[n], absent)) if n in listed else column
        for n, column in enumerate(columns)
    ]
