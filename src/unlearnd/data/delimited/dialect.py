"""Detects the separator and quoting of delimited text, and splits it into rows."""

import csv
from collections import deque
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple

from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.delimited.header import (
    Expected,
    NumberedRow,
    Start,
    find_start,
    has_width,
    head_of,
)
from unlearnd.data.delimited.textfile import TextFile


class BadQuotes(InvalidInput):
    """A line's quotes do not fit the dialect."""


@dataclass(frozen=True)
class Dialect:
    """One way to read a file as rows of cells."""

    file: TextFile
    separator: str
    quotes: bool = True
    escape: str | None = None
    advice: str = ""
    """What the caller adds to the message of `BadQuotes`."""
    keeps_blanks: bool = False
    """Whether blanks after a separator belong to the cell."""

    def rows(self, *, strict: bool = True) -> Generator[NumberedRow, None, None]:
        """Yield all rows. If `strict`, a stray quote raises `BadQuotes`."""
        skips_blanks = not self.keeps_blanks and (self.quotes or self.separator != "\t")
        with self.file.open() as lines:
            reader = csv.reader(
                lines,
                delimiter=self.separator,
                quoting=csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE,
                escapechar=self.escape,
                skipinitialspace=skips_blanks,
                strict=strict,
            )
            line = 1
            try:
                for cells in reader:
                    yield line, cells
                    line = reader.line_num + 1
            except csv.Error as error:
                raise BadQuotes(
                    f"Line {line} of {self.file.title} cannot be read ({error}). Inside a "
                    f'quoted cell, write a quote as "".{self.advice}'
                ) from error

    def head(self) -> list[NumberedRow]:
        """Return the first rows that are not empty."""
        with closing(self.rows(strict=False)) as rows:
            return head_of(rows)


class Detection(NamedTuple):
    """How a file is read, its first rows, and where its table starts, if one was found."""

    dialect: Dialect
    head: list[NumberedRow]
    start: Start | None


def detect_dialect(
    file: TextFile,
    expected: Expected,
    separators: str = "\t;,|",
    *,
    quotes: bool = True,
    longest_cell: int = 2**24,
) -> Detection:
    """Find the dialect and the header by which a file shows the `expected` columns."""
    csv.field_size_limit(longest_cell)
    if expected.of_texts and (alone := _texts_alone(file, expected, separators, quotes)):
        return alone
    dialect, head, start = _find_separator(file, replace(expected, min_width=2), separators, quotes)
    if start is None and expected.min_width == 1:
        dialect, head, start = _one_column(file, expected)
    if not any('"' in chunk for chunk in file.chunks()):
        dialect = replace(dialect, quotes=False)
    elif quotes and _escapes_quotes(dialect):
        dialect = replace(dialect, escape="\\")
    return Detection(dialect, head, start)


def _find_separator(file: TextFile, expected: Expected, separators: str, quotes: bool) -> Detection:
    """Choose the separator that shows the expected columns and gives the most even rows.

    `csv.Sniffer` cannot use the expected columns. It finds no separator in a short table below a
    title, and takes decimal commas for separators in a file without a header.
    """
    found: list[tuple[tuple[float, int, int], Detection]] = []
    tried: list[Detection] = []
    for separator in separators:
        if separator == " " and (found or any(len(c) > 2 for t in tried for _, c in t.head)):
            break  # blanks would split any text somehow
        dialect = Dialect(file, separator, quotes)
        try:
            head = dialect.head()
        except BadQuotes:
            head = replace(dialect, quotes=False).head()
        tried.append(Detection(dialect, head, None))
        if (start := find_start(head, expected)) is not None:
            even = sum(has_width(cells, len(start.names)) for _, cells in head[start.titles :])
            if separator != " " or even > len(head) / 2:
                score = (even / len(head), -start.titles, len(start.names))
                found.append((score, Detection(dialect, head, start)))
    if found:
        return max(found, key=lambda candidate: candidate[0])[1]
    return max(tried[:4], key=lambda each: sum(len(cells) > 1 for _, cells in each.head))


def _texts_alone(
    file: TextFile, expected: Expected, separators: str, quotes: bool
) -> Detection | None:
    """Read a file whose header is one name, by a separator that splits none of its texts."""
    for dialect in (Dialect(file, separator, quotes) for separator in separators):
        head = dialect.head()
        start = find_start(head[:1], expected)
        if start and all(len(cells) <= 1 for _, cells in dialect.rows(strict=False)):
            return Detection(dialect, head, start)
    return None


def _one_column(file: TextFile, expected: Expected) -> Detection:
    """Prefer a separator that splits some row, so that a second cell is not taken into an id.

    A bar is not tried, since ids such as `auth0|17` hold one.
    """
    dialects = [Dialect(file, separator) for separator in "\t;,"]
    splitting = [d for d in dialects if any(len(cells) > 1 for _, cells in d.rows(strict=False))]
    tried = [Detection(d, d.head(), find_start(d.head(), expected)) for d in splitting or dialects]
    return next((each for each in tried if each.start), tried[0])


def _escapes_quotes(quoted: Dialect) -> bool:
    """Return whether a quote within a cell is escaped with a backslash, as Spark and MySQL do."""
    if not any('\\"' in chunk for chunk in quoted.file.chunks()):
        return False
    return not _parses(quoted) and _parses(replace(quoted, escape="\\"))


def _parses(dialect: Dialect) -> bool:
    try:
        deque(dialect.rows(), maxlen=0)
    except BadQuotes:
        return False
    return True
