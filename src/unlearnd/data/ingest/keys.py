"""Parses the key columns of a file: each row's label, id, subject and split."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data.arrays import Index, Mask
from unlearnd.data.dataset import SPLITS, subject_codes
from unlearnd.data.holdout import split_rows
from unlearnd.data.ingest.labels import Labelling, assign_positions
from unlearnd.data.names import fold, tidy
from unlearnd.data.writing import split_names

TRAIN, VAL, TEST = range(len(SPLITS))
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev", "publictest"), VAL),
    **dict.fromkeys(("test", "testing", "privatetest"), TEST),
}
_NUMBER = r"[+-]?(0|[1-9][0-9]{0,17})(\.[0-9]+|,00?)?([eE][+-]0[0-9])?"
Place = Callable[[int], str]
"""Says where a row stands in the user's files, as in `line 12 of the file`."""


@dataclass(frozen=True)
class KeyColumns:
    """The id, subject, split and label of every row."""

    ids: pa.Array
    subjects: pa.Array
    splits: Index
    labels: pa.Array
    labelling: Labelling

    def columns(self, rows: slice = slice(None)) -> dict[str, Any]:
        """Return the row table's key columns for a slice of rows."""
        targets = self.labelling.targets[rows]
        if targets.ndim == 2:
            targets = pa.FixedSizeListArray.from_arrays(targets.ravel(), targets.shape[1])
        named = {f"column:{name}": values[rows] for name, values in self.labelling.stored.items()}
        return {
            "id": self.ids[rows],
            "subject": self.subjects[rows],
            "split": split_names(self.splits[rows]),
            "label": self.labels[rows],
            "target": targets,
        } | named


def first_true(mask: pa.Array) -> int:
    """Return the position of the first true value, or -1."""
    return int(pc.index(mask, True).as_py())


def read_splits(words: pa.Array, place: Place) -> Index:
    """Convert words such as `train` and `validation` to split numbers, and refuse others."""
    encoded = words.fill_null("").dictionary_encode()
    known = [SPLIT_WORDS.get(fold(word), -1) for word in encoded.dictionary.to_pylist()]
    splits: Index = np.array(known, dtype=np.int64)[np.asarray(encoded.indices)]
    if (splits < 0).any():
        row = int(splits.argmin())
        raise InvalidInput(
            f"The split in {place(row)} is {words[row].as_py() or ''!r}. "
            "Write train, val or test for every row."
        )
    return splits


def final_splits(given: Index, holdout: bool, targets: NDArray[Any], subjects: pa.Array) -> Index:
    """Return each row's split: the given one or, with `holdout`, a new one by subject."""
    if not (given == TRAIN).any():
        raise InvalidInput("There are no training rows. Add the rows that the model learns from.")
    if holdout and (given != TRAIN).any():
        raise InvalidInput("The data already has held-out rows. Leave `holdout` out.")
    return split_rows(targets, subject_codes(subjects)) if holdout else given


def check_ids(ids: pa.Array, splits: Index, place: Place) -> None:
    """Refuse ids that are empty, or repeated within a split.

    Splits may share ids, since a training file and a test file are often numbered separately.
    """
    advice = "Give each row its own id; name a column that groups a person's rows as `subject`."
    if ids.null_count:
        raise InvalidInput(f"The id in {place(first_true(ids.is_null()))} is empty. {advice}")
    codes = np.asarray(ids.dictionary_encode().indices, dtype=np.int64) * len(SPLITS) + splits
    if (repeated := np.bincount(codes)[codes] > 1).any():
        first, second = np.flatnonzero(codes == codes[repeated.argmax()])[:2].tolist()
        raise InvalidInput(
            f"There are repeated ids: {ids[first].as_py()!r} stands in {place(first)} and in "
            f"{place(second)}. {advice}"
        )


def refuse_unlabelled(written: pa.Array, place: Place) -> None:
    """Refuse a column of labels that has a missing value."""
    if written.null_count:
        raise InvalidInput(
            f"There is no label in {place(first_true(written.is_null()))} (rows without one: "
            f"{written.null_count}). Remove such rows, as well as units, totals and notes. If a "
            "mark such as ? is a label here, list the true marks of missing values in `missing`."
        )


