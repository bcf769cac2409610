"""Reads Parquet."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from unlearnd.contracts.datasets import INDEX_COLUMN, ReadOptions
from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data.ingest.archives import DiskBudget
from unlearnd.data.ingest.formats import Source
from unlearnd.data.ingest.tables import huggingface
from unlearnd.data.ingest.tables.raw import RawBatch, RawTable, rows_a_batch
from unlearnd.data.names import Names, capital

_LISTS_A_BATCH = 256


@contextmanager
def _opened(source: Source) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(source.path, buffer_size=2**16, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InvalidInput(
            f"{capital(source.title)} cannot be read as Parquet ({error}). Export it again."
        ) from error


def read_parquet(source: Source, options: ReadOptions, disk: DiskBudget) -> RawTable:
    """Read a Parquet file as text columns, with structs flattened and pictures set apart.

    Lists are left out, except those of labels or pixels, or where there are no labels. They are
    written as in JSON.
    """
    with _opened(source) as file:
        metadata, pictures = file.metadata, huggingface.picture_columns(file)
        schema = _flat(pa.Table.from_batches([], file.schema_arrow)).schema
        class_names = huggingface.class_names(file.schema_arrow)
        levels = _pandas_index(file)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    unpacked = sum(group.total_byte_size for group in groups)
    disk.check(max(unpacked, metadata.num_rows * len(schema)), source.title)
    labels = set(map(Names(schema.names).find, options.named("label")))
    pixels = options.picture_size and not pictures
    lists = [
        field.name
        for field in schema
        if pa.types.is_nested(field.type) and not (field.name in labels or pixels)
    ]
    kept_lists = set(lists) if options.is_unlabelled else set()
    lists = [name for name in lists if name not in kept_lists]
    skipped = {*lists, *pictures.values()}
    names = [name for name in schema.names if name not in skipped]
    numbered = [n for n, name in enumerate(names) if name in labels and name in class_names]
    warnings = [f"The columns {some(lists)} hold lists, and were left out."] if lists else []
    stored = [level for level in levels if level in names]
    is_indexed = bool(levels) and all(isinstance(n, range) or n in names for n in levels)

    def index_of(columns: list[pa.Array], start: int) -> pa.Array:
        parts = (
            pa.array(level[start : start + len(columns[0])], pa.int64()).cast(pa.string())
            if isinstance(level, range)
            else columns[names.index(level)].fill_null("")
            for level in levels
        )
        return pc.binary_join_element_wise(*parts, "/")

    def batches() -> Iterator[RawBatch]:
        done, unlabelled = 0, 0
        with _opened(source) as file:
            size = _LISTS_A_BATCH if pixels else rows_a_batch(len(schema))
            wanted = names if pictures else None
            for batch in file.iter_batches(size, columns=wanted, use_threads=False):
                table = _flat(pa.table(batch))
                kept = (n for n, name in enumerate(table.column_names) if name not in skipped)
                columns = [
                    _as_json(table.column(n))
                    if table.column_names[n] in kept_lists
                    else _column(table, n, source)
                    for n in kept
                ]
                columns += [index_of(columns, done)] if is_indexed else []
                rows = np.ones(len(table), dtype=bool)
                for n in numbered:  # Hugging Face's mark for a row without a label
                    rows &= np.asarray(pc.not_equal(columns[n], "-1").fill_null(True))
                yield RawBatch(np.flatnonzero(rows) + done + 1, [c.filter(rows) for c in columns])
                done, unlabelled = done + len(table), unlabelled + int((~rows).sum())
        if unlabelled:
            warnings.append(f"{unlabelled} rows of {source.title} were left out: -1 is no label.")

    seen = _pictures_seen(pictures, options, source)
    return RawTable(
        [*names, INDEX_COLUMN] if is_indexed else names,
        batches(),
        {"format": "parquet"},
        "row",
        warnings,
        class_names,
        seen,
        list(pictures),
        stored,
        lists=kept_lists,
    )


def _pandas_index(file: pq.ParquetFile) -> list[Any]:
    """Return the index that pandas reads from the file, as columns' names or as a range.

    A range from 0 is left out, since each shard of a table has one.
    """
    schema = file.schema_arrow
    try:
        levels = (schema.pandas_metadata or {}).get("index_columns", [])
        levels = [
            n if isinstance(n, str) else range(n["start"], n["stop"], n["step"]) for n in levels
        ]
        counted = [n for n in levels if isinstance(n, range)]
        is_stale = any(len(level) != file.metadata.num_rows for level in counted)
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
        return []
    is_plain = levels == [range(file.metadata.num_rows)]
    return [] if is_stale or is_plain or b"huggingface" in (schema.metadata or {}) else levels


def _pictures_seen(pictures: dict[str, str], options: ReadOptions, source: Source) -> str | None:
    ignored = set(map(Names(pictures).find, options.ignore or []))
    reads_texts = options.text or options.generates
    seen = [] if reads_texts else [name for name in pictures if name not in ignored]
    if len(seen) > 1:
        raise InvalidInput(
            f"{capital(source.title)} has pictures in {some(seen)}. List all but the model's "
            "input in `ignore`."
        )
    return pictures[seen[0]] if seen else None


def stored_pictures(source: Source, column: str) -> Iterator[bytes | None]:
    """Yield the picture file in each row of a column."""
    with _opened(source) as file:
        yield from huggingface.contents(file, column)


def _flat(table: pa.Table) -> pa.Table:
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return table


def _column(table: pa.Table, position: int, source: Source) -> pa.Array:
    try:
        return _as_text(table.column(position).combine_chunks())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InvalidInput(
            f"The column {table.column_names[position]!r} of {source.title} holds neither numbers "
            "nor UTF-8 text. Remove it."
        ) from error


def _as_json(lists: pa.ChunkedArray) -> pa.Array:
    rows = lists.to_pylist()
    if "arrow.json" in str(lists.type):
        rows = [_with_json_parsed(row, lists.type) for row in rows]
    written = (row if row is None else json.dumps(row, default=str) for row in rows)
    return pa.array(written, pa.string())


def _with_json_parsed(value: Any, type: pa.DataType) -> Any:
    """Parse the parts that Hugging Face stores as JSON, because their keys or types vary."""
    if value is None:
        return None
    if isinstance(type, pa.JsonType):
        return json.loads(value)
    if pa.types.is_struct(type):
        return {field.name: _with_json_parsed(value[field.name], field.type) for field in type}
    if pa.types.is_list(type) or pa.types.is_large_list(type):
        return [_with_json_parsed(item, type.value_type) for item in value]
    return value


def _as_text(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_nested(column.type):
        items = iter(_as_text(column.flatten()).to_pylist())
        lengths = pc.list_value_length(column).to_pylist()
        lists = (None if n is None else list(islice(items, n)) for n in lengths)
        written = (row if row is None else json.dumps(row, ensure_ascii=False) for row in lists)
        return pa.array(written, pa.string())
    if isinstance(column, pa.UuidArray):
        return pa.array([value and str(value) for value in column.to_pylist()], pa.string())
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float32()) if pa.types.is_float16(column.type) else column
        # pandas turns ids into floats as soon as one is missing. They must not end as 1.2e+10.
        whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 1e15))
        digits = pc.if_else(whole, column, 0).cast(pa.int64(), safe=False).cast(pa.string())
        rest = pc.if_else(pc.or_(whole, pc.is_nan(column)), None, column).cast(pa.string())
        return pc.if_else(whole, digits, rest)
    return column.cast(pa.string())
