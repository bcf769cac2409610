"""Reads a user's files once, into a prepared dataset."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from unlearnd.contracts.datasets import RowCounts
from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data import dataset as stored
from unlearnd.data.arrays import Index
from unlearnd.data.dataset import SPLITS, PreparedDataset, Summary
from unlearnd.data.holdout import split_rows
from unlearnd.data.inputs import write_inputs
from unlearnd.data.labels import assign_positions, whole_numbers_or_text
from unlearnd.data.npz import StoredArray, list_arrays

_Arrays = dict[str, StoredArray]
_KNOWN = {"classes"} | {f"{part}_{s}" for part in ("x", "y", "id", "subject") for s in SPLITS}


def prepare_dataset(
    file: Path,
    folder: Path,
    *,
    test_file: Path | None = None,
    classes: list[str] | None = None,
    holdout: bool = False,
) -> PreparedDataset:
    arrays, warnings = _collect(file, test_file)
    sizes = _split_sizes(arrays)
    if holdout and list(sizes) != ["train"]:
        raise InvalidInput("The data already has held-out rows. Leave `holdout` out.")

    labels = _labels(arrays, sizes)
    if classes is None and "classes" in arrays:
        classes = whole_numbers_or_text(arrays["classes"].read(), "classes").astype(str).tolist()
    labelling = assign_positions(labels, classes)
    ids = pa.concat_arrays([_ids(arrays, split, rows) for split, rows in sizes.items()])
    subjects = pa.concat_arrays(
        [_texts(arrays, f"subject_{split}", rows) for split, rows in sizes.items()]
    )
    if holdout:
        splits = split_rows(labelling.targets, stored.subject_codes(subjects))
    else:
        splits = np.repeat([SPLITS.index(split) for split in sizes], list(sizes.values()))

    folder.mkdir(parents=True, exist_ok=True)
    inputs = write_inputs([arrays[f"x_{split}"] for split in sizes], folder / stored.INPUTS_FILE)
    table = {
        "id": ids,
        "subject": subjects,
        "split": pa.array(SPLITS).take(splits),
        "label": labels,
        "target": labelling.targets,
        "fingerprint": inputs.fingerprints,
    }
    pq.write_table(pa.table(table), folder / stored.ROWS_FILE)
    summary = Summary(
        kind="pictures" if inputs.pictures else "arrays",
        rows=RowCounts(**{name: int((splits == n).sum()) for n, name in enumerate(SPLITS)}),
        classes=labelling.classes,
        labels=labelling.labels,
        input_shape=inputs.shape_for_model,
        pictures=inputs.pictures,
        warnings=warnings + labelling.warnings + _leaks(splits, ids, inputs.fingerprints),
    )
    (folder / stored.SUMMARY_FILE).write_text(summary.model_dump_json(), encoding="utf-8")
    return PreparedDataset(folder)


def _collect(file: Path, test_file: Path | None) -> tuple[_Arrays, list[str]]:
    found = list(list_arrays(file).values())
    if test_file is not None:
        second = [a for a in list_arrays(test_file).values() if a.name.lower().endswith("_test")]
        if not second:
            raise InvalidInput("`test_file` must hold the arrays x_test and y_test.")
        found += second
    arrays: _Arrays = {}
    for array in found:
        name = array.name.lower()  # scikit-learn's users write X_train
        if name in arrays:
            raise InvalidInput(f"The array {name} is given twice. Keep one.")
        arrays[name] = array
    unused = sorted(arrays.keys() - _KNOWN)
    return arrays, [f"These arrays were not used: {some(unused)}."] if unused else []


def _split_sizes(arrays: _Arrays) -> dict[str, int]:
    sizes = {}
    for split in SPLITS:
        parts = [name for name in arrays if name in _KNOWN and name.endswith(f"_{split}")]
        if not parts and split != "train":
            continue
        if missing := [name for name in (f"x_{split}", f"y_{split}") if name not in arrays]:
            raise InvalidInput(
                f"The dataset lacks {' and '.join(missing)}; it holds {some(arrays)}. "
                "Name the arrays x_train, y_train and, if you have them, x_test and y_test."
            )
        lengths = {name: (arrays[name].shape or (0,))[0] for name in parts}
        if len(set(lengths.values())) > 1:
            raise InvalidInput(f"These arrays must have the same number of rows: {lengths}.")
        if rows := lengths[f"x_{split}"]:
            sizes[split] = rows
    if "train" not in sizes:
        raise InvalidInput("x_train has no rows. Upload the rows that the model was trained on.")
    return sizes


def _labels(arrays: _Arrays, sizes: dict[str, int]) -> NDArray[Any]:
    parts = [whole_numbers_or_text(arrays[f"y_{split}"].read(), f"y_{split}") for split in sizes]
    if len({part.dtype.kind == "U" for part in parts}) > 1:
        raise InvalidInput("Labels are text in one split and numbers in another. Use one kind.")
    return np.concatenate([p if p.dtype.kind == "U" else p.astype(np.int64) for p in parts])


def _texts(arrays: _Arrays, name: str, rows: int) -> pa.Array:
    if name not in arrays:
        return pa.nulls(rows, pa.string())
    values = whole_numbers_or_text(arrays[name].read(), name).astype(str)
    return pa.array(values.tolist(), pa.string(), mask=values == "")


def _ids(arrays: _Arrays, split: str, rows: int) -> pa.Array:
    name = f"id_{split}"
    if name not in arrays:
        prefix = "" if split == "train" else f"{split}:"
        return pa.array([f"{prefix}{position}" for position in range(rows)])
    ids = _texts(arrays, name, rows)
    if ids.null_count or len(ids.unique()) < rows:
        raise InvalidInput(
            f"{name} has empty or repeated ids. Give each row its own; "
            f"to group the rows of a person, use subject_{split}."
        )
    return ids


def _leaks(splits: Index, ids: pa.Array, fingerprints: NDArray[np.uint64]) -> list[str]:
    """Warnings about held-out rows that cannot stand for rows which the model never saw."""
    train = splits == 0
    if train.all():
        return ["There are no held-out rows, so few checks can be made. Add x_test and y_test."]
    warnings = []
    if copies := int(np.isin(fingerprints[~train], fingerprints[train]).sum()):
        warnings.append(f"{copies} held-out rows are exact copies of training rows.")
    if shared := len(ids) - len(ids.unique()):
        warnings.append(f"{shared} ids stand in more than one split; a rule selects them in each.")
    return warnings
