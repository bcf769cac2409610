"""Prepares the arrays of an `.npz` file."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data.arrays import Index
from unlearnd.data.dataset import ROWS_A_BATCH, SPLITS, Summary
from unlearnd.data.ingest.context import IngestContext
from unlearnd.data.ingest.inputs import write_inputs, write_side_by_side
from unlearnd.data.ingest.keys import KeyColumns, read_splits, subjects_within
from unlearnd.data.ingest.labels import (
    Labelling,
    amounts_warning,
    assign_positions,
    class_labels,
    no_labels,
    whole_numbers_or_text,
)
from unlearnd.data.ingest.npz import StoredArray, list_arrays
from unlearnd.data.ingest.outputs import outputs_of_array, outputs_of_columns
from unlearnd.data.writing import UNCOUNTED, write_rows

_Arrays = dict[str, StoredArray]
_KEY_PARTS = ("y", "id", "subject")
_KNOWN = {"classes"} | {f"{part}_{s}" for part in ("x", *_KEY_PARTS) for s in SPLITS}
_MEDMNIST = {f"{s}_images": f"x_{s}" for s in SPLITS} | {f"{s}_labels": f"y_{s}" for s in SPLITS}


def write_arrays(context: IngestContext) -> Summary:
    """Write the inputs and row table of an `.npz` upload, and return a draft summary."""
    context.allow_only(
        {"split", "task", "inputs", "subject_pattern"},
        "an .npz file, which says the same with arrays such as y_train and subject_train",
    )
    arrays = _collect(context)
    if context.options.split is None and "split" in arrays and arrays["split"].dtype.kind in "US":
        raise InvalidInput(
            "The file has an array 'split'. If it says which rows the model was trained on, name "
            "it as `split`. If not, remove it."
        )
    has_keys = "subject_train" in arrays or "id_train" in arrays
    context = context.unlabelled_if(has_keys and not any(f"y_{s}" in arrays for s in SPLITS))
    names = _input_names(arrays, context.options.inputs)
    used = {f"{part}_{split}" for part in (*names, *_KEY_PARTS) for split in SPLITS}
    if unused := sorted(arrays.keys() - used - {"classes", (context.options.split or "").lower()}):
        context.warnings.append(f"These arrays were not used: {some(unused)}.")
    if context.task == "none" and "y_train" in arrays:
        names.append("y")  # whatever it holds, the trainer gets it back
    sizes = _split_sizes(arrays, names if context.task == "none" else [*names, "y"])
    if context.classes is None and "classes" in arrays:
        classes = whole_numbers_or_text(arrays["classes"].read(), "classes").astype(str).tolist()
        context = replace(context, classes=classes)
    read = _classes if context.task == "classification" else _outputs
    if context.task == "none":
        labels, labelling = no_labels(sum(sizes.values()))
    else:
        labels, labelling = read([arrays[f"y_{split}"] for split in sizes], context)
    ids = pa.concat_arrays([_ids(arrays, split, rows) for split, rows in sizes.items()])
    subjects = pa.concat_arrays(
        [_texts(arrays, f"subject_{split}", rows) for split, rows in sizes.items()]
    )
    if (pattern := context.options.subject_pattern) is not None:
        named = subjects if "subject_train" in arrays else ids
        subjects = subjects_within(named, pattern, lambda row: f"the row {ids[row].as_py()!r}")
    given = _given_splits(arrays, sizes, context.options.split)
    keys = KeyColumns(ids, [subjects], given, labels, labelling).with_final_splits(context.holdout)

    by_name = {name: [arrays[f"{name}_{split}"] for split in sizes] for name in names}
    if len(names) == 1:
        inputs = write_inputs(by_name[names[0]], context)
    else:
        inputs = write_side_by_side(by_name, context)
    runs = (slice(start, start + ROWS_A_BATCH) for start in range(0, len(ids), ROWS_A_BATCH))
    write_rows(
        context.folder,
        (keys.columns(run) | {"fingerprint": inputs.fingerprints[run]} for run in runs),
    )
    return Summary(
        kind="pictures" if inputs.pictures else "arrays",
        task=context.task,
        read_as={"format": "npz"},
        rows=UNCOUNTED,
        classes=labelling.classes,
        labels=labelling.labels,
        input_shape=inputs.shape_for_model,
        input_arrays=inputs.arrays,
        pictures=inputs.pictures,
        warnings=context.warnings + labelling.warnings,
    )


def _given_splits(arrays: _Arrays, sizes: dict[str, int], name: str | None) -> Index:
    splits = np.repeat([SPLITS.index(split) for split in sizes], list(sizes.values()))
    if name is not None:
        array, rows = arrays.get(name.lower()), sizes["train"]
        if array is None or array.shape[:1] != (rows,):
            raise InvalidInput(
                "`split` must name an array with train, val or test for each row of x_train. "
                f"The file holds {some(arrays)}."
            )
        words = _texts(arrays, name.lower(), rows)
        splits[:rows] = read_splits(words, lambda row: f"row {row} of {name}")
    return splits


def _usual_names(arrays: _Arrays) -> dict[str, str]:
    """Accept other usual names: scikit-learn's X_train, and MedMNIST's train_images."""
    names = {name: name.lower() for name in arrays}
    if _KNOWN.isdisjoint(set(names.values()) - {"classes"}):
        return {name: _MEDMNIST.get(lower, lower) for name, lower in names.items()}
    return names


def _collect(context: IngestContext) -> _Arrays:
    listed = list_arrays(context.sources[0].path)
    found, names = list(listed.values()), _usual_names(listed)
    for test_file in context.sources[1:]:
        tested = list_arrays(test_file.path)
        names |= (own := _usual_names(tested))
        second = [array for array in tested.values() if own[array.name].endswith("_test")]
        if not second:
            raise InvalidInput("`test_file` must hold the arrays x_test and y_test.")
        found += second
    arrays: _Arrays = {}
    for array in found:
        name = names[array.name]
        if name in arrays:
            raise InvalidInput(f"The array {name} is given twice. Keep one.")
        arrays[name] = array
    return arrays


def _input_names(arrays: _Arrays, given: list[str] | None) -> list[str]:
    """Name the inputs: the given ones, else `x`, else all like `x_cat` or `x1`, in file order."""
    if given is None:
        found = (re.fullmatch(r"(x_.+|x\d+)_train", name) for name in arrays)
        several = [match[1] for match in found if match]
        return several if several and "x_train" not in arrays else ["x"]
    names = [name.lower().removesuffix("_train") for name in given]
    if len(set(names)) < len(names) or "y" in names:
        raise InvalidInput("`inputs` repeats an array, or names the labels. Name each input once.")
    return names


def _split_sizes(arrays: _Arrays, required: list[str]) -> dict[str, int]:
    sizes = {}
    for split in SPLITS:
        needed = [f"{part}_{split}" for part in required]
        parts = [name for name in (*needed, f"id_{split}", f"subject_{split}") if name in arrays]
        if not parts and split != "train":
            continue
        if missing := [name for name in needed if name not in arrays]:
            raise InvalidInput(
                f"The dataset lacks {' and '.join(missing)}; it holds {some(arrays)}. "
                "Name the arrays x_train, y_train and, if you have them, x_test and y_test. "
                "Several inputs are named like x_cat_train, or listed in `inputs`."
            )
        lengths = {name: (arrays[name].shape or (0,))[0] for name in parts}
        if len(set(lengths.values())) > 1:
            raise InvalidInput(f"These arrays must have the same number of rows: {lengths}.")
        if rows := lengths[needed[0]]:
            sizes[split] = rows
    if "train" not in sizes:
        raise InvalidInput("x_train has no rows. Upload the rows that the model was trained on.")
    return sizes


def _classes(arrays: list[StoredArray], context: IngestContext) -> tuple[pa.Array, Labelling]:
    parts = [class_labels(array.read(), array.name) for array in arrays]
    if len({part.dtype.kind == "U" for part in parts}) > 1:
        raise InvalidInput("Labels are text in one split and numbers in another. Use one kind.")
    labels = np.concatenate([p if p.dtype.kind == "U" else p.astype(np.int64) for p in parts])
    labelling = assign_positions(labels, context.classes)
    if labels.dtype.kind == "i" and context.options.task is None and context.classes is None:
        labelling.warnings.extend(amounts_warning(labels))
    return pa.array(labels), labelling


def _outputs(arrays: list[StoredArray], context: IngestContext) -> tuple[pa.Array, Labelling]:
    def place(row: int) -> str:
        for array in arrays:
            if row < array.shape[0]:
                break
            row -= array.shape[0]
        return f"row {row} of {array.name}"

    parts = [array.read() for array in arrays]
    if all(part.dtype.kind in "US" for part in parts):
        texts = [whole_numbers_or_text(p, a.name) for p, a in zip(parts, arrays, strict=True)]
        column = pa.array(np.concatenate(texts).tolist(), pa.string())
        labels, labelling = outputs_of_columns({"y": column}, context, place)
        return labels, replace(labelling, stored={})
    parts = [part[:, None] if part.ndim == 1 else part for part in parts]
    for array, part in zip(arrays, parts, strict=True):
        alike = part.ndim == 2 and part.shape[1] == parts[0].shape[1] > 0
        if not alike or part.dtype.kind not in "fiub":
            raise InvalidInput(
                f"{array.name} is {array.dtype} of shape {array.shape}. Give every split numbers "
                "of shape (rows,) or (rows, outputs), with the same outputs."
            )
    return outputs_of_array(np.concatenate(parts), context.classes, context, place)


def _texts(arrays: _Arrays, name: str, rows: int) -> pa.Array:
    if name not in arrays:
        return pa.nulls(rows, pa.string())
    values = whole_numbers_or_text(arrays[name].read(), name)
    runs = (run.astype(str) for run in np.split(values, range(ROWS_A_BATCH, rows, ROWS_A_BATCH)))
    return pa.concat_arrays([pa.array(run.tolist(), pa.string(), mask=run == "") for run in runs])


def _ids(arrays: _Arrays, split: str, rows: int) -> pa.Array:
    name = f"id_{split}"
    if name not in arrays:
        positions = pa.array(np.arange(rows)).cast(pa.string())
        return positions if split == "train" else pc.binary_join_element_wise(split, positions, ":")
    ids = _texts(arrays, name, rows)
    if ids.null_count or len(ids.unique()) < rows:
        raise InvalidInput(
            f"{name} has empty or repeated ids. Give each row its own; "
            f"to group the rows of a person, use subject_{split}."
        )
    return ids
