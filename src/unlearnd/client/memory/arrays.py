"""Saves arrays, tensors and torch datasets as an `.npz` file."""

import re
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unlearnd.client.memory.tables import row_names
from unlearnd.contracts.errors import InvalidInput, some

_WHAT_WORKS = (
    "Give a DataFrame, a pair (x, y), a torch or Hugging Face dataset, a dict of these by split, "
    "or a file such as an .npz."
)
_ROWS_READ_TWICE = 16
_MISSING = ("None", "nan", "<NA>")
_LABEL_KEYS = ("label", "labels", "target", "y")


def as_array(values: Any, name: str) -> NDArray[Any]:
    """Converts a tensor, sparse matrix, frame, picture or list to an array without objects."""
    if hasattr(values, "detach"):
        values = values.detach().cpu().to_dense()
        values = values.float() if str(values.dtype) == "torch.bfloat16" else values
    try:
        array = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
        if not array.dtype.hasobject:
            return array
        cells = array.ravel().tolist()
        if any(isinstance(cell, str) for cell in cells):  # an empty text is a missing value
            cells = [c if isinstance(c, str) or str(c) not in _MISSING else "" for c in cells]
        if not (plain := np.array(cells).reshape(array.shape)).dtype.hasobject:
            return plain
    except ValueError as error:
        raise InvalidInput(f"The rows of {name} differ in shape. Pad or resize them.") from error
    raise InvalidInput(f"{name} holds values that are neither numbers nor text. {_WHAT_WORKS}")


def save_named(arrays: Mapping[str, Any], folder: Path) -> Path:
    """Saves arrays under the names that they have."""
    plain: dict[str, Any] = {name: as_array(values, name) for name, values in arrays.items()}
    np.savez(folder / "arrays.npz", **plain)
    return folder / "arrays.npz"


def arrays_of_split(
    data: Any, split: str, keys: Mapping[str, Any], options: Mapping[str, Any], folder: Path
) -> dict[str, Any]:
    """Names one split's arrays as an `.npz` file does. The last one of a tuple is the label."""
    classes = _class_names(data)
    if hasattr(data, "batch_sampler"):
        raise InvalidInput(
            "A DataLoader may shuffle, repeat and leave out rows. Give its `dataset` or, if a "
            "sampler chose the rows, a torch.utils.data.Subset of them."
        )
    if hasattr(data, "tensors") and type(data).__name__ == "TensorDataset":
        columns = _as_columns(data.tensors)
    elif isinstance(data, Mapping):
        columns = dict(data)
    elif isinstance(data, tuple) or (isinstance(data, list) and _is_arrays(data)):
        columns = _as_columns(data)
    elif hasattr(data, "shape") or not (hasattr(data, "__getitem__") or hasattr(data, "__iter__")):
        raise InvalidInput(f"A {type(data).__name__} alone is no dataset. {_WHAT_WORKS}")
    else:
        columns = _read_rows(data, folder)
    named = _name_by_role(columns, options) | dict(keys)
    named = _index_as_ids(columns.values()) | named if options.get("id") is None else named
    arrays = {f"{name}_{split}": values for name, values in named.items()}
    return arrays | ({"classes": classes} if classes else {})


def _index_as_ids(arrays: Iterable[Any]) -> dict[str, Any]:
    """Gives the index of a pandas frame among the arrays as `id`, unless it only counts rows."""
    frame = next((each for each in arrays if hasattr(each, "iloc") and each.ndim == 2), None)
    if frame is None or list(frame.index) == list(range(len(frame))):
        return {}
    if not frame.index.is_unique:
        raise InvalidInput(
            "A DataFrame's index names its rows, and this one repeats a value. Call "
            "reset_index(drop=True), or give `id`."
        )
    return {"id": list(row_names(frame))}


def _is_arrays(items: list[Any]) -> bool:
    return bool(items) and all(hasattr(item, "shape") for item in items)


def _class_names(data: Any) -> list[str] | None:
    """Finds torchvision's class names, unless a `target_transform` may renumber the labels."""
    while hasattr(data, "indices") and hasattr(data, "dataset"):
        data = data.dataset
    classes = getattr(data, "classes", None)
    if not isinstance(classes, list) or getattr(data, "target_transform", None):
        return None
    names = list(map(str, classes))
    return names if len(set(names)) == len(names) else None


