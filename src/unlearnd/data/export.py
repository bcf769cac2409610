"""Writes some of a dataset's rows as its owner knows them: one file for each split.

Reading a table made its ids text and its numbers floats. Those that are whole numbers in all the
written rows become integers again. Nothing that is written depends on the other rows.
"""

import json
import math
import zipfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.lib import format as npy
from numpy.typing import NDArray

from unlearnd.data.arrays import Index, Mask
from unlearnd.data.dataset import ROWS_A_BATCH, SPLITS, PreparedDataset, stored_name

_WHOLE = r"^(0|-?[1-9][0-9]{0,17})$"
_BYTES_A_CHUNK = 2**24


def write_splits(dataset: PreparedDataset, keep: Mask, folder: Path) -> None:
    """Write the `keep` rows in their order, as `train.parquet` or `train.npz` and so on."""
    if dataset.summary.kind in ("table", "text"):
        _write_tables(dataset, keep, folder)
    else:
        _write_arrays(dataset, keep, folder)


def _columns(dataset: PreparedDataset, keep: Mask) -> dict[str, tuple[str, pa.DataType]]:
    """Return each column's name in the row table and its own type, by its own name."""
    summary = dataset.summary
    stored = {column.name: stored_name(column) for column in summary.columns}
    has_subjects = dataset.column("subject").filter(keep).is_valid().true_count
    keys = ["id", "subject"] if has_subjects else ["id"]
    stored = {key: key for key in keys if key not in stored.values()} | stored
    labels = {column.name for column in summary.columns if column.role == "label"}
    as_stored = labels if summary.task == "regression" else set()
    types = {}
    with dataset.column_reader() as read:
        for name, source in stored.items():
            values = read(source).filter(keep)
            if name in summary.list_columns:
                types[name] = _type_of_lists(values)
            else:
                is_key = not source.startswith("column:")
                types[name] = values.type if name in as_stored else _narrowest(values, is_key)
    return {name: (stored[name], types[name]) for name in stored}


def _narrowest(values: pa.Array, is_key: bool) -> pa.DataType:
    def every(found: pa.Array) -> bool:
        return bool(pc.all(found).as_py())

    if pa.types.is_floating(values.type):
        is_whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2**53))
        return pa.int64() if every(is_whole) else values.type
    if is_key and pa.types.is_string(values.type):
        if every(pc.match_substring_regex(values, _WHOLE)):
            return pa.int64()
        if every(pc.match_substring_regex(values, "^(true|false)$")):
            return pa.bool_()
    return values.type


def _parsed(texts: pa.Array) -> list[Any]:
    return [json.loads(text) if text else None for text in texts.to_pylist()]


def _type_of_lists(texts: pa.Array) -> pa.DataType:
    """Return the type that holds all of these JSON lists, or else that of their text."""
    runs = (texts[start : start + ROWS_A_BATCH] for start in range(0, len(texts), ROWS_A_BATCH))
    try:
        schemas = [pa.table({"lists": _parsed(run)}).schema for run in runs]
        found = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except (ValueError, TypeError, OverflowError, pa.ArrowException):
        return texts.type
    return found if pa.types.is_list(found) else texts.type


def _write_tables(dataset: PreparedDataset, keep: Mask, folder: Path) -> None:
    columns = _columns(dataset, keep)
    schema = pa.schema({name: type for name, (_, type) in columns.items()})
    kept = {split: keep & dataset.split(split) for split in SPLITS}
    with ExitStack() as stack:
        writers = {
            split: stack.enter_context(pq.ParquetWriter(folder / f"{split}.parquet", schema))
            for split in SPLITS
        }
        done = 0
        for batch in dataset.batches(*dict.fromkeys(source for source, _ in columns.values())):
            for split, writer in writers.items():
                if len(rows := batch.filter(kept[split][done : done + len(batch)])):
                    arrays = [
                        pa.array(_parsed(rows[source]), type)
                        if pa.types.is_list(type)
                        else rows[source].cast(type)
                        for source, type in columns.values()
                    ]
                    writer.write_batch(pa.record_batch(arrays, schema=schema))
            done += len(batch)


def _write_arrays(dataset: PreparedDataset, keep: Mask, folder: Path) -> None:
    others = _beside_the_inputs(dataset, keep)
    for split in SPLITS:
        own = dataset.split(split)
        with zipfile.ZipFile(folder / f"{split}.npz", "w") as archive:
            _add_inputs(archive, dataset, np.flatnonzero(own & keep), split)
            for name, values in others.items():
                rows = values[own[keep]]
                _add(archive, f"{name}_{split}", len(rows), rows, [rows])


def _beside_the_inputs(dataset: PreparedDataset, keep: Mask) -> dict[str, NDArray[Any]]:
    """Return the kept rows' labels, ids, subjects and other columns, by name."""
    summary = dataset.summary
    arrays = {}
    for name, (source, type) in _columns(dataset, keep).items():
        arrays[name] = _without_objects(dataset.column(source).filter(keep), type)
        if source in ("id", "subject"):
            arrays[source] = arrays[name]
    arrays = {name: values for name, values in arrays.items() if name != "x" and "/" not in name}
    if summary.task == "classification" and summary.read_as.get("format", "npz") == "npz":
        arrays["y"] = np.array(dataset.column("label").filter(keep).to_pylist())
    elif summary.task != "none":
        targets = dataset.targets[keep]
        arrays["y"] = targets[:, 0] if targets.shape[1:] == (1,) else targets
    return arrays


def _without_objects(values: pa.Array, type: pa.DataType) -> NDArray[Any]:
    """Convert a column to an array that loads without pickle. Lists stay JSON."""
    if not (values.null_count or pa.types.is_list(type)):
        values = values.cast(type)
    if values.type in (pa.string(), pa.large_string()):
        return np.array(values.fill_null("").to_pylist(), dtype=str)
    has_gaps = values.type == pa.bool_() and values.null_count
    return np.asarray(values.cast(pa.float64()) if has_gaps else values)


def _add_inputs(
    archive: zipfile.ZipFile, dataset: PreparedDataset, rows: Index, split: str
) -> None:
    inputs, summary = dataset.inputs, dataset.summary
    step = max(1, _BYTES_A_CHUNK // inputs[0].nbytes)

    def add(name: str, cells: slice, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        parts = (rows[at : at + step] for at in range(0, len(rows), step))
        chunks = (inputs[part].reshape(len(part), -1)[:, cells] for part in parts)
        like = np.empty((0, *shape), dtype)
        _add(archive, f"{name}_{split}", len(rows), like, (c.astype(dtype) for c in chunks))

    if not summary.input_arrays:
        is_grey = summary.pictures and inputs.shape[3] == 1
        add("x", slice(None), inputs.shape[1 : 3 if is_grey else None], inputs.dtype)
    start = 0
    for array in summary.input_arrays:
        end = start + math.prod(array.shape)
        dtype = np.dtype(np.int64) if array.integers else inputs.dtype
        add(array.name, slice(start, end), tuple(array.shape), dtype)
        start = end


def _add(
    archive: zipfile.ZipFile,
    name: str,
    rows: int,
    like: NDArray[Any],
    chunks: Iterable[NDArray[Any]],
) -> None:
    """Add an array whose rows are `like` these, without holding all of it in memory."""
    header = {"descr": like.dtype.str, "fortran_order": False, "shape": (rows, *like.shape[1:])}
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        npy.write_array_header_1_0(member, header)
        for chunk in chunks:
            member.write(chunk.tobytes())
