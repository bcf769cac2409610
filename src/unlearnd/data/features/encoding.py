"""Chooses a table's columns for one model, and fits and checks their encoding."""

import copy
import math
import re
from typing import Any, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unlearnd.contracts.columns import CategoryColumn, Column, NumberColumn
from unlearnd.contracts.datasets import ColumnInfo
from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data.arrays import Floats, Index, Mask
from unlearnd.data.cells import cells_of
from unlearnd.data.dataset import PreparedDataset, stored_name
from unlearnd.data.features.encoder import EncodedInputs, category_cells, slices
from unlearnd.data.features.sources import SourceCells

FEWEST_SUBJECTS = 5
"""A category or a mean needs this many subjects. With fewer, it could identify them."""
MOST_CATEGORIES = 100
_FEWEST_IDENTIFIED_ROWS = 50
_NAMES_A_KEY = re.compile(r"(?i:(^|[\s_-])(id|nbr|key|index))$|[a-z](Id|ID)$")


def fit_columns(dataset: PreparedDataset, rows: Mask | None = None) -> list[Column]:
    """Fit the scaling and categories of each feature, for a model that the service trains.

    Only training rows are used and, if `rows` is given, only those among them.
    """
    index = np.flatnonzero(dataset.train if rows is None else dataset.train & rows)
    subjects = dataset.subject_codes[index]
    columns: list[Column] = []
    features = dataset.summary.features
    for feature, whole in zip(features, dataset.columns(map(stored_name, features)), strict=True):
        values = whole.take(index)
        if identifies_rows(feature, values):
            continue
        if feature.type != "category":
            columns.append(_fit_number(feature.name, cells_of(values), subjects))
        elif categories := _common_categories(values, subjects):
            columns.append(CategoryColumn(name=feature.name, categories=[*categories]))
    if not columns:
        raise InvalidInput(
            "No column is left to train on: each names rows, or has no category that "
            f"{FEWEST_SUBJECTS} subjects share. List the columns in `input.columns`; for a column "
            "of sentences, add the dataset again with `text`."
        )
    return columns


def identifies_rows(column: ColumnInfo, values: pa.Array) -> bool:
    """Return whether a column looks like an identifier.

    That is a category that hardly repeats, or mostly distinct whole numbers under a name like
    `user_id`.
    """
    values = values.drop_null()
    if len(values) < _FEWEST_IDENTIFIED_ROWS or column.type not in ("category", "number"):
        return False
    different = len(values.unique()) / len(values)
    if column.type == "category":
        return different > 0.9
    numbers = np.asarray(values)
    if different < 0.5 or (numbers != np.round(numbers)).any():
        return False
    return bool(_NAMES_A_KEY.search(column.name))


def _fit_number(name: str, cells: Floats, subjects: Index) -> NumberColumn:
    known = ~np.isnan(cells)
    if np.count_nonzero(np.bincount(subjects[known])) < FEWEST_SUBJECTS:
        return NumberColumn(name=name)
    mean, std = float(cells[known].mean()), float(cells[known].std())
    if cells[known].min() == cells[known].max() or std == 0:
        return NumberColumn(name=name, mean=mean)
    # Exact figures from before and after a deletion would give the deleted values away.
    digits = 1 - math.floor(math.log10(std))
    return NumberColumn(name=name, mean=round(mean, digits), std=round(std, digits))


def _common_categories(values: pa.Array, subjects: Index) -> list[str]:
    encoded = values.fill_null("").dictionary_encode()
    count = len(encoded.dictionary)
    pairs = np.unique(subjects * count + np.asarray(encoded.indices))
    holders = np.bincount(pairs % count, minlength=count)
    commonest = np.argsort(-holders, kind="stable")[:MOST_CATEGORIES]
    kept = commonest[holders[commonest] >= FEWEST_SUBJECTS]
    return sorted(encoded.dictionary.take(kept).to_pylist())


def plain_columns(dataset: PreparedDataset) -> list[Column]:
    """Return unscaled columns in the file's order, for an upload without `input.columns`."""
    if not (features := dataset.summary.features):
        raise InvalidInput("The table has subjects and no feature. Name them in `input.columns`.")
    if others := [feature.name for feature in features if feature.type in ("category", "date")]:
        raise InvalidInput(
            f"The columns {some(others)} are not numbers, and only you know how the model was fed "
            "them. List its inputs, in order, in `input.columns`: a name for a number as it is, "
            '{"name", "mean", "std"} for a scaled one, {"name", "categories"} for a category.'
        )
    return [NumberColumn(name=feature.name) for feature in features]


def encoded(dataset: PreparedDataset, columns: list[Column]) -> PreparedDataset:
    """Return a view of the dataset whose `inputs` are what a model with these columns sees."""
    view = copy.copy(dataset)
    view.inputs = cast(NDArray[Any], EncodedInputs(dataset, columns))
    view.summary = dataset.summary.model_copy(update={"input_shape": [view.inputs.shape[1]]})
    return view


def encoding_warnings(dataset: PreparedDataset, columns: list[Column]) -> list[str]:
    """Check every row against the columns, and return warnings, which quote no cell.

    Raises `InvalidInput` for values that have no encoding.
    """
    stored = SourceCells(dataset, columns)
    features = stored.sources
    listed = {
        number: category_cells(dataset, features[number], column)
        for number, column in enumerate(columns)
        if isinstance(column, CategoryColumn)
    }
    odd = np.zeros(len(columns), dtype=np.int64)
    for rows in slices(dataset):
        cells = stored[rows]
        for number, position in enumerate(stored.positions):
            column = cells[:, position]
            if number in listed:
                odd[number] += (~np.isin(column.view(np.uint64), listed[number][0])).sum()
            else:
                odd[number] += np.isnan(column).sum()

    filled, unlisted, unmatched = [], [], []
    for item, count in zip(columns, odd.tolist(), strict=True):
        if not count:
            continue
        if isinstance(item, NumberColumn):
            filled += [item.name] if item.fill is None else []
        elif item.unknown is None and item.encoding == "index":
            raise InvalidInput(
                f"In {count} rows, {item.name!r} has a value that its `categories` lack. List "
                'them all ("" is a missing value), or give their position as `unknown`.'
            )
        elif count == len(dataset):
            unmatched.append(item.name)
        elif item.unknown is None:
            unlisted.append(f"{item.name!r} ({count} rows)")
    # The dataset reads several of these columns' categories as one missing value.
    merged = [
        features[number].name
        for number, (bits, places) in listed.items()
        if features[number].missing and len(set(places[np.isnan(bits.view(np.float64))])) > 1
    ]
    warnings = []
    if merged:
        warnings.append(
            f'The `categories` of {some(merged)} tell marks such as "?" from an empty cell, but '
            'the dataset reads both as missing. If it has both, add it again with "missing": [].'
        )
    if unmatched:
        warnings.append(f"No row has any of the `categories` of {some(unmatched)}. Check them.")
    if filled:
        warnings.append(f"Missing values in {some(filled)} count as the `mean`, without a `fill`.")
    if unlisted:
        warnings.append(f"Values outside the `categories` become zeros: {', '.join(unlisted)}.")
    return warnings
