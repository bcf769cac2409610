"""Runs a preprocessor on made-up rows, and compares its output with that of its translation."""

import importlib
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unlearnd.client.preprocessors.features import MISSING, InputColumn, inexpressible, text_of
from unlearnd.contracts.architectures import Preprocessing
from unlearnd.contracts.columns import Column, NumberColumn

_ROWS_PER_BATCH = 256


def compare_outputs(fitted: Any, sources: list[InputColumn], described: Preprocessing) -> None:
    """Raises unless both agree on every category, and on missing, unknown and far-off values."""
    columns = described.columns or []
    numbers = {column.name: column for column in columns if isinstance(column, NumberColumn)}
    values = {source.name: _values_to_try(source, numbers.get(source.name)) for source in sources}
    names = [column.name for column in columns for _ in range(column.width)]
    count = max(map(len, values.values()))
    for start in range(0, count, _ROWS_PER_BATCH):
        rows = range(start, min(count, start + _ROWS_PER_BATCH))
        table = {name: [own[row % len(own)] for row in rows] for name, own in values.items()}
        ours = np.hstack([_encoded(column, table[column.name]) for column in columns])
        ours = (ours - (described.mean or 0)) / (described.std or 1)
        theirs = _transformed(fitted, table)
        if theirs.shape != ours.shape:
            raise inexpressible(f"all {theirs.shape[1]} outputs of the {type(fitted).__name__}")
        # No model is trained on NaN, so rows that would give it are not in the dataset.
        differs = ~np.isclose(ours, theirs, rtol=1e-4, atol=1e-4) & ~np.isnan(theirs)
        if differs.any():
            row, output = np.argwhere(differs)[0]
            raise inexpressible(
                f"what the {type(fitted).__name__} makes of the value "
                f"{text_of(table[names[output]][row])!r} of {names[output]!r}"
            )


def _values_to_try(source: InputColumn, number: NumberColumn | None) -> list[Any]:
    if not source.categories:
        mean, std = (number.mean, number.std) if number else (0.0, 1.0)
        return [mean + step * std for step in (0.5, -7.25, 11.0)] + source.missing
    known = [value for value in source.categories if text_of(value) != MISSING] or [0]
    if not source.takes_unknown:
        return source.categories + source.missing
    if any(isinstance(value, str) for value in known):
        return [*source.categories, *source.missing, "\0 unknown"]
    is_number = np.asarray(known).dtype.kind in "iuf"
    return source.categories + source.missing + ([max(known) + 1] if is_number else [])


def _transformed(fitted: Any, table: dict[str, list[Any]]) -> NDArray[np.float64]:
    if hasattr(fitted, "feature_names_in_"):
        rows = importlib.import_module("pandas").DataFrame(table)
    else:
        has_text = any(isinstance(cell, str) for cells in table.values() for cell in cells)
        rows = np.array(list(table.values()), dtype=object if has_text else float).T
    try:
        with warnings.catch_warnings(action="ignore"):  # about the unknown categories
            output = fitted.transform(rows)
        return np.asarray(output.toarray() if hasattr(output, "toarray") else output, dtype=float)
    except (ValueError, TypeError) as error:
        what = f"the {type(fitted).__name__}, which gave no numbers for made-up rows ({error})"
        raise inexpressible(what) from error


def _encoded(column: Column, values: list[Any]) -> NDArray[np.float64]:
    texts = list(map(text_of, values))
    if isinstance(column, NumberColumn):
        fill = column.mean if column.fill is None else column.fill
        numbers = [value if text else fill for value, text in zip(values, texts, strict=True)]
        return np.asarray((np.array(numbers, dtype=float)[:, None] - column.mean) / column.std)
    listed = column.positions()
    positions = np.array([listed.get(text, column.unknown) for text in texts], dtype=float)[:, None]
    one_hot = (positions == np.arange(column.width)).astype(float)
    return np.asarray(positions if column.encoding == "index" else one_hot)
