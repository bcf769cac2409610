"""Finds the rows that a forget rule selects."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unlearnd.contracts.columns import Column
from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.contracts.requests import ForgetRule
from unlearnd.data.arrays import Index, Mask
from unlearnd.data.cells import cells_of
from unlearnd.data.dataset import PreparedDataset, Summary, positions_in, stored_name
from unlearnd.data.features.sources import subjects_among
from unlearnd.data.names import Names, tidy
from unlearnd.data.people import person_id
from unlearnd.data.selection.comparisons import Texts
from unlearnd.data.selection.where import DEFAULT_MAX_DEPTH, evaluate_where


@dataclass(frozen=True)
class Selection:
    """The rows that a rule selects, the names it did not find, and its held-out-only matches."""

    rows: Mask
    """The selected rows, training and held-out alike."""
    unmatched: list[str]
    held_out_only: int
    """How many names match only held-out rows. For `where`, its rows if none is trained on."""


def select(
    dataset: PreparedDataset,
    rule: ForgetRule,
    *,
    ignore_unmatched: bool = False,
    include_twins: bool = False,
    columns: Iterable[Column] | None = None,
    max_depth: int = DEFAULT_MAX_DEPTH,
) -> Selection:
    """Find the rows that a forget rule selects, in every split.

    Raises `InvalidInput` if a `where` rule matches no row, or if a name matches none and
    `ignore_unmatched` is false. `include_twins` adds the `twins` for a model with these `columns`.
    """
    if rule.where is not None:
        selection = _select_where(dataset, rule.where, max_depth)
    else:
        selection = _select_named(dataset, rule, ignore_unmatched)
    if include_twins:
        return replace(selection, rows=selection.rows | twins(dataset, selection.rows, columns))
    return selection


def twins(dataset: PreparedDataset, rows: Mask, columns: Iterable[Column] | None = None) -> Mask:
    """Return the training rows outside `rows` whose input is an exact copy of one inside.

    The input includes the subjects that a model's `columns` name.
    """
    fingerprints = np.asarray(dataset.column("fingerprint"))
    for subject in subjects_among(dataset.summary, columns).values():
        people = cells_of(dataset.people[subject.subject_position]).view(np.uint64)
        fingerprints = fingerprints * np.uint64(3) + people
    return np.isin(fingerprints, fingerprints[rows]) & dataset.train & ~rows


def _select_where(dataset: PreparedDataset, expression: str, max_depth: int) -> Selection:
    with dataset.column_reader() as read:
        columns = _WhereColumns(dataset, read)
        rows = evaluate_where(expression, columns, len(dataset), max_depth=max_depth)
    if not rows.any():
        raise InvalidInput("`where` matches no row. Check its values against the data.")
    return Selection(rows, [], 0 if (rows & dataset.train).any() else int(rows.sum()))


class _WhereColumns:
    """Reads columns for `where`. Tables use the row table, so the API needs no input file."""

    def __init__(self, dataset: PreparedDataset, read: Callable[[str], pa.Array]) -> None:
        summary = dataset.summary
        self._dataset, self._read = dataset, read
        self._stored = {own: own for own in ("label", "id", "subject", "split")}
        self._stored |= {column.name: stored_name(column) for column in summary.columns}
        outputs = [] if summary.task == "classification" else summary.classes
        self._outputs = {name: position for position, name in enumerate(outputs)}
        self._stored_names, self._output_names = Names(self._stored), Names(outputs)

    def __call__(self, name: str) -> NDArray[Any] | Texts:
        dataset, summary = self._dataset, self._dataset.summary
        if (found := self._stored_names.find(name)) is not None:
            column = self._read(self._stored[found])
            if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
                return Texts(column, summary.missing_marks or [""], self._people_in(found))
            return np.asarray(column.cast(pa.float64()) if column.type == pa.bool_() else column)
        if (found := self._output_names.find(name)) is not None:
            return dataset.targets[:, self._outputs[found]]
        shape = summary.input_shape
        width = shape[0] if summary.kind == "arrays" and len(shape) == 1 else 0
        if re.fullmatch(r"x(0|[1-9][0-9]{0,9})", name) and int(name[1:]) < width:
            return np.array(dataset.inputs[:, int(name[1:])])
        hint = Names([*self._stored, *self._outputs]).hint(name)
        features = f" The inputs are x0 to x{width - 1}." if width else ""
        raise InvalidInput(
            f"`where` names the unknown column {name[:255]!r}. {hint}{features} Put text in "
            "quotes, and a name with blanks or dashes in backticks."
        )

    def _people_in(self, name: str) -> list[pa.Array]:
        """Return the subject columns that a name means. The word `subject` means them all."""
        stored, every = self._stored[name], self._dataset.summary.subject_columns
        if stored not in every:
            return []
        people = self._dataset.people
        is_own_name = any(column.name == name for column in self._dataset.summary.columns)
        return [people[every.index(stored)]] if is_own_name else people


def _select_named(dataset: PreparedDataset, rule: ForgetRule, ignore_unmatched: bool) -> Selection:
    names = list(dict.fromkeys(rule.classes or rule.ids or rule.subjects or []))
    if rule.classes and dataset.summary.task != "classification":
        raise _no_classes(dataset.summary, names[0])
    if rule.classes:
        kind, known = "classes", f" Its classes are {some(dataset.summary.classes, 20)}."
        name_keys, row_keys = _class_positions(dataset, names), dataset.targets[:, None]
    elif rule.ids:
        kind, known = "ids", ""
        ids = dataset.column("id")
        name_keys, row_keys = _keys([ids], _as_stored(ids, names))
    else:
        kind, known = "subjects", ""
        if all(column.null_count == len(column) for column in dataset.people):
            raise InvalidInput(
                "This dataset names no subjects. Select rows by `ids`, or add the dataset again "
                "with `subject` (in an .npz file, subject_train)."
            )
        name_keys, row_keys = _keys(dataset.people, list(map(person_id, names)))

    found = np.isin(name_keys, row_keys)
    unmatched = [name for name, is_found in zip(names, found, strict=True) if not is_found]
    if unmatched and not ignore_unmatched:
        raise InvalidInput(
            f"The dataset has no rows for the {kind} {some(unmatched)}.{known} "
            'Correct them, or send "ignore_unmatched": true.'
        )
    held_out_only = np.setdiff1d(name_keys[found], row_keys[dataset.train])
    rows = np.asarray(np.isin(row_keys, name_keys).any(axis=1))
    return Selection(rows, unmatched, len(held_out_only))


def _no_classes(summary: Summary, wanted: str) -> InvalidInput:
    if not summary.classes:
        return InvalidInput(
            "The dataset has no labels. Select rows by `ids`, `subjects` or `where`."
        )
    name = Names(summary.classes).find(wanted) or summary.classes[0]
    name = name if name.isidentifier() else f"`{name}`"
    example = f"{name} == 1" if summary.task == "multilabel" else f"{name} > 100"
    return InvalidInput(
        f"A {summary.task} dataset has no classes to forget. Select rows by their labels with "
        f'`where`, as in "{example}".'
    )


def _keys(columns: list[pa.Array], names: list[str]) -> tuple[Index, Index]:
    """Return a key for each name, and for each row and column, equal where they match."""
    row_keys = np.stack([positions_in(column, names) for column in columns], axis=1)
    return positions_in(pa.array(names, pa.string()), names), row_keys


def _as_stored(ids: pa.Array, names: list[str]) -> list[str]:
    """Spell row ids as the dataset does: table cells are stored tidied, and arrays verbatim."""
    tidied = list(map(tidy, names))
    if tidied == names:
        return names
    exact = np.isin(np.arange(len(names)), positions_in(ids, names))
    return [a if found else b for a, b, found in zip(names, tidied, exact, strict=True)]


def _class_positions(dataset: PreparedDataset, names: list[str]) -> Index:
    by_name = {name: position for position, name in enumerate(dataset.summary.classes)}
    by_label = {label: position for position, label in enumerate(dataset.summary.labels)}
    for name in names:
        if name in by_name and by_label.get(name, by_name[name]) != by_name[name]:
            raise InvalidInput(
                f"{name!r} is the label of one class and the name of another. Say which with "
                f"`where`: label == {name} for the first, "
                f"label == {dataset.summary.labels[by_name[name]]} for the second."
            )
    known = by_name | by_label
    # A file's True and TRUE are stored as true.
    spelt = [n.lower() if n.lower() in ("true", "false") else tidy(n) for n in names]
    return np.array([known.get(a, known.get(b, -1)) for a, b in zip(names, spelt, strict=True)])