def read_labels(
    written: pa.Array,
    held_out: Mask,
    classes: list[str] | None,
    label_map: dict[str, str] | None,
    place: Place,
) -> tuple[pa.Array, Labelling]:
    """Normalise the written labels, and return them with their output positions.

    Applies `label_map` and unifies spellings. Labels that are all whole numbers become integers.
    """
    refuse_unlabelled(written, place)
    encoded = written.dictionary_encode()
    codes, names = np.asarray(encoded.indices), encoded.dictionary.to_pylist()
    mapping = {tidy(old): tidy(new) for old, new in (label_map or {}).items()}
    unused = sorted(mapping.keys() - set(names))
    warnings = [f"`label_map` names {some(unused)}, which no row has."] if unused else []
    names = [mapping.get(name, name) for name in names]
    names = _one_spelling(names, classes)
    trained = {names[code] for code in np.unique(codes[~held_out])}
    names = _as_in_training(names, trained, warnings)
    tested = {names[code] for code in np.unique(codes[held_out])}
    if trained and tested and not trained & tested:
        raise InvalidInput(
            f"The held-out rows have the labels {some(sorted(tested))}, and the training rows "
            f"{some(sorted(trained))}. Say which is which in `label_map`."
        )

    whole = all(re.fullmatch(r"-?(0|[1-9][0-9]{0,17})", name) for name in names)
    values = np.array([int(name) for name in names] if whole else names)
    ordered = classes is not None and set(names) <= set(classes)
    distinct = assign_positions(np.array(names) if ordered else values, classes)
    if len(trained) > max(20, len(codes) / 2):
        warnings.append(
            f"{len(codes)} rows have {len(trained)} different labels. Is `label` the right "
            "column, and classification the right `task`?"
        )
    elif len(codes) >= 10 * len(names) and (lone := np.flatnonzero(np.bincount(codes) == 1)).size:
        row = int(np.argmax(codes == lone[0]))
        if names.count(name := names[lone[0]]) == 1:
            warnings.append(
                f"The label {name!r} stands only in {place(row)}. If that is a header or a typing "
                "error, remove the row or rewrite the label with `label_map`."
            )
    labelling = Labelling(
        distinct.targets[codes], distinct.classes, distinct.labels, warnings + distinct.warnings
    )
    return pa.array(values.tolist()).take(codes), labelling


def _one_spelling(names: list[str], classes: list[str] | None) -> list[str]:
    """Unify the spellings that programs give one label: 1 and 1.0, or True, TRUE and true."""
    if classes is not None and set(names) <= set(classes):
        return names
    if all(re.fullmatch(_NUMBER, name) for name in names):
        numbers = [Decimal(name.replace(",", ".")) for name in names]
        if all(number == number.to_integral_value() for number in numbers):
            return [str(int(number)) for number in numbers]
    if {name.lower() for name in names} <= {"true", "false"}:
        listed = {name.lower(): name for name in classes or []}
        return [listed.get(name.lower(), name.lower()) for name in names]
    return names


def _as_in_training(names: list[str], trained: set[str], warnings: list[str]) -> list[str]:
    """Respell held-out labels as in the training rows: `>50K.` becomes `>50K`."""
    spellings: dict[str, list[str]] = {}
    for name in sorted(trained):
        spellings.setdefault(name.casefold().rstrip("."), []).append(name)
    for alike in [alike for alike in spellings.values() if len(alike) > 1][:3]:
        warnings.append(
            f"The labels {some(alike)} differ only in letter case or a final dot, and were kept "
            "apart. If they are one class, join them with `label_map`."
        )
    renamed, unknown = {}, []
    for name in sorted(set(names) - trained):
        alike = spellings.get(name.casefold().rstrip("."), [])
        if len(alike) == 1:
            renamed[name] = alike[0]
        else:
            unknown.append(name)
    if renamed:
        warnings.append(
            f"The held-out labels {some(renamed)} differ from training labels only in a final dot "
            f"or letter case, and were read as {some(renamed.values())}. `label_map` can say so."
        )
    if unknown and trained:
        warnings.append(
            f"No training row has the held-out labels {some(unknown)}; the training labels are "
            f"{some(sorted(trained))}. If they mean the same, join them with `label_map`."
        )
    return [renamed.get(name, name) for name in names]
