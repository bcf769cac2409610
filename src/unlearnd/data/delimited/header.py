"""Finds where a table starts among the rows of a text file or a sheet."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from unlearnd.data.names import fold, tidy

_HEAD_ROWS = 100

NumberedRow = tuple[int, list[str]]
"""A row's line number in the file, and its cells."""


@dataclass(frozen=True)
class Expected:
    """What the caller knows of a table's columns, by which its first row is recognised."""

    any_of: list[str]
    """Column names, at least one of which is in the header."""
    columns: list[str] | None = None
    """All column names, for a file that may have no header."""
    min_width: int = 2
    """The fewest columns that the table may have."""
    of_texts: bool = False
    """Whether the rows are free texts, which no message may quote, and which hold separators."""


@dataclass(frozen=True)
class Start:
    """Where a table starts, and its column names."""

    names: list[str]
    titles: int
    """How many rows stand above the table."""
    has_header: bool


def filled(rows: Iterator[NumberedRow]) -> Iterator[NumberedRow]:
    """Yield the rows that are not empty."""
    return (row for row in rows if any(map(tidy, row[1])))


def head_of(rows: Iterator[NumberedRow]) -> list[NumberedRow]:
    """Take the first rows that are not empty, among which the table must start."""
    return list(islice(filled(rows), _HEAD_ROWS))


def has_width(cells: list[str], width: int) -> bool:
    """Return whether a row has `width` cells, not counting empty cells beyond them."""
    return len(cells) >= width and not any(map(tidy, cells[width:]))


def find_start(head: list[NumberedRow], expected: Expected) -> Start | None:
    """Find the table's first row in `head`, the first non-empty rows, or return None."""
    rows = [_without_empty_end(cells) for _, cells in head]
    if (names := expected.columns) is not None:
        for position, row in enumerate(rows):
            if list(map(fold, row)) == list(map(fold, names)):
                return Start(names, position, has_header=True)
        starts = Counter(row[0] for row in rows)
        for position, (row, (_, cells)) in enumerate(zip(rows, head, strict=True)):
            # A spreadsheet pads a title to the table's width.
            whole = len(cells) >= len(names) and (len(row) > 1 or starts[row[0]] > 1)
            if whole or len(row) > max(1, len(names) / 2):
                fits = any(has_width(cells, len(names)) for _, cells in head[position:])
                return Start(names, position, has_header=False) if fits else None
        return None
    wanted = set(map(fold, expected.any_of))
    headers = [
        position
        for position, row in enumerate(rows)
        if len(row) >= expected.min_width and not wanted.isdisjoint(map(fold, row))
    ]
    if not headers:
        return None

    # A line such as "label,income" may stand among the export's details, and a word of the header
    # may come again among the data.
    def rows_that_fit(position: int) -> int:
        return sum(has_width(cells, len(rows[position])) for _, cells in head[position:])

    position = max(headers, key=rows_that_fit)
    return Start(rows[position], position, has_header=True)


def _without_empty_end(cells: list[str]) -> list[str]:
    cells = list(map(tidy, cells))
    while cells and not cells[-1]:
        cells.pop()
    return cells
