"""Copies a user's table without some people's rows, and leaves all else as it is written.

The client imports this module, so only a Parquet file may need pyarrow.
"""

import gzip
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.charset import guess_encoding
from unlearnd.data.delimited.dialect import detect_dialect
from unlearnd.data.delimited.header import Expected, has_width
from unlearnd.data.delimited.textfile import TextFile
from unlearnd.data.names import Names, tidy

_ROUNDED = re.compile(r"\d[.,]\d+[eE]\+\d+")

Cells = tuple[str, ...]
"""A row's cell in each subject column. A missing one is empty."""
IsDropped = Callable[[Cells], bool]


class SubjectTable(Protocol):
    """A table whose subject columns have been found."""

    def subjects(self) -> Iterator[Cells]:
        """Yield the subjects of each row."""

    def write(self, target: Path, is_dropped: IsDropped) -> None:
        """Write the table without the dropped rows."""


def open_table(path: Path, columns: Sequence[str]) -> SubjectTable:
    """Open a CSV, TSV or JSON Lines file, which may be gzipped, or a Parquet file."""
    if not columns:
        raise InvalidInput("`subject` lists no column. Name the one that holds the people's ids.")
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"PAR1":
        return _Parquet(path, columns)
    opener: Callable[..., Any] = gzip.open if magic.startswith(b"\x1f\x8b") else open
    guess = None if magic == b"PK\x03\x04" else guess_encoding(opener(path, "rb"))
    if guess is None:
        raise InvalidInput(f"{path} is not CSV, JSON Lines or Parquet. Save it as one of these.")
    guess.warnings(str(path), "save it as UTF-8")  # raises for a mix of encodings
    return _Text(TextFile(partial(opener, path, "rb"), str(path), guess.encoding), columns, opener)


def refuse_rounded(subject: str) -> None:
    """Refuse an id that has lost digits, since it would match nobody."""
    if _ROUNDED.fullmatch(subject):
        raise InvalidInput(
            f"The subject {subject!r} is a number that a program has rounded, so it cannot be "
            "checked. Export the column as text."
        )


def _no_column(path: Path | str, column: str, names: list[str]) -> InvalidInput:
    return InvalidInput(f"{path} has no column {column!r}. {Names(names).hint(column)}")


def _position(title: Path | str, column: str, names: list[str]) -> int:
    if (name := Names(names).find(column)) is None:
        raise _no_column(title, column, names)
    if names.count(name) > 1:
        raise InvalidInput(f"{title} has the column {name!r} twice. Rename one.")
    return names.index(name)


def _as_text(value: object) -> str:
    return "" if value is None else value.decode() if isinstance(value, bytes) else str(value)


@dataclass(frozen=True)
class _Text:
    file: TextFile
    columns: Sequence[str]
    opener: Callable[..., Any]

    def subjects(self) -> Iterator[Cells]:
        return (cells for _, cells in self._records())

    def write(self, target: Path, is_dropped: IsDropped) -> None:
        with (
            self.file.open() as lines,
            self.opener(target, "wt", encoding=self.file.encoding, newline="") as copy,
        ):
            next_line = 1
            dropping = False
            for line, cells in self._records():
                if dropping != is_dropped(cells):
                    copy.writelines(t for t in islice(lines, line - next_line) if not dropping)
                    next_line = line
                    dropping = not dropping
            copy.writelines(() if dropping else lines)

    def _records(self) -> Iterator[tuple[int, Cells]]:
        """Yield the first line and the subjects of each record below the header."""
        try:
            with self.file.open() as lines:
                is_json = next(filter(None, map(str.strip, lines)), "").startswith(("{", "["))
            yield from self._json_lines() if is_json else self._delimited()
        except EOFError as error:
            raise InvalidInput(f"{self.file.title} is cut short. Export it again.") from error

    def _json_lines(self) -> Iterator[tuple[int, Cells]]:
        parse = partial(json.loads, parse_int=str, parse_float=str)
        unseen = list(self.columns)
        with self.file.open() as lines:
            for number, line in enumerate(lines, 1):
                try:
                    row = dict(parse(line).items()) if line.strip() else {}
                except (ValueError, AttributeError):
                    raise InvalidInput(
                        f"Line {number} of {self.file.title} is not a JSON object. Write one on "
                        "each line."
                    ) from None
                keys = {c: c if c in row else Names(row).find(c) for c in self.columns}
                unseen = [column for column in unseen if keys[column] is None]
                yield number, tuple(_as_text(row.get(key)) for key in keys.values())
        if unseen:
            raise InvalidInput(f"No line of {self.file.title} has the key {unseen[0]!r}.")

    def _delimited(self) -> Iterator[tuple[int, Cells]]:
        title = self.file.title
        expected = Expected(list(self.columns), min_width=1)
        dialect, head, start = detect_dialect(self.file, expected, longest_cell=2**31 - 1)
        if start is None:
            widest: list[str] = max((cells for _, cells in head), key=len, default=[])
            raise _no_column(title, self.columns[0], widest)
        positions = [_position(title, column, start.names) for column in self.columns]
        header_line, header = head[start.titles]
        for line, cells in dialect.rows():
            if line <= header_line:
                continue
            if not has_width(cells, len(header)) and any(map(tidy, cells)):
                raise InvalidInput(
                    f"Line {line} of {title} has {len(cells)} cells, and its header "
                    f"{len(header)}, so its subject is in doubt. Correct that line."
                )
            yield line, tuple(tidy(cells[at]) if len(cells) > at else "" for at in positions)


class _Parquet:
    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        if find_spec("pyarrow") is None:
            raise InvalidInput("Reading Parquet needs pyarrow. Run `pip install pyarrow`.")
        import pyarrow.parquet as pq

        self._read, self._writer = partial(pq.ParquetFile, path), pq.ParquetWriter
        self._schema = pq.read_schema(path)
        names = self._schema.names
        self._columns = [names[_position(path, column, names)] for column in columns]

    def _of(self, batch: Any) -> Iterator[Cells]:
        columns = (map(_as_text, batch.column(name).to_pylist()) for name in self._columns)
        return zip(*columns, strict=True)

    def subjects(self) -> Iterator[Cells]:
        with self._read() as table:
            for batch in table.iter_batches(columns=self._columns):
                yield from self._of(batch)

    def write(self, target: Path, is_dropped: IsDropped) -> None:
        with self._read() as table, self._writer(target, self._schema) as writer:
            for batch in table.iter_batches():
                writer.write(batch.filter([not is_dropped(who) for who in self._of(batch)]))