def _as_columns(item: Any) -> dict[str, Any]:
    if isinstance(item, Mapping):
        return dict(item)
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise InvalidInput(f"A row needs an input and a label, as (x, y). {_WHAT_WORKS}")
    *inputs, label = item
    if len(inputs) == 1 and isinstance(inputs[0], Mapping):
        return {**inputs[0], "y": label}
    if len(inputs) == 1 and isinstance(inputs[0], tuple) and _is_arrays(list(inputs[0])):
        inputs = list(inputs[0])
    return {f"x{n}": values for n, values in enumerate(inputs)} | {"y": label}


def _name_by_role(columns: dict[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Names each array by its role: label, id and subject as the options say, or input."""
    roles = {"y": options.get("label") or next((k for k in _LABEL_KEYS if k in columns), "label")}
    roles |= {r: options[r] for r in ("id", "subject") if isinstance(options.get(r), str)}
    roles |= {r: r for r in ("id", "subject") if r in columns and options.get(r) is None}
    for key in roles.values():
        if not isinstance(key, str) or key not in columns:
            raise InvalidInput(
                f"The rows have no {key!r}, but {some(columns)}. For arrays, give `subject` and "
                "`id` as a value for each row; for a table, give a DataFrame."
            )
    inputs = {n: as_array(values, n) for n, values in columns.items() if n not in roles.values()}
    if any(values.dtype.kind == "U" for values in inputs.values()):
        raise InvalidInput(
            "The inputs hold text. Give a DataFrame, with `text` if a model reads a column of it."
        )
    if len(inputs) == 1:
        inputs = {"x": next(iter(inputs.values()))}
    inputs = {n if re.fullmatch(r"x(_.+|\d*)", n) else f"x_{n}": v for n, v in inputs.items()}
    return inputs | {role: columns[key] for role, key in roles.items()}


def _read_rows(dataset: Any, folder: Path) -> dict[str, Any]:
    """Reads a dataset row by row. Arrays go to disk as they come, and single values to lists."""
    rows: Iterable[Any] = dataset
    if hasattr(dataset, "__len__") and not hasattr(dataset, "__iter__"):
        _refuse_random_transform(dataset)
        rows = (dataset[n] for n in range(len(dataset)))
    arrays = ({k: as_array(v, k) for k, v in _as_columns(row).items()} for row in rows)
    if (first := next(arrays, None)) is None:
        raise InvalidInput("The dataset has no rows.")
    singles: dict[str, list[Any]] = {
        name: [] for name in first if not (first[name].size and first[name].ndim)
    }
    with ExitStack() as stack:
        files = {
            name: stack.enter_context(tempfile.TemporaryFile(dir=folder))
            for name in first
            if name not in singles
        }
        for number, row in enumerate(chain([first], arrays)):
            if _layout(row) != _layout(first):
                raise InvalidInput(
                    f"Row {number} has {_layout(row)}, and row 0 {_layout(first)}. Give all rows "
                    "one shape and type, for example with a Resize transform or by padding."
                )
            for name, values in singles.items():
                values.append(row[name].tolist())
            for name, file in files.items():
                file.write(row[name].tobytes())
                file.flush()
        mapped = {
            name: np.memmap(file, first[name].dtype, "r").reshape(-1, *first[name].shape)
            for name, file in files.items()
        }
    return {name: singles[name] if name in singles else mapped[name] for name in first}


def _layout(row: dict[str, NDArray[Any]]) -> str:
    return ", ".join(f"{n} of {a.dtype} {a.shape}" if a.ndim else n for n, a in row.items())


def _refuse_random_transform(dataset: Any) -> None:
    for number in range(min(len(dataset), _ROWS_READ_TWICE)):
        once, again = (_as_columns(dataset[number]) for _ in range(2))
        if any(as_array(once[k], k).tobytes() != as_array(again[k], k).tobytes() for k in once):
            raise InvalidInput(
                "The dataset gives other values each time it is read, so it has a random "
                "transform. Give it the transform that you evaluate with; augmentation belongs in "
                "the model's recipe."
            )
