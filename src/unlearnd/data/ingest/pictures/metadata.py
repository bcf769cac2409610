"""Joins a picture folder's metadata tables to its pictures."""

from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa

from unlearnd.contracts.datasets import ColumnInfo, ReadOptions, Role
from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data.arrays import Index
from unlearnd.data.ingest.archives import Member
from unlearnd.data.ingest.context import IngestContext
from unlearnd.data.ingest.filenames import split_in
from unlearnd.data.ingest.formats import PICTURE_SUFFIXES
from unlearnd.data.ingest.keys import TEST, TRAIN
from unlearnd.data.ingest.pictures.layout import Picture, is_metadata
from unlearnd.data.ingest.tables.columns import KEY_ROLES, Columns
from unlearnd.data.ingest.tables.folder import spool_labelled, unpacked_table
from unlearnd.data.ingest.tables.split_column import UnnamedSplit, with_split_column
from unlearnd.data.ingest.tables.spool import Spool, spool_table
from unlearnd.data.names import Names, tidy

PATH_COLUMNS = [
    *("path", "file_name", "file", "file_path", "image", "image_path", "picture", "id"),
    *("image_id", "image_name", "img", "img_id", "img_name"),
]


@dataclass(frozen=True)
class Metadata:
    """The columns of the metadata tables. Each array has one value for each picture."""

    splits: Index
    keys: dict[Role, pa.Array] = field(default_factory=dict)
    subjects: list[pa.Array] = field(default_factory=list)
    labels: dict[str, pa.Array] = field(default_factory=dict)
    stored: dict[str, pa.Array] = field(default_factory=dict)
    columns: list[ColumnInfo] = field(default_factory=list)
    marks: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def read_metadata(
    tables: list[Member], pictures: list[Picture], context: IngestContext
) -> Metadata:
    """Read the metadata tables, and match their rows to the pictures.

    An unusable table is only a warning, unless it is named `metadata.*` or an option names a
    column.
    """
    named = [name for role in KEY_ROLES for name in context.options.named(role)]
    by_folder = np.array([picture.split for picture in pictures])
    if not tables:
        if named:
            raise InvalidInput(
                f"The options name the columns {some(named)}, but the folder has no metadata "
                "table. Add a metadata.csv with the columns `path` and these. If each class is a "
                'person, send "subject": "label".'
            )
        return Metadata(by_folder)
    try:
        return _read(tables, pictures, [*PATH_COLUMNS, "subject", *named], context)
    except InvalidInput as error:
        if named or any(map(is_metadata, tables)) or isinstance(error, UnnamedSplit):
            raise
        paths = [str(table.path) for table in tables]
        return Metadata(by_folder, warnings=[f"{some(paths)} could not serve as metadata. {error}"])


def _read(
    tables: list[Member], pictures: list[Picture], header_names: list[str], context: IngestContext
) -> Metadata:
    options = context.options
    spooled, notes = _labelled(tables, context) if options.label else ([], [])
    spooled = spooled or [
        (table, spool_table(unpacked_table(table, context.disk), context, header_names))
        for table in tables
    ]
    spooled.sort(key=lambda pair: -len(pair[1].profiles))  # the widest table defines the columns
    spools = [spool for _, spool in spooled]
    names = Names(spools[0].profiles)
    if options.subject is None and names.find("subject"):
        options = options.model_copy(update={"subject": "subject"})
    if not any([*(p.split for p in pictures), *(split_in(t.path.name) for t in tables)]):
        options = with_split_column(spools, options, context)
    columns = Columns(spools, options, "other")
    table_of_row = [table for table, spool in spooled for _ in range(len(spool))]
    path_column, found = _path_column(columns, table_of_row, pictures)
    rows, warnings = _rows_of_pictures(found, columns, pictures)
    keys: dict[Role, pa.Array] = {
        role: texts.take(rows)
        for role in KEY_ROLES
        if role in ("id", "split") and (texts := columns.key(role)) is not None
    }
    subjects = [texts.take(rows) for texts in columns.subjects()]
    labels = {name: values.take(rows) for name, values in columns.labels().items()}
    if options.id is not None and names.find(options.id) == path_column:
        del keys["id"]  # use the pictures' own paths, which are normalised
    batches = [batch for _, batch in columns.batches()]
    stored = {name: pa.concat_arrays([b[name] for b in batches]).take(rows) for name in batches[0]}
    listed_in = [None if row is None else table_of_row[row] for row in rows.to_pylist()]
    splits = _splits(pictures, listed_in, tables, options)
    warnings = notes + warnings + columns.warnings
    marks = columns.marks.anywhere
    return Metadata(splits, keys, subjects, labels, stored, columns.infos, marks, warnings)


