"""Turns the labels in a user's file into output positions."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unlearnd.contracts.errors import InvalidInput, some

MOST_CLASSES = 100_000
FEW_CLASSES = 20
OTHER_TASKS = (
    'For several labels a row, send "task": "multilabel"; to predict numbers, "task": "regression".'
)
_IF_NUMBERS = 'If they are numbers to predict, send "task": "regression".'


@dataclass(frozen=True)
class Labelling:
    """Each row's target, and each output position's name and written label."""

    targets: NDArray[Any]
    classes: list[str]
    labels: list[str]
    warnings: list[str]
    stored: dict[str, pa.Array] = field(default_factory=dict)
    """The label columns that rules can use by name, where the labels are no classes."""


def no_labels(rows: int, *, warns: bool = True) -> tuple[pa.Array, Labelling]:
    """Return the `label` column and the labelling of a dataset that has no labels."""
    warnings = ["The dataset has no labels, so only `opaque` models can use it."] if warns else []
    return pa.nulls(rows, pa.string()), Labelling(np.zeros(rows, np.int64), [], [], warnings)


def whole_numbers_or_text(values: NDArray[Any], name: str) -> NDArray[Any]:
    """Convert an array to one integer or text a row, so that 7, 7.0 and b"7" print alike."""
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise InvalidInput(f"{name} has shape {values.shape}; it must hold one value a row.")
    if values.dtype.kind == "f":
        # Past this size a float has lost digits, and would name the wrong person.
        exact = 2.0 ** (np.finfo(values.dtype).nmant + 1)
        bad = np.flatnonzero(~(np.abs(values) <= exact) | (values != np.round(values)))
        if len(bad):
            raise InvalidInput(
                f"{name} holds NaN or numbers that are not exactly whole, in rows "
                f"{some(bad.tolist())}. Save it as integers or text."
            )
    if values.dtype.kind in "fb":
        return values.astype(np.int64)
    if values.dtype.kind in "iuU":
        return values.astype(values.dtype.newbyteorder("="))
    if values.dtype.kind == "S":
        try:
            return np.char.decode(values, "utf-8")
        except UnicodeDecodeError as error:
            raise InvalidInput(f"{name} is not UTF-8. Save it as text (dtype str).") from error
    raise InvalidInput(f"{name} has type {values.dtype}. Save it as integers or text.")


def class_labels(values: NDArray[Any], name: str) -> NDArray[Any]:
    """Like `whole_numbers_or_text`, but names the task that other labels would need."""
    if values.ndim == 2 and values.shape[1] > 1:
        one_hot = np.isin(values, (0, 1)).all() and (np.count_nonzero(values, axis=1) == 1).all()
        convert = "Convert one-hot labels with .argmax(axis=1). " if one_hot else ""
        raise InvalidInput(
            f"{name} has shape {values.shape}, but a class is one value a row. "
            f"{convert}{OTHER_TASKS}"
        )
    if values.dtype.kind == "f" and np.isfinite(values).all() and (values % 1).any():
        raise InvalidInput(
            f"{name} holds numbers that are not exactly whole, so they are no classes. "
            f"{_IF_NUMBERS}"
        )
    return whole_numbers_or_text(values, name)


def amounts_warning(labels: NDArray[Any]) -> list[str]:
    """Return a warning if whole-number labels look like amounts, and not like numbered classes."""
    distinct = np.unique(labels)
    numbered = distinct[0] in (0, 1) and distinct[-1] <= len(distinct) <= len(labels) / 2
    if len(distinct) <= FEW_CLASSES or numbered:
        return []
    return [
        f"The labels are {len(distinct)} different whole numbers, and each was taken for a class. "
        f"{_IF_NUMBERS}"
    ]


def assign_positions(labels: NDArray[Any], classes: list[str] | None, fewest: int = 2) -> Labelling:
    """Map labels to output positions.

    Integer labels from 0 are positions already. Others are sorted, unless `classes` gives the
    order.
    """
    distinct, which = np.unique(labels, return_inverse=True)
    written = [str(label) for label in distinct.tolist()]
    if len(distinct) < fewest:
        raise InvalidInput("Every row has the same label. A classifier needs two classes or more.")
    if classes is not None and len(set(classes)) != len(classes):
        raise InvalidInput("`classes` repeats a name. Give each class a name of its own.")
    integers = labels.dtype.kind in "iu"
    from_zero = integers and distinct[0] == 0

    if classes is not None and not from_zero and set(written) <= set(classes):
        order = {name: position for position, name in enumerate(classes)}
        return Labelling(np.array([order[name] for name in written])[which], classes, classes, [])

    if from_zero or (integers and classes and distinct[0] > 0 and distinct[-1] < len(classes)):
        count = len(classes) if classes else int(distinct[-1]) + 1
        if distinct[-1] >= min(count, MOST_CLASSES):
            raise InvalidInput(
                f"Labels from 0 are output positions, and label {distinct[-1]} is beyond the "
                f"{min(count, MOST_CLASSES)} classes that there can be. "
                f"Renumber the labels, or list every class in `classes`. {_IF_NUMBERS}"
            )
        positions = [str(position) for position in range(count)]
        return Labelling(labels.astype(np.int64), classes or positions, positions, [])

    if classes is not None and not (integers and len(classes) == len(written)):
        unknown = sorted(set(written) - set(classes))
        raise InvalidInput(f"`classes` lacks the labels {some(unknown)}. List every class in it.")
    if len(written) > MOST_CLASSES:
        raise InvalidInput(
            f"There are over {MOST_CLASSES} different labels. Are they ids? {_IF_NUMBERS}"
        )
    warning = (
        f"Labels do not start at 0, so they were sorted: label {written[0]} is output 0. "
        "If the model's outputs are in another order, give it in `classes`."
    )
    warnings = [warning] if integers else []
    return Labelling(which.astype(np.int64), classes or written, written, warnings)
