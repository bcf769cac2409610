"""Saves DataFrames, Arrow tables and Hugging Face datasets."""

import importlib
import math
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from unlearnd.contracts.datasets import INDEX_COLUMN
from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.names import Names, tidy

_LIBRARIES = ("pandas", "polars", "pyarrow", "datasets")
_OF_GENERATION = ("prompt", "messages")
_ROWS_PER_BATCH = 1000
_ROWS_OF_A_FRAME = 64


def _library(data: object) -> str | None:
    owners = {cls.__module__.partition(".")[0] for cls in type(data).__mro__}
    return next((name for name in _LIBRARIES if name in owners), None)


def is_table(data: Any) -> bool:
    """Tells whether data has named columns, alone or as the first of a pair with its labels."""
    first = data[0] if isinstance(data, tuple | list) and len(data) == 2 else data
    return _library(first) is not None and any(hasattr(first, n) for n in ("columns", "features"))


def has_any(data: Any, columns: Sequence[str]) -> bool:
    """Tells whether data is a table that has one of these columns."""
    if not is_table(data):
        return False
    names = Names(map(str, _column_names(data[0] if isinstance(data, tuple | list) else data)))
    return any(map(names.find, columns))


def _column_names(table: Any) -> list[Any]:
    return list(table.column_names if hasattr(table, "column_names") else table.columns)


def save(
    data: Any, keys: Mapping[str, Any], options: Mapping[str, Any], stem: Path
) -> tuple[Path, dict[str, Any]]:
    """Saves a table with its labels and keys, and returns its path and implied options."""
    table, labels = data if isinstance(data, tuple | list) else (data, None)
    added = dict(keys)
    implied: dict[str, Any] = {role: role for role in keys}
    if labels is not None:
        added |= (columns := _label_columns(labels))
        implied["label"] = list(columns) if len(columns) > 1 else next(iter(columns))
    if _library(table) == "datasets":
        if not hasattr(table, "__len__"):
            raise InvalidInput(
                "A streaming dataset has no rows in memory. Load it without streaming=True."
            )
        classes = [n for n, feature in table.features.items() if hasattr(feature, "int2str")]
        generates = options.get("task") == "generation" or any(map(options.get, _OF_GENERATION))
        if labels is None and options.get("label") is None and len(classes) == 1 and not generates:
            implied["label"] = classes[0]
    names = _column_names(table)
    for name, values in added.items():
        if name in names:
            raise InvalidInput(
                f"The table has a column {name!r} already. Name that column, or remove it."
            )
        if len(values) != len(table):
            raise InvalidInput(f"The table has {len(table)} rows, and {name!r} {len(values)}.")
    if _library(table) == "pandas":
        if options.get("id") is None:
            added[INDEX_COLUMN] = row_names(table)
        path, index = _save_frame(table, added, stem)
        return path, implied | {"ignore": [*(options.get("ignore") or []), *index] or None}
    return _save_arrow(table, added, stem.with_suffix(".parquet")), implied


def row_names(frame: Any) -> Any:
    """Returns a pandas frame's index, with a `/` between several levels."""
    index = frame.index
    if index.nlevels > 1:
        return ["/".join(map(str, levels)) for levels in index]
    return index if index.dtype.kind in "iuf" else index.astype(str)


def rows_to_keep(data: Any, id: object) -> Any:
    """Copies a few rows of a pandas frame, indexed by their ids. None for any other data."""
    data = data.get("train") if isinstance(data, Mapping) else data
    frame = data[0] if isinstance(data, tuple | list) and len(data) == 2 else data
    if not (is_table(frame) and hasattr(frame, "iloc")):
        return None
    if not (id is None or (isinstance(id, str) and id in frame)):
        return None
    names = frame.index if id is None else frame[id]
    if not names.is_unique or getattr(names, "nlevels", 1) > 1:
        return None
    spread = range(0, len(frame), math.ceil(len(frame) / _ROWS_OF_A_FRAME) or 1)
    places = [n for n in spread if names.dtype.kind in "iu" or _is_plain_text(names.array[n])]
    return frame.iloc[places].set_axis([str(names.array[n]) for n in places]).copy()


def _is_plain_text(name: object) -> bool:
    return isinstance(name, str) and name == tidy(name) != ""


def _label_columns(labels: Any) -> dict[str, Any]:
    if hasattr(labels, "columns"):
        return {str(name): labels[name] for name in labels.columns}
    if len(getattr(labels, "shape", ())) == 2:
        return {f"y{n}": labels[:, n] for n in range(labels.shape[1])}
    return {str(getattr(labels, "name", None) or "label"): labels}


def _as_list(values: Any) -> list[Any]:
    return list(values.tolist() if hasattr(values, "tolist") else values)


def _save_frame(frame: Any, added: dict[str, Any], stem: Path) -> tuple[Path, list[str]]:
    """Saves a pandas frame, and names the columns that were its index, which are no features."""
    for name, values in added.items():
        index = values.index if _library(values) == "pandas" and hasattr(values, "loc") else None
        if index is not None and not index.equals(frame.index) and set(index) == set(frame.index):
            raise InvalidInput(
                f"{name!r} has the table's index in another order. Sort it with "
                ".loc[table.index] or, to match rows by position, pass its .to_numpy()."
            )
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    frame = (frame.reset_index(levels) if levels else frame).rename(columns=str)
    frame = frame.assign(**{name: _as_list(values) for name, values in added.items()})
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise InvalidInput(f"The table has two columns {repeated!r}. Rename one.")
    if find_spec("pyarrow") is None:
        frame.to_csv(path := stem.with_suffix(".csv"), index=False)
    else:
        arrow, parquet = map(importlib.import_module, ("pyarrow", "pyarrow.parquet"))
        columns = {name: _arrow_column(arrow, frame[name]) for name in frame}
        parquet.write_table(arrow.table(columns), path := stem.with_suffix(".parquet"))
    return path, list(map(str, levels))


def _arrow_column(arrow: Any, column: Any) -> Any:
    """Converts a column, as text if it mixes types or has one of pandas' own, such as intervals."""
    try:
        array = arrow.array(column.sparse.to_dense() if hasattr(column, "sparse") else column)
        if not isinstance(getattr(array, "dictionary", array), arrow.ExtensionArray):
            return array
    except (arrow.ArrowException, TypeError, OverflowError):
        pass
    return arrow.array(list(map(str, column)), mask=column.isna().to_numpy())


def _save_arrow(table: Any, added: dict[str, Any], path: Path) -> Path:
    arrow, parquet = map(importlib.import_module, ("pyarrow", "pyarrow.parquet"))
    extra = {name: arrow.array(_as_list(values)) for name, values in added.items()}
    if _library(table) == "datasets":
        # A picture may be only a path on this machine, so its bytes are put in.
        embed = importlib.import_module("datasets.table").embed_table_storage
        rows = table.with_format("arrow")
        starts = range(0, max(len(table), 1), _ROWS_PER_BATCH)
        batches = (embed(rows[start : start + _ROWS_PER_BATCH]) for start in starts)
        schema = table.features.arrow_schema
    else:
        whole = table.to_arrow() if hasattr(table, "to_arrow") else arrow.table(table)
        batches = (batch for batch in [whole])
        schema = whole.schema
    for name, values in extra.items():
        schema = schema.append(arrow.field(name, values.type))
    done = 0
    with parquet.ParquetWriter(path, schema) as writer:
        for batch in batches:
            own = [values.slice(done, len(batch)) for values in extra.values()]
            writer.write_table(arrow.Table.from_arrays([*batch.columns, *own], schema=schema))
            done += len(batch)
    return path
