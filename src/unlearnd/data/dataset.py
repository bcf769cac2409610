"""A prepared dataset: a row table, a memory-mapped input array and a summary, in one folder."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import ArrayLike, DTypeLike, NDArray
from pydantic import BaseModel, model_validator

from unlearnd.contracts.base import TaskName
from unlearnd.contracts.datasets import TEXT_ROLES, ColumnInfo, InputArray, Kind, RowCounts
from unlearnd.data.arrays import Index, Mask
from unlearnd.data.people import MAY_CHANGE, person_id

SPLITS = ("train", "val", "test")
ROWS_FILE, INPUTS_FILE, SUMMARY_FILE = "rows.parquet", "inputs.npy", "summary.json"
TEXTS_FILE = "texts.bin"
TAGGED_FILE, AS_STORED_FILE = "tagged.npy", "as_stored.bin"  # see `rotation`
ROWS_A_BATCH = 2**15


class Summary(BaseModel):
    """Describes a prepared dataset: its kind, classes, columns and row counts."""

    format: int = 1
    kind: Kind
    task: TaskName = "classification"
    read_as: dict[str, str] = {}
    rows: RowCounts
    classes: list[str]
    """A name for each output position."""
    labels: list[str]
    """How the user's file writes the label of each output position."""
    class_rows: dict[str, RowCounts] = {}
    columns: list[ColumnInfo] = []
    """The columns of a table, or of a picture folder's metadata."""
    list_columns: list[str] = []
    """Of a dataset without labels: the columns whose texts are JSON lists."""
    has_messages: bool = False
    """Whether a row's texts are JSON lists of messages, followed by its chat template's options."""
    missing_marks: list[str] = []
    """The texts that were read as a missing category."""
    input_shape: list[int]
    stored_shape: list[int] | None = None
    """Set if some pictures have a rotation tag: a row's shape where the tags are ignored."""
    ids_from_index: bool = False
    """Whether the ids are a DataFrame's index, which may be only an earlier file's positions."""
    input_arrays: list[InputArray] = []
    """The arrays that each row holds flattened and side by side, if there are several."""
    pictures: bool
    """Pictures are stored as uint8 NHWC, and reach a model as NCHW floats from 0 to 1."""
    warnings: list[str]

    @model_validator(mode="before")
    @classmethod
    def _kind_of_arrays(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Fill in `kind` for older summaries, which lack it and are all of `.npz` files."""
        return {"kind": "pictures" if fields.get("pictures") else "arrays"} | fields

    @property
    def features(self) -> list[ColumnInfo]:
        """The columns that a model may see, in the order of a row's cells."""
        return [column for column in self.columns if column.role == "feature"]

    @property
    def subject_columns(self) -> list[str]:
        """The row table's columns that name people."""
        last = max((column.subject_position for column in self.columns), default=0)
        return list(map(subject_column, range(last + 1)))


def subject_column(position: int) -> str:
    """Return the row table's name for one of the columns that `subject` lists."""
    return f"subject:{position}" if position else "subject"


def stored_name(column: ColumnInfo) -> str:
    """Return the row table's name for a user's column.

    A prefix keeps it from clashing with built-in columns such as `target`. A label that is no
    class keeps its name too, since there may be several.
    """
    if column.role == "subject":
        return subject_column(column.subject_position)
    is_class = column.role == "label" and column.type == "category"
    own = is_class or column.role in ("id", "split")
    return column.role if own else f"column:{column.name}"


class PreparedDataset:
    """Reads a prepared dataset from its folder, each column when it is first used.

    Rows are addressed by their position in the row table.

    The table's columns: `id`, `subject`, `split`, `label` (as the user wrote it), `target`
    (see `targets`), `fingerprint` (a hash of the input, to find exact copies), and the
    user's other columns, each under its `stored_name`.

    A table's `inputs` hold a float64 cell for each feature (see `cells`), and reach a model
    through `features.encoding.encoded`. A text dataset's hold each text's byte span in its file.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.summary = Summary.model_validate_json((folder / SUMMARY_FILE).read_bytes())

    def __len__(self) -> int:
        rows = self.summary.rows
        return rows.train + rows.val + rows.test

    def column(self, name: str) -> pa.Array:
        """Read one column of the row table."""
        [column] = self.columns([name])
        return column

    def columns(self, names: Iterable[str]) -> Iterator[pa.Array]:
        """Yield the named columns of the row table, one at a time."""
        with self.column_reader() as read:
            yield from map(read, names)

    @contextmanager
    def column_reader(self) -> Iterator[Callable[[str], pa.Array]]:
        """Open the row table once. Opening a wide table takes longer than reading a column."""
        with pq.ParquetFile(self.folder / ROWS_FILE) as table:
            yield lambda name: table.read(columns=[name]).column(0).combine_chunks()

    def batches(self, *names: str, rows: int = ROWS_A_BATCH) -> Iterator[pa.RecordBatch]:
        """Yield the named columns in batches, so that memory does not grow with the table."""
        with pq.ParquetFile(self.folder / ROWS_FILE) as table:
            yield from table.iter_batches(rows, columns=names, use_threads=False)

    def _numbers(
        self, name: str, dtype: DTypeLike, convert: Callable[[pa.Array], ArrayLike] = np.asarray
    ) -> NDArray[Any]:
        numbers, done = np.empty(pq.read_metadata(self.folder / ROWS_FILE).num_rows, dtype), 0
        for batch in self.batches(name):
            numbers[done : done + len(batch)] = convert(batch.column(0))
            done += len(batch)
        return numbers

    @cached_property
    def inputs(self) -> NDArray[Any]:
        """The inputs of all rows, memory-mapped."""
        mapped: NDArray[Any] = np.load(self.folder / INPUTS_FILE, mmap_mode="r")
        return mapped

    @property
    def texts_a_row(self) -> int:
        """How many texts each row has: 2 for pairs, and 0 unless this is a `text` dataset."""
        summary = self.summary
        return sum(column.role in TEXT_ROLES for column in summary.columns) + summary.has_messages

    def texts(self, index: Index, part: int = 0) -> list[str]:
        """Return the texts of the given rows of a `text` dataset. `part` 1 is a pair's second."""
        content, spans = self._text_bytes, self.inputs[index, 2 * part : 2 * part + 2].tolist()
        return [str(content[start:end], "utf-8") for start, end in spans]

    def review(self, rows: Index) -> list[str]:
        """Return warnings of what a model's view of the dataset leaves out of these rows."""
        return []

    @cached_property
    def _text_bytes(self) -> memoryview:
        path = self.folder / TEXTS_FILE
        return np.memmap(path, mode="r").data if path.stat().st_size else memoryview(b"")

    @cached_property
    def targets(self) -> NDArray[Any]:
        """Each row's class, as an int64 output position.

        For `multilabel` and `regression`, float32 values of shape (rows, outputs).
        """
        if self.summary.task == "classification":
            return self._numbers("target", np.int64)
        if not (width := len(self.summary.classes)):
            return np.zeros((len(self), 0), np.float32)
        return self._numbers(
            "target",
            (np.float32, (width,)),
            lambda lists: np.asarray(lists.flatten()).reshape(-1, width),
        )

    def class_counts(self, rows: Mask | Index) -> Index:
        """Count the given rows of each class: a label's positives, and zeros for regression."""
        width = len(self.summary.classes)
        if self.summary.task == "classification":
            return np.bincount(self.targets[rows], minlength=width)
        if self.summary.task == "multilabel":
            return np.asarray(np.count_nonzero(self.targets[rows], axis=0), dtype=np.int64)
        return np.zeros(width, dtype=np.int64)

    def emptied_classes(self, drop: Mask) -> Index:
        """Return the classes, or a multi-label dataset's labels, that only `drop` rows have."""
        return np.flatnonzero((self.class_counts(drop) > 0) & (self.class_counts(~drop) == 0))

    @cached_property
    def people(self) -> list[pa.Array]:
        """For each subject column, the `person_id` in each row. The table keeps them as written."""
        return list(map(person_ids, self.columns(self.summary.subject_columns)))

    @cached_property
    def subject_codes(self) -> Index:
        """Each row's first subject as an integer. A row without one is a subject of its own."""
        return subject_codes(self.column("subject"))

    @cached_property
    def _splits(self) -> NDArray[np.int8]:
        return self._numbers("split", np.int8, lambda names: positions_in(names, list(SPLITS)))

    def split(self, name: str) -> Mask:
        """Return the mask of the rows in the split `train`, `val` or `test`."""
        return np.asarray(self._splits == SPLITS.index(name))

    @cached_property
    def train(self) -> Mask:
        """The mask of the training rows."""
        return self.split("train")

    @cached_property
    def test(self) -> Mask:
        """The mask of the rows that results are reported on: test rows, else validation rows."""
        return self.split("test" if self.summary.rows.test else "val")

    def training_ids_are_positions(self) -> bool:
        """Return whether each training row's id is its position in the row table."""
        start = 0
        for batch in self.batches("id"):
            trained = np.flatnonzero(self.train[start : start + len(batch)])
            if not batch.column(0).take(trained).equals(pa.array(start + trained).cast("string")):
                return False
            start += len(batch)
        return True

    def sha256(self) -> str:
        """Hash the rows' inputs, ids, subjects, splits and targets.

        The file format plays no part, so the same rows in another upload have the same digest.
        """
        content = TEXTS_FILE if self.summary.kind == "text" else INPUTS_FILE
        with (self.folder / content).open("rb") as inputs:
            digest = hashlib.file_digest(inputs, "sha256")
        if self.summary.kind == "text":
            digest.update(self.inputs.data)
        for name in (TAGGED_FILE, AS_STORED_FILE) if self.summary.stored_shape else ():
            with (self.folder / name).open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        task = self.summary.task
        keys = ["id", *self.summary.subject_columns, "split"]
        for name in (*keys, *(["target"] if task == "classification" else [])):
            # This hashes the `repr` of the column's list of values, without holding that list.
            for number, batch in enumerate(self.batches(name)):
                items = repr(batch.column(0).to_pylist())[1:-1]
                digest.update(f"{', ' if number else '['}{items}".encode())
            digest.update(b"]")
        if task != "classification":
            digest.update(task.encode())
            digest.update(self.targets.tobytes())
        if self.summary.has_messages:
            digest.update(b"messages")
        for array in self.summary.input_arrays:
            digest.update(repr((array.shape, array.integers)).encode())
        return digest.hexdigest()


def positions_in(column: pa.Array, values: list[str]) -> Index:
    """Return the position of each row's text in `values`, or -1 if it is not there."""
    found = pc.index_in(column, value_set=pa.array(values, pa.string()))
    return np.array(found.fill_null(-1), dtype=np.int64)


def person_ids(written: pa.Array) -> pa.Array:
    """Return the `person_id` of each text, and null for a blank one."""
    may_change = pc.match_substring_regex(written, MAY_CHANGE).fill_null(False)
    if not may_change.true_count:
        return written
    odd = written.filter(may_change).dictionary_encode()
    ids = pa.array([person_id(text) or None for text in odd.dictionary.to_pylist()], written.type)
    return pc.replace_with_mask(written, may_change, ids.take(odd.indices))


def subject_codes(subjects: pa.Array) -> Index:
    """Number the people from 0. Each row without a subject gets a number of its own."""
    encoded = person_ids(subjects).dictionary_encode()
    codes = np.array(encoded.indices.fill_null(-1), dtype=np.int64)
    missing = codes < 0
    codes[missing] = len(encoded.dictionary) + np.arange(missing.sum())
    return codes
