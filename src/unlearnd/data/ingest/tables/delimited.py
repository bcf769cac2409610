"""Reads a dataset's table from CSV, TSV or other delimited text."""

from dataclasses import replace
from itertools import islice

from unlearnd.contracts.datasets import ReadOptions
from unlearnd.data.delimited.dialect import BadQuotes, Dialect, detect_dialect
from unlearnd.data.delimited.header import Expected, Start, filled, find_start, has_width
from unlearnd.data.delimited.textfile import TextFile
from unlearnd.data.ingest.tables.grid import no_start, read_grid
from unlearnd.data.ingest.tables.raw import RawTable


def read_delimited(file: TextFile, expected: Expected, options: ReadOptions) -> RawTable:
    """Read a delimited file, detecting the separator and quoting that `options` leaves open."""
    dialect, head, start = detect_dialect(
        file, expected, options.separator or "\t;,| ", quotes=options.quotes is not False
    )
    if start is None:
        raise no_start(head, expected, file.title)
    warnings = list(file.warnings)
    if options.quotes is None and dialect.quotes and not dialect.escape:
        dialect = _choose_quoting(dialect, expected, warnings)
    if options.generates and not _pads_its_cells(dialect, start):
        dialect = replace(dialect, keeps_blanks=True)  # a completion often begins with one
    elif options.generates:
        warnings.append(
            f"The header of {file.title} has a blank after each separator, so texts lose the "
            "blanks that they begin with, unless they stand in quotes."
        )
    dialect = replace(dialect, advice=' If quotes are plain characters here, send "quotes": false.')
    read_as = {"format": "csv", "encoding": file.encoding, "separator": dialect.separator}
    table = read_grid(dialect.rows(), expected, file.title, "line", read_as)
    table.warnings.extend(warnings)
    return table


def _pads_its_cells(dialect: Dialect, start: Start) -> bool:
    """Return whether the header has a blank after each separator, as a typed file may."""
    rows = replace(dialect, keeps_blanks=True).head()[start.titles :]
    later = rows[0][1][1:] if rows and start.has_header else []
    return dialect.separator == " " or any(cell[:1] == " " for cell in later)


def _choose_quoting(quoted: Dialect, expected: Expected, warnings: list[str]) -> Dialect:
    """Decide whether quotes enclose cells or are plain characters.

    In a file that was written without quoting, a stray quote would swallow the next rows.
    """
    plain, title = replace(quoted, quotes=False), quoted.file.title
    start = find_start(plain.head(), expected)
    if start is None or any('"' in name for name in start.names):
        return quoted
    width, stray, joined = len(start.names), False, None
    try:
        for line, cells in quoted.rows():
            if joined is None and _holds_rows(cells, quoted.separator, width):
                joined = line
    except BadQuotes:
        stray = True
    if not stray and joined is None:
        return quoted
    body = islice(filled(plain.rows()), start.titles, None)
    even = all(has_width(cells, width) for _, cells in body)
    if even and (stray or quoted.separator == "\t"):
        warnings.append(
            f"The quotes in {title} do not pair up within lines, so they were read as plain "
            'characters, and each line as a row. If they do enclose cells, send "quotes": true.'
        )
        return plain
    if even:
        warnings.append(
            f"A quoted cell in line {joined} of {title} runs over lines that look like rows. "
            'If its quotes are plain characters, send "quotes": false.'
        )
    return quoted


def _holds_rows(cells: list[str], separator: str, width: int) -> bool:
    """Return whether a row spans lines that would each be a whole row without the quotes."""
    whole = separator.join(cells)
    if "\n" not in whole and "\r" not in whole:
        return False
    lines = filter(None, whole.replace("\r", "\n").split("\n"))
    return all(line.count(separator) >= width - 1 for line in lines)
