"""Writes the files of a prepared dataset, a batch of rows at a time."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.lib import format as npy
from numpy.typing import DTypeLike, NDArray

from unlearnd.contracts.datasets import RowCounts
from unlearnd.data.arrays import Hashes, Mask
from unlearnd.data.cells import hashes
from unlearnd.data.dataset import (
    INPUTS_FILE,
    ROWS_FILE,
    SPLITS,
    SUMMARY_FILE,
    PreparedDataset,
    Summary,
    stored_name,
)
from unlearnd.data.other_parties import other_parties_warning

UNCOUNTED = RowCounts(train=0, val=0, test=0)


@contextmanager
def inputs_file(folder: Path, dtype: DTypeLike, shape: tuple[int, ...]) -> Iterator[IO[bytes]]:
    """Create the `.npy` file of inputs and write its header. The caller appends rows in C order."""
    with (folder / INPUTS_FILE).open("wb") as file:
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
        npy.write_array_header_1_0(file, header)
        yield file


def append_inputs(rows: NDArray[Any], file: IO[bytes]) -> Hashes:
    """Append rows to the file of inputs, and hash each, so that exact copies can be found."""
    rows = np.ascontiguousarray(rows)
    file.write(rows.data)
    return hashes(row.data for row in rows)


def append_texts(columns: list[list[bytes]], content: IO[bytes], inputs: IO[bytes]) -> Hashes:
    """Append each row's texts to `content` and their spans to `inputs`, and hash the rows."""
    rows = list(zip(*columns, strict=True))
    texts = [text for row in rows for text in row]
    ends = content.tell() + np.cumsum([0, *map(len, texts)], dtype=np.int64)
    inputs.write(np.stack([ends[:-1], ends[1:]], axis=1).tobytes())
    content.writelines(texts)
    return hashes(b"\xff".join(row) for row in rows)  # a byte that UTF-8 never holds


def write_rows(folder: Path, batches: Iterator[Mapping[str, Any]]) -> None:
    """Write the row table from one or more batches of columns."""
    tables = (pa.table(dict(batch)) for batch in batches)
    first = next(tables)
    with pq.ParquetWriter(folder / ROWS_FILE, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def finish(folder: Path, draft: Summary) -> PreparedDataset:
    """Add row counts, missing counts and leak warnings to the summary, and open the dataset."""
    path = folder / SUMMARY_FILE
    path.write_text(draft.model_dump_json(), encoding="utf-8")
    dataset = PreparedDataset(folder)
    counts = {split: dataset.class_counts(dataset.split(split)) for split in SPLITS}
    nulls = _null_counts(folder / ROWS_FILE)
    counted = {
        "rows": RowCounts(**{split: int(dataset.split(split).sum()) for split in SPLITS}),
        "class_rows": {
            name: RowCounts(**{split: int(counts[split][target]) for split in SPLITS})
            for target, name in enumerate(draft.classes)
            if draft.task != "regression"
        },
        "columns": [
            column.model_copy(update={"missing": nulls[stored_name(column)]})
            for column in draft.columns
        ],
        "warnings": draft.warnings + _leaks(dataset) + other_parties_warning(dataset),
    }
    path.write_text(draft.model_copy(update=counted).model_dump_json(), encoding="utf-8")
    return PreparedDataset(folder)


def _null_counts(path: Path) -> dict[str, int]:
    metadata = pq.read_metadata(path)
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    return {
        name: sum(group.column(position).statistics.null_count for group in groups)
        for position, name in enumerate(metadata.schema.to_arrow_schema().names)
    }


def _leaks(dataset: PreparedDataset) -> list[str]:
    """Return warnings if held-out rows are lacking, or share inputs or ids with other splits."""
    train = dataset.train
    if train.all():
        return [
            "There are no held-out rows, so few checks can be made. Add test rows or, for a "
            'model that the service trains, send "holdout": "auto".'
        ]
    warnings = []
    fingerprints = np.asarray(dataset.column("fingerprint"))
    trained = np.sort(fingerprints[train])
    # Where most rows have a copy anyway, as ratings of the same film do, a copy shows no leak.
    are_distinct = 2 * np.count_nonzero(trained[1:] == trained[:-1]) < len(trained)
    if are_distinct and (copies := int(_found_in(fingerprints[~train], trained).sum())):
        warnings.append(f"{copies} held-out rows are exact copies of training rows.")
    if shared := _shared_ids(dataset):
        warnings.append(f"{shared} ids stand in more than one split; a rule selects them in each.")
    return warnings


def _found_in(values: Hashes, ordered: Hashes) -> Mask:
    """Test membership in a sorted array. `np.isin` takes several times the memory."""
    return np.searchsorted(ordered, values, "right") > np.searchsorted(ordered, values, "left")


def _shared_ids(dataset: PreparedDataset) -> int:
    """Count ids that recur in another split.

    Ids are unique within a split, so only the held-out ones need a hash table.
    """
    ids = dataset.column("id")
    held_out = ids.filter(~dataset.train)
    distinct = held_out.unique()
    also_trained = np.asarray(pc.is_in(ids, value_set=distinct)) & dataset.train
    return len(held_out) - len(distinct) + int(also_trained.sum())