def _labelled(
    tables: list[Member], context: IngestContext
) -> tuple[list[tuple[Member, Spool]], list[str]]:
    """Spool the tables that give labels. Beside a train.csv, only those of a split can."""
    has_train = any(split_in(table.path.name) == TRAIN for table in tables)
    chosen = [table for table in tables if not has_train or split_in(*table.path.parts) is not None]
    spools = {
        table: spool_labelled(unpacked_table(table, context.disk), context) for table in chosen
    }
    labelled = [(table, spool) for table, spool in spools.items() if spool is not None]
    others = [str(table.path) for table in tables if spools.get(table) is None]
    unused = f"The tables {some(others, 5)} give no labels, and were not used."
    return labelled, [unused] if labelled and others else []


def _splits(
    pictures: list[Picture],
    listed_in: list[Member | None],
    tables: list[Member],
    options: ReadOptions,
) -> Index:
    """Give each picture its folder's split or, in a flat folder, that of the table that lists it.

    Where tables are named for splits and give the labels, an unlisted picture is not trained on.
    """
    named = {table: split_in(table.path.name) for table in tables}
    unlisted = TEST if options.label and set(named.values()) != {None} else TRAIN
    if options.split is not None:
        named = {}
    by_table = (unlisted if table is None else named.get(table) or TRAIN for table in listed_in)
    return np.array([p.split or split for p, split in zip(pictures, by_table, strict=True)])


def _path_column(
    columns: Columns, table_of_row: list[Member], pictures: list[Picture]
) -> tuple[str, list[int | None]]:
    """Return the column that names the most pictures, and each row's picture."""
    finder, usual, candidates = _Finder(pictures), Names(PATH_COLUMNS), []
    for info in columns.infos:
        named_so = usual.find(info.name) is not None or info.role == "id"
        texts = columns.texts(info.name, []).fill_null("").to_pylist()
        # Numbers in any column may happen to be the names of 1.png, 2.png and so on.
        like_paths = any(
            PurePosixPath(text).suffix.lower() in PICTURE_SUFFIXES for text in texts[:20]
        )
        like_names = not texts[0].isdigit() and finder.has_end(texts[0])
        if named_so or like_paths or like_names:
            found = list(map(finder.find, texts, table_of_row))
            if count := len(set(found) - {None}):
                candidates.append(((like_paths, count, named_so), info.name, found))
    if not candidates:
        raise InvalidInput(
            f"No column of {columns.spools[0].title} says which picture a row is about. Add a "
            f"column `path` with values such as {pictures[0].id!r}."
        )
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _rows_of_pictures(
    found: list[int | None], columns: Columns, pictures: list[Picture]
) -> tuple[pa.Array, list[str]]:
    warnings = []
    rows: list[int | None] = [None] * len(pictures)
    for row, picture in enumerate(found):
        if picture is None:
            continue
        if (earlier := rows[picture]) is not None:
            raise InvalidInput(
                f"Both {columns.place(earlier)} and {columns.place(row)} are about "
                f"{pictures[picture].id!r}. Give each picture one row, with its whole path."
            )
        rows[picture] = row
    if None in found:
        warnings.append(
            f"{found.count(None)} rows of metadata name no single picture, first "
            f"{columns.place(found.index(None))}."
        )
    if lacking := [p.id for p, row in zip(pictures, rows, strict=True) if row is None]:
        warnings.append(
            f"{len(lacking)} pictures have no row of metadata, so no rule on subjects or columns "
            f"can select them: {some(lacking, 3)}."
        )
    return pa.array(rows, pa.int64()), warnings


_split_of = lru_cache(maxsize=64)(split_in)


class _Finder:
    """Finds a picture by its path relative to the table, or by a unique suffix of its path."""

    def __init__(self, pictures: list[Picture]) -> None:
        self._whole = {(p.member.archive, p.member.path): n for n, p in enumerate(pictures)}
        self._ends: dict[tuple[int | None, tuple[str, ...]], int | None] = {}
        self._ids = {tuple(p.id.split("/")): number for number, p in enumerate(pictures)}
        for parts, number in self._ids.items():
            for whole in {parts, (*parts[:-1], PurePosixPath(parts[-1]).stem)}:
                for start in range(len(whole)):
                    for end in ((None, whole[start:]), (pictures[number].split, whole[start:])):
                        self._ends[end] = None if end in self._ends else number

    def has_end(self, name: str) -> bool:
        """Return whether a picture's file has this name, with its suffix or without."""
        return (None, (name,)) in self._ends

    def find(self, text: str, table: Member) -> int | None:
        """Return the position of the picture that `text` names, or None."""
        path = PurePosixPath(tidy(text).replace("\\", "/"))
        # train/1.png and test/1.png may both exist, and train.csv means the first.
        in_split = self._ends.get((_split_of(table.path.name), path.parts))
        by_end = self._ends.get((None, path.parts)) if in_split is None else in_split
        found = self._whole.get((table.archive, table.path.parent / path), by_end)
        if found is not None:
            return found
        # An absolute path from the user's machine ends in the picture's id.
        ends = (path.parts[start:] for start in range(len(path.parts)))
        return next((self._ids[end] for end in ends if end in self._ids), None)
