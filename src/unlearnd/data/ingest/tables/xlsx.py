"""Reads a sheet of an Excel workbook."""

import re
import zipfile
from collections.abc import Iterator
from functools import partial, reduce

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data.delimited.header import Expected, NumberedRow, find_start, head_of
from unlearnd.data.ingest.archives import DiskBudget, chunks_of
from unlearnd.data.ingest.formats import Source
from unlearnd.data.ingest.tables.grid import read_grid
from unlearnd.data.ingest.tables.raw import RawTable
from unlearnd.data.names import Names, capital

_BYTES_A_CELL = 32
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^>]*?\br=["']([A-Za-z]+)([0-9]{1,12})["'][^>/]*>""")


def read_xlsx(source: Source, expected: Expected, wanted: str | None, disk: DiskBudget) -> RawTable:
    """Read the `wanted` sheet, or else the first one that has the expected columns."""
    _check_extent(source, disk)
    try:
        with source.path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        names = candidates = workbook.sheet_names
        if wanted is not None:
            candidates = list(filter(None, [Names(names).find(wanted)]))
        if not candidates:
            raise InvalidInput(
                f"{capital(source.title)} has no sheet {wanted!r}, but {some(names)}. "
                "Name one of them in `sheet`."
            )
        sheets = map(workbook.get_sheet_by_name, candidates)
        fitting = (s for s in sheets if find_start(head_of(_rows(s)), expected))
        sheet = next(fitting, None) or workbook.get_sheet_by_name(candidates[0])
    except CalamineError as error:
        raise InvalidInput(
            f"{capital(source.title)} cannot be read as a workbook ({error}). Save it again."
        ) from error
    read_as = {"format": "xlsx", "sheet": sheet.name}
    table = read_grid(_rows(sheet), expected, source.title, "row", read_as)
    if len(candidates) > 1:
        table.warnings.append(
            f"Of the sheets {some(names)} in {source.title}, only {sheet.name!r} was read. "
            "`sheet` chooses another."
        )
    return table


def _check_extent(source: Source, disk: DiskBudget) -> None:
    """Refuse a sheet whose cells span more than the size limit.

    A sheet is loaded as a full rectangle, so two far corners would be enough to fill memory.
    """
    with zipfile.ZipFile(source.path) as archive:
        for member in archive.infolist():
            rows, letters, tail = 0, {b""}, b""
            for chunk in chunks_of(partial(archive.open, member), source.title):
                for column, row in _FILLED_CELL.findall(tail + chunk):
                    rows = max(rows, int(row))
                    letters.add(column)
                tail = chunk[-1024:]
            columns = max(reduce(lambda n, c: n * 26 + c % 32, word[:9], 0) for word in letters)
            advice = "Delete cells that lie far from the table"
            disk.check(rows * columns * _BYTES_A_CELL, source.title, advice)


def _rows(sheet: CalamineSheet) -> Iterator[NumberedRow]:
    for line, cells in enumerate(sheet.iter_rows() if sheet.height else [], 1):
        yield line, list(map(_as_text, cells))


def _as_text(value: object) -> str:
    """Write a cell as text, and whole numbers without `.0`: a sheet stores the id 7 as 7.0."""
    whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e15
    return f"{value:.0f}" if whole else str(value)
