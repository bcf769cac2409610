"""Copies a user's table without some people's rows, and leaves all else as it is written.

The client imports this module, so only a Parquet file may need pyarrow.
"""

import gzip
import json
import re
from collections.abc import Callable, Iterator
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

_WHOLE_FLOAT = re.compile(r"(-?\d+)[.,]0+")
_ROUNDED = re.compile(r"\d[.,]\d+[eE]\+\d+")

IsDropped = Callable[[str], bool]


class SubjectTable(Protocol):
    """A table whose subject column has been found."""

    def subjects(self) -> Iterator[str]:
        """Yield the subject of each row that has one."""

    def write(self, target: Path, is_dropped: IsDropped) -> None:
        """Write the table without the rows of the dropped subjects."""


def open_table(path: Path, column: str) -> SubjectTable:
    """Open a CSV, TSV or JSON Lines file, which may be gzipped, or a Parquet file."""
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"PAR1":
        return _Parquet(path, column)
    opener: Callable[..., Any] = gzip.open if magic.startswith(b"\x1f\x8b") else open
    guess = None if magic == b"PK\x03\x04" else guess_encoding(opener(path, "rb"))
    if guess is None:
        raise InvalidInput(f"{path} is not CSV, JSON Lines or Parquet. Save it as one of these.")
    guess.warnings(str(path), "save it as UTF-8")  # raises for a mix of encodings
    return _Text(TextFile(partial(opener, path, "rb"), str(path), guess.encoding), column, opener)


def possible_ids(subject: str) -> set[str]:
    """Return the ids that a cell may stand for: pandas writes 7 as 7.0 beside a missing value."""
    if _ROUNDED.fullmatch(subject):
        raise InvalidInput(
            f"The subject {subject!r} is a number that a program has rounded, so it cannot be "
            "checked. Export the column as text."
        )
    whole = _WHOLE_FLOAT.fullmatch(tidy(subject))
    return {subject, whole[1]} if whole else {subject}


def _no_column(path: Path | str, column: str, names: list[str]) -> InvalidInput:
    return InvalidInput(f"{path} has no column {column!r}. {Names(names).hint(column)}")


@dataclass(frozen=True)
class _Text:
    file: TextFile
    column: str
    opener: Callable[..., Any]

    def subjects(self) -> Iterator[str]:
        return (subject for _, subject in self._records() if subject)

    def write(self, target: Path, is_dropped: IsDropped) -> None:
        with (
            self.file.open() as lines,
            self.opener(target, "wt", encoding=self.file.encoding, newline="") as copy,
        ):
            next_line = 1
            dropping = False
            for line, subject in self._records():
                if dropping != bool(subject and is_dropped(subject)):
                    copy.writelines(t for t in islice(lines, line - next_line) if not dropping)
                    next_line = line
                    dropping = not dropping
            copy.writelines(() if dropping else lines)

    def _records(self) -> Iterator[tuple[int, str]]:
        """Yield the first line and the subject of each record below the header."""
        try:
            with self.file.open() as lines:
                is_json = next(filter(None, map(str.strip, lines)), "").startswith(("{", "["))
            yield from self._json_lines() if is_json else self._delimited()
        except EOFError as error:
            raise InvalidInput(f"{self.file.title} is cut short. Export it again.") from error

    def _json_lines(self) -> Iterator[tuple[int, str]]:
        parse = partial(json.loads, parse_int=str, parse_float=str)
        seen = False
        with self.file.open() as lines:
            for number, line in enumerate(lines, 1):
                try:
                    row = dict(parse(line).items()) if line.strip() else {}
                except (ValueError, AttributeError):
                    raise InvalidInput(
                        f"Line {number} of {self.file.title} is not a JSON object. Write one on "
                        "each line."
                    ) from None
                key = self.column if self.column in row else Names(row).find(self.column)
                seen |= key is not None
                yield number, "" if key is None or row[key] is None else str(row[key])
        if not seen:
            raise InvalidInput(f"No line of {self.file.title} has the key {self.column!r}.")

    def _delimited(self) -> Iterator[tuple[int, str]]:
        title = self.file.title
        expected = Expected([self.column], min_width=1)
        dialect, head, start = detect_dialect(self.file, expected, longest_cell=2**31 - 1)
        if start is None or (name := Names(start.names).find(self.column)) is None:
            raise _no_column(title, self.column, max((c for _, c in head), key=len, default=[]))
        if start.names.count(name) > 1:
            raise InvalidInput(f"{title} has the column {name!r} twice. Rename one.")
        header_line, header = head[start.titles]
        position = start.names.index(name)
        for line, cells in dialect.rows():
            if line <= header_line:
                continue
            if not has_width(cells, len(header)) and any(map(tidy, cells)):
                raise InvalidInput(
                    f"Line {line} of {title} has {len(cells)} cells, and its header "
                    f"{len(header)}, so its subject is in doubt. Correct that line."
                )
            yield line, tidy(cells[position]) if len(cells) > position else ""


class _Parquet:
    def __init__(self, path: Path, column: str) -> None:
        if find_spec("pyarrow") is None:
            raise InvalidInput("Reading Parquet needs pyarrow. Run `pip install pyarrow`.")
        import pyarrow.parquet as pq

        self._read, self._writer = partial(pq.ParquetFile, path), pq.ParquetWriter
        self._schema = pq.read_schema(path)
        self._column = Names(self._schema.names).find(column)
        if self._column is None:
            raise _no_column(path, column, self._schema.names)

    def _of(self, batch: Any) -> list[str]:
        values = batch.column(self._column).to_pylist()
        return ["" if v is None else v.decode() if isinstance(v, bytes) else str(v) for v in values]

    def subjects(self) -> Iterator[str]:
        with self._read() as table:
            for batch in table.iter_batches(columns=[self._column]):
                yield from filter(None, self._of(batch))

    def write(self, target: Path, is_dropped: IsDropped) -> None:
        with self._read() as table, self._writer(target, self._schema) as writer:
            for batch in table.iter_batches():
                writer.write(batch.filter([not is_dropped(who) for who in self._of(batch)]))
