"""Parses the key columns of a file: each row's label, id, subject and split."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.arrays import Index
from unlearnd.data.dataset import SPLITS, subject_codes, subject_column
from unlearnd.data.holdout import split_rows
from unlearnd.data.ingest.labels import Labelling
from unlearnd.data.names import fold

TRAIN, VAL, TEST = range(len(SPLITS))
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev", "publictest"), VAL),
    **dict.fromkeys(("test", "testing", "privatetest"), TEST),
}
Place = Callable[[int], str]
"""Says where a row stands in the user's files, as in `line 12 of the file`."""


@dataclass(frozen=True)
class KeyColumns:
    """The id, subject, split and label of every row."""

    ids: pa.Array
    subjects: list[pa.Array]
    """One array for each subject column, and one of nulls if there is none."""
    splits: Index
    labels: pa.Array
    labelling: Labelling

    def with_final_splits(self, holdout: bool) -> Self:
        """Check the given splits and, with `holdout`, replace them with new ones by subject."""
        if not (self.splits == TRAIN).any():
            raise InvalidInput(
                "There are no training rows. Add the rows that the model learns from."
            )
        if not holdout:
            return self
        if (self.splits != TRAIN).any():
            raise InvalidInput("The data already has held-out rows. Leave `holdout` out.")
        splits = split_rows(self.labelling.targets, subject_codes(self.subjects[0]))
        return replace(self, splits=splits)

    def columns(self, rows: slice = slice(None)) -> dict[str, Any]:
        """Return the row table's key columns for a slice of rows."""
        targets = self.labelling.targets[rows]
        if targets.ndim == 2:
            targets = pa.FixedSizeListArray.from_arrays(targets.ravel(), targets.shape[1])
        named = {f"column:{name}": values[rows] for name, values in self.labelling.stored.items()}
        return {
            "id": self.ids[rows],
            **{subject_column(n): values[rows] for n, values in enumerate(self.subjects)},
            "split": pa.array(SPLITS).take(self.splits[rows]),
            "label": self.labels[rows],
            "target": targets,
        } | named


def first_true(mask: pa.Array) -> int:
    """Return the position of the first true value, or -1."""
    return int(pc.index(mask, True).as_py())


def distinct_texts(column: pa.Array) -> tuple[list[str], Index]:
    """Return a column's distinct texts, and the position of each row's text among them."""
    encoded = column.dictionary_encode()
    return encoded.dictionary.to_pylist(), np.asarray(encoded.indices)


def read_splits(words: pa.Array, place: Place) -> Index:
    """Convert words such as `train` and `validation` to split numbers, and refuse others."""
    distinct, codes = distinct_texts(words.fill_null(""))
    splits: Index = np.array([SPLIT_WORDS.get(fold(word), -1) for word in distinct], int)[codes]
    if (splits < 0).any():
        row = int(splits.argmin())
        raise InvalidInput(
            f"The split in {place(row)} is {words[row].as_py() or ''!r}. "
            "Write train, val or test for every row."
        )
    return splits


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


def subjects_within(texts: pa.Array, pattern: str, place: Place) -> pa.Array:
    """Take each subject out of a longer text: the pattern's group, or else its whole match.

    Every text must match: a row that silently had no subject would outlive its person's deletion.
    """
    example = r"Put the subject in parentheses, as in rec_(P\d+)_."
    try:
        groups = re.compile(pattern).groups
        if groups > 1:
            raise InvalidInput(
                f"`subject_pattern` has {groups} groups. {example} Write others as (?:...)."
            )
        # Arrow's engine takes linear time, whatever the pattern.
        whole = f"^(?s:.*?)({pattern})(?s:.*)$"
        found = pc.replace_substring_regex(texts, whole, rf"\{groups + 1}", max_replacements=1)
        unmatched = pc.or_(pc.invert(pc.match_substring_regex(texts, whole)), pc.equal(found, ""))
    except (re.error, OverflowError, pa.ArrowInvalid) as error:
        raise InvalidInput(
            f"`subject_pattern` is no regular expression that RE2 takes ({error}). {example}"
        ) from error
    if (row := first_true(unmatched)) >= 0:
        raise InvalidInput(
            f"`subject_pattern` finds no subject in {texts[row].as_py()[:80]!r}, in {place(row)} "
            f"(rows like it: {pc.sum(unmatched).as_py()}). Make it fit every row."
        )
    return found
