"""Assigns roles and types to the columns of one or more table files."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unlearnd.contracts.datasets import TEXT_ROLES, ColumnInfo, ColumnType, ReadOptions, Role
from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data.arrays import FLOAT32_MAX, Index
from unlearnd.data.cells import MILLISECONDS_A_DAY
from unlearnd.data.dataset import stored_name
from unlearnd.data.ingest.keys import first_true
from unlearnd.data.ingest.tables.spool import UNNAMED, MissingMarks, Spool
from unlearnd.data.ingest.tables.types import ColumnPart, choose_notation, infer_type, marks_warning
from unlearnd.data.names import Names, capital, fold, tidy
from unlearnd.data.notations import Notation

KEY_ROLES: tuple[Role, ...] = ("label", "id", "subject", "split")
_ROUNDED = r"^\d[.,]\d+[eE]\+\d+$"


@dataclass(frozen=True)
class _Column:
    info: ColumnInfo
    parts: dict[Spool, ColumnPart]
    """One part for each file that has the column."""
    notations: dict[Spool, Notation]


class Columns:
    """The typed columns of one or more spooled files, read as a single table."""

    def __init__(self, spools: list[Spool], options: ReadOptions, default_role: Role) -> None:
        """Assign roles and types. A column that `options` does not name gets `default_role`."""
        self.spools, self.marks = spools, MissingMarks.of(options.missing)
        self.warnings = [warning for spool in spools for warning in spool.raw.warnings]
        self._names = Names(spools[0].profiles)
        self._options = options
        self._named: dict[Role, list[str]] = {
            role: [self._find(name, role) for name in wanted]
            for role in (*KEY_ROLES, *TEXT_ROLES)
            if (wanted := options.named(role))
        }
        roles = self._roles(default_role)
        forced = {self._find(name, "types"): type for name, type in (options.types or {}).items()}
        parts = self._match_files(roles)
        self._columns = {
            name: self._typed(name, role, parts[name], forced.get(name))
            for name, role in roles.items()
        }
        for position, name in enumerate(self._named.get("subject", [])):
            self._columns[name].info.subject_position = position
        for info in self.named(*TEXT_ROLES):
            _refuse_empty_text(info, parts[info.name])
        if options.missing is None:
            parsed = {name: parts[name] for name, c in self._columns.items() if c.notations}
            self.warnings += marks_warning(parsed)

    def __len__(self) -> int:
        return sum(map(len, self.spools))

    @property
    def infos(self) -> list[ColumnInfo]:
        """The name, role and type of each column."""
        return [column.info for column in self._columns.values()]

    @property
    def features(self) -> list[ColumnInfo]:
        """The columns that have no other role."""
        return [info for info in self.infos if info.role == "feature"]

    def class_names(self) -> list[str] | None:
        """Return the names that the files give the label's numbers, if any."""
        parts = self._columns[self._named["label"][0]].parts.values()
        first, *others = (part.spool.raw.class_names.get(part.name) for part in parts)
        if any(names and first and names != first for names in others):
            raise InvalidInput(
                "The files number their classes differently. Give them the same ClassLabel."
            )
        return first if len(self._named["label"]) == 1 else None

    def named(self, *roles: Role) -> list[ColumnInfo]:
        """Return the columns that options such as `text` name, in their order."""
        return [self._columns[name].info for role in roles for name in self._named.get(role, [])]

    def labels(self) -> dict[str, pa.Array]:
        """Return each label column as text or, for regression, as numbers where it can be."""
        return {name: self._label(self._columns[name]) for name in self._named.get("label", [])}

    def _label(self, column: _Column) -> pa.Array:
        name, options = column.info.name, self._options
        if options.task == "multilabel":  # an empty cell may be a row without tags
            return self.texts(name, [mark for mark in self.marks.anywhere if mark])
        if options.task != "regression":
            return self.texts(name, self.marks.anywhere)
        texts = self.texts(name, self.marks.among_numbers)
        numeric = all(part.profile.notations("number") for part in column.parts.values())
        if options.label_map or not numeric:
            return texts
        pieces = []
        for spool, part in column.parts.items():
            own, texts = texts[: len(spool)], texts[len(spool) :]
            numbers = choose_notation(part, "number", options.decimal).read(own)
            pieces.append(pa.array(numbers, mask=np.isnan(numbers)))
        return pa.concat_arrays(pieces)

    def place(self, row: int) -> str:
        """Describe where a row stands, as in `line 12 of the file`."""
        for spool in self.spools:
            if row < len(spool):
                break
            row -= len(spool)
        return spool.at(spool.lines[row])

    def key(self, role: Role) -> pa.Array | None:
        """Return the id or split column as text, or None if none was named."""
        if role not in self._named:
            return None
        texts = self.texts(self._named[role][0], [""] if role == "id" else self.marks.anywhere)
        if role == "id":
            self._warn_of_rewritten(role, texts, rf"^\d+[.,]0$|{_ROUNDED}")
        return texts

    def subjects(self) -> list[pa.Array]:
        """Return each subject column as text."""
        columns = [self.texts(name, self.marks.anywhere) for name in self._named.get("subject", [])]
        for texts in columns:
            self._warn_of_rewritten("subject", texts, _ROUNDED)
        return columns

    def _warn_of_rewritten(self, role: Role, texts: pa.Array, pattern: str) -> None:
        if (row := first_true(pc.match_substring_regex(texts, pattern))) >= 0:
            self.warnings.append(
                f"The {role} {texts[row].as_py()!r} in {self.place(row)} looks like one that a "
                "program rewrote as a decimal number. It is kept as it is, so a rule must spell "
                "it that way. If digits were lost, export the column as text."
            )

    def texts(self, name: str, marks: list[str]) -> pa.Array:
        """Return a whole column as text, with null for each of the missing-value `marks`."""
        column, pieces = self._columns[name], []
        for spool in self.spools:
            if (part := column.parts.get(spool)) is None:
                pieces.append(pa.nulls(len(spool), pa.string()))
                continue
            for batch in spool.batches(only=part.name):
                pieces.append(_unmarked(batch.column(0), marks).take(batch.column(0).indices))
        return pa.concat_arrays(pieces)

    def batches(self) -> Iterator[tuple[slice, dict[str, pa.Array]]]:
        """Yield runs of rows, with their non-key columns typed and named as in the row table."""
        stored = [c for c in self._columns.values() if c.info.role not in KEY_ROLES]
        start = 0
        for spool in self.spools:
            done = 0
            for batch in spool.batches():
                lines = spool.lines[done : done + len(batch)]
                typed = {stored_name(c.info): self._read(c, spool, batch, lines) for c in stored}
                yield slice(start, start + len(batch)), typed
                start, done = start + len(batch), done + len(batch)

    def _find(self, wanted: str, option: str) -> str:
        if (name := self._names.find(wanted)) is None:
            raise InvalidInput(
                f"`{option}` names {wanted!r}, but {self.spools[0].title} has no such column. "
                f"{self._names.hint(wanted)}"
            )
        return name

    def _roles(self, default: Role) -> dict[str, Role]:
        names = self.spools[0].profiles
        roles: dict[str, Role] = {n: "other" if UNNAMED.fullmatch(n) else default for n in names}
        roles |= {name: "other" for name in self.spools[0].raw.index_levels if name in roles}
        pictures = Names(self.spools[0].raw.set_apart)
        ignored = (name for name in self._options.ignore or [] if pictures.find(name) is None)
        roles |= {self._find(name, "ignore"): "other" for name in ignored}
        taken: dict[str, Role] = {}
        for role, name in ((r, name) for r, names in self._named.items() for name in names):
            if taken.get(name) == role:
                raise InvalidInput(f"`{role}` names {name!r} twice. Name it once.")
            # The subject may also be the label (a class a person) or the id (a row a person).
            if name in taken and not (role == "subject" and taken[name] in ("label", "id")):
                raise InvalidInput(f"`{taken[name]}` and `{role}` both name {name!r}. Change one.")
            taken.setdefault(name, role)
        roles |= taken
        if self._options.subject_pattern:  # the column holds more than the subject, so it stays
            roles |= {name: "other" for name, role in taken.items() if role == "subject"}
        for name in names:
            if name not in taken and fold(name) in ("label", "id", "subject"):
                self.warnings.append(
                    f"The column {name!r} is not the dataset's `{fold(name)}`, since that option "
                    "does not name it. Only in a `where` rule does the word mean this column."
                )
            elif name not in taken and UNNAMED.fullmatch(name):
                self._warn_of_unnamed(name, default)
        return roles

    def _warn_of_unnamed(self, name: str, default: Role) -> None:
        if default == "feature" and name not in self.spools[0].raw.index_levels:
            self.warnings.append(
                f"The column {name!r} has no name, so no model sees it. If it is an index by which "
                "you name the rows, send it as `id`."
            )

    def _match_files(self, roles: dict[str, Role]) -> dict[str, list[ColumnPart]]:
        parts = {name: [ColumnPart(self.spools[0], name)] for name in roles}
        for spool in self.spools[1:]:
            names = Names(spool.profiles)
            found = {name: names.find(name) for name in roles}
            lacking = [name for name in found if found[name] is None]
            optional = {name for name in lacking if roles[name] in ("other", "split")}
            optional -= set(self._named.get("subject", []))
            if needed := [name for name in lacking if name not in optional]:
                raise InvalidInput(
                    f"{capital(spool.title)} lacks the columns {some(needed)}. "
                    "Give all files the same columns."
                )
            used = set(found.values())
            if extra := [name for name in spool.profiles if name not in used]:
                self.warnings.append(f"Only {spool.title} has {some(extra)}; they were left out.")
            for name, there in found.items():
                parts[name] += [ColumnPart(spool, there)] if there else []
        return parts

    def _typed(
        self, name: str, role: Role, parts: list[ColumnPart], type: ColumnType | None
    ) -> _Column:
        by_file = {part.spool: part for part in parts}
        if role not in ("feature", "other"):
            shown = "category" if role in ("label", "split") else "text"
            return _Column(ColumnInfo(name=name, role=role, type=shown, missing=0), by_file, {})
        type = type or infer_type(name, parts, self.warnings)
        parsed = [] if type == "category" else parts
        notations = {p.spool: choose_notation(p, type, self._options.decimal) for p in parsed}
        return _Column(ColumnInfo(name=name, role=role, type=type, missing=0), by_file, notations)

    def _read(self, column: _Column, spool: Spool, batch: pa.RecordBatch, lines: Index) -> pa.Array:
        type = column.info.type
        if (part := column.parts.get(spool)) is None:
            return pa.nulls(len(batch), _STORED[type])
        cells = batch.column(part.name)
        if type == "text":
            return cells.dictionary.cast(pa.large_string()).take(cells.indices)
        if type == "category":
            # Only a trainer reads data without labels, and to a tagger `?` is a word.
            is_verbatim = self._options.is_unlabelled and self._options.missing is None
            marks = [""] if is_verbatim else self.marks.anywhere
            return _unmarked(cells, marks).take(cells.indices)
        texts = _unmarked(cells, self.marks.among_numbers)
        numbers, missing = column.notations[spool].read(texts), np.asarray(texts.is_null())
        if (bad := (~missing & ~(np.abs(numbers) <= FLOAT32_MAX))[np.asarray(cells.indices)]).any():
            row = int(bad.argmax())
            fault = "is no day of the calendar" if type == "date" else "is beyond float32"
            raise InvalidInput(
                f"In the column {part.name!r}, {cells[row].as_py()[:80]!r} in "
                f"{part.spool.at(lines[row])} {fault}. Correct it, or list it in `missing`."
            )
        if type == "date":
            numbers = np.round(np.nan_to_num(numbers) * MILLISECONDS_A_DAY).astype(np.int64)
        return pa.array(numbers, mask=missing).cast(_STORED[type]).take(cells.indices)


def _refuse_empty_text(info: ColumnInfo, parts: list[ColumnPart]) -> None:
    """Refuse a text column that is blank or missing in all rows of a split's files."""
    for split in {part.spool.source.split for part in parts}:
        own = [part for part in parts if part.spool.source.split == split]
        if all(p.profile.words is not None and not any(map(tidy, p.profile.words)) for p in own):
            raise InvalidInput(
                f"The text column {info.name!r} is empty in every row of {own[0].spool.title}, so "
                f"a model would see nothing. Name the column that holds the texts as `{info.role}`."
            )


_STORED = {
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.timestamp("ms"),
    "category": pa.string(),
}


def _unmarked(column: pa.DictionaryArray, marks: list[str]) -> pa.Array:
    """Return the column's distinct texts, with null for each missing-value mark."""
    texts = column.dictionary
    return pc.if_else(pc.is_in(texts, pa.array(marks, pa.string())), None, texts)
