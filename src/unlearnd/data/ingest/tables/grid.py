"""Turns the rows of a text file or a sheet into a table, past titles and empty rows."""

from collections.abc import Iterator
from itertools import chain

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data.delimited.header import (
    Expected,
    NumberedRow,
    filled,
    find_start,
    has_width,
    head_of,
)
from unlearnd.data.ingest.tables.raw import NoHeader, NoRows, RawTable, in_batches
from unlearnd.data.names import Names, capital, tidy


def no_start(head: list[NumberedRow], expected: Expected, title: str) -> InvalidInput:
    """Build the error that explains why `find_start` found no table."""
    if not head:
        return NoRows(f"{capital(title)} has no rows. Export it again.")
    line, cells = max(head, key=lambda row: len(row[1]))
    if expected.columns is not None:
        return NoHeader(
            f"`columns` has {len(expected.columns)} names, but line {line} of {title} has "
            f"{len(cells)} cells. Name every column, or give the right `separator`."
        )
    if len(cells) < expected.min_width:
        return NoHeader(
            f"{capital(title)} has only one column. Give the right `separator`, or add the columns "
            "that a model sees."
        )
    names = Names(tidy(cell)[:60] for cell in cells)
    hint = (names.guess if expected.of_texts else names.hint)(expected.any_of[0])
    return NoHeader(
        f"{capital(title)} has no header with the column {some(expected.any_of)}. "
        f"{hint and hint.strip() + ' '}If it has no header, name its columns in `columns`."
    )


def read_grid(
    rows: Iterator[NumberedRow], expected: Expected, title: str, unit: str, read_as: dict[str, str]
) -> RawTable:
    """Read the table from rows of cells, skipping titles, empty rows and repeated headers.

    A row of another width raises `InvalidInput` when its batch is read.
    """
    head = head_of(rows)
    start = find_start(head, expected)
    if start is None:
        raise no_start(head, expected, title)
    warnings = []
    if start.titles:
        warnings.append(
            f"The table in {title} starts at {unit} {head[start.titles][0]}. "
            "What stands above was taken for a title."
        )
    header = head[start.titles][1] if start.has_header else None
    width = len(start.names)

    def even(body: Iterator[NumberedRow]) -> Iterator[NumberedRow]:
        repeats = []
        for line, cells in body:
            if cells == header:
                repeats.append(line)
            elif len(cells) == width:
                yield line, cells
            elif has_width(cells, width):
                yield line, cells[:width]
            else:
                raise InvalidInput(
                    f"{capital(unit)} {line} of {title} has {len(cells)} cells, but the table "
                    f"has {width} columns. Name every column, put quotes around cells that hold "
                    "the separator, and remove notes from below the table."
                )
        if repeats:
            warnings.append(f"The header of {title} comes again in {unit} {some(repeats)}.")

    body = chain(head[start.titles + start.has_header :], filled(rows))
    return RawTable(start.names, in_batches(even(body), width), read_as, unit, warnings)
