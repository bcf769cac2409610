"""Reads the cells of Excel workbooks, for tables and for lists of ids.

The command line imports this module, so it must not need numpy or pyarrow.
"""

import re
import zipfile
from collections.abc import Iterator
from functools import partial, reduce

from python_calamine import CalamineSheet

from unlearnd.data.delimited.header import NumberedRow
from unlearnd.data.ingest.archives import chunks_of

_BYTES_A_CELL = 32
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^>]*?\br=["']([A-Za-z]+)([0-9]{1,12})["'][^>/]*>""")


def loaded_sizes(archive: zipfile.ZipFile, title: str) -> Iterator[int]:
    """Yield the bytes that the cells of each member of a workbook would take in memory.

    A sheet is loaded as a full rectangle, so two far corners would be enough to fill memory.
    """
    for member in archive.infolist():
        rows, letters, tail = 0, {b""}, b""
        for chunk in chunks_of(partial(archive.open, member), title):
            for column, row in _FILLED_CELL.findall(tail + chunk):
                rows = max(rows, int(row))
                letters.add(column)
            tail = chunk[-1024:]
        columns = max(reduce(lambda n, c: n * 26 + c % 32, word[:9], 0) for word in letters)
        yield rows * columns * _BYTES_A_CELL


def rows_of(sheet: CalamineSheet) -> Iterator[NumberedRow]:
    """Yield a sheet's rows, with every cell as text."""
    for line, cells in enumerate(sheet.iter_rows() if sheet.height else [], 1):
        yield line, list(map(_as_text, cells))


def _as_text(value: object) -> str:
    """Write a cell as text, and whole numbers without `.0`: a sheet stores the id 7 as 7.0."""
    whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e15
    return f"{value:.0f}" if whole else str(value)
