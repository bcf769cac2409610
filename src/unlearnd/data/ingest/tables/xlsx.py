"""Reads a sheet of an Excel workbook."""

import zipfile

from python_calamine import CalamineError, CalamineWorkbook

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data.delimited.header import Expected, find_start, head_of
from unlearnd.data.ingest.archives import DiskBudget
from unlearnd.data.ingest.formats import Source
from unlearnd.data.ingest.tables.grid import read_grid
from unlearnd.data.ingest.tables.raw import RawTable
from unlearnd.data.names import Names, capital
from unlearnd.data.workbooks import loaded_sizes, rows_of


def read_xlsx(source: Source, expected: Expected, wanted: str | None, disk: DiskBudget) -> RawTable:
    """Read the `wanted` sheet, or else the first one that has the expected columns."""
    with zipfile.ZipFile(source.path) as archive:
        for size in loaded_sizes(archive, source.title):
            disk.check(size, source.title, "Delete cells that lie far from the table")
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
        fitting = (s for s in sheets if find_start(head_of(rows_of(s)), expected))
        sheet = next(fitting, None) or workbook.get_sheet_by_name(candidates[0])
    except CalamineError as error:
        raise InvalidInput(
            f"{capital(source.title)} cannot be read as a workbook ({error}). Save it again."
        ) from error
    read_as = {"format": "xlsx", "sheet": sheet.name}
    table = read_grid(rows_of(sheet), expected, source.title, "row", read_as)
    if len(candidates) > 1:
        table.warnings.append(
            f"Of the sheets {some(names)} in {source.title}, only {sheet.name!r} was read. "
            "`sheet` chooses another."
        )
    return table
