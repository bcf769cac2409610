"""Reads a file of ids or subjects, in the forms that people save such lists."""

import io
import json
import re
import zipfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import partial

from python_calamine import CalamineError, CalamineWorkbook

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.contracts.people import ReadList
from unlearnd.data import workbooks
from unlearnd.data.charset import guess_encoding
from unlearnd.data.delimited.dialect import BadQuotes, detect_dialect
from unlearnd.data.delimited.header import Expected, Start, filled, find_start, head_of
from unlearnd.data.delimited.textfile import TextFile
from unlearnd.data.ingest.archives import damage_errors
from unlearnd.data.lists import layout
from unlearnd.data.lists.layout import Rows
from unlearnd.data.names import BLANKS, capital, fold

# A list may be too short to show another code page, or UTF-16 without a byte-order mark.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]
_REWRITTEN_NUMBER = re.compile(r"\d+[.,]0|\d[.,]\d+[eE]\+\d+")
_ZIP_START = b"PK\x03\x04"
# The API reads a small body in its own process, so a small workbook must stay small when loaded.
_MOST_GROWTH = 1000
_MOST_LOADED_BYTES = 2**29
_ONE_A_LINE = "Write one value on each line, with quotes around any that holds a comma."


def headers_for(role: str, columns: Iterable[str]) -> list[str]:
    """Return what may head a list of subjects or ids, given the datasets' columns of that role."""
    return list(dict.fromkeys([*columns, role, f"{role}s"]))


def _unreadable(message: str, *fields: str) -> InvalidInput:
    return InvalidInput(capital(message), code="unreadable_list", fields=fields)


def read_list(
    content: bytes, headers: Collection[str], title: str, column: str | None = None
) -> ReadList:
    """Return the distinct values of a list file, in order. `title` names the file in messages.

    The file may hold values in lines, a JSON list, or a table in text or in a workbook. A table's
    values are in `column` or, by default, in the one that is named like one of `headers`.
    """
    reader = _Reader(Expected([column] if column else list(headers), min_width=1), title, column)
    values = reader.workbook(content) if content.startswith(_ZIP_START) else reader.text(content)
    if not values:
        raise _unreadable(f"{title} lists nothing. Write one value on each line.")
    if odd := next(filter(_REWRITTEN_NUMBER.fullmatch, values), None):
        reader.warnings.append(
            f"{odd!r} in {title} looks like a number that a program rewrote. It is sent as it is."
        )
    return ReadList(values=list(dict.fromkeys(values)), warnings=reader.warnings)


@dataclass
class _Reader:
    """Reads one list. It warns of each guess, since a wrong one drops a person or adds one."""

    expected: Expected
    title: str
    column: str | None
    warnings: list[str] = field(default_factory=list)

    def workbook(self, content: bytes) -> list[str]:
        """Read every sheet that has the column, or else the only sheet."""
        sheets = _sheets(content, self.title)
        starts = {
            name: find_start(head_of(enumerate(rows)), self.expected)
            for name, rows in sheets.items()
        }
        chosen = [name for name in sheets if starts[name]] or list(sheets)
        if len(chosen) > 1 and not any(starts.values()):
            raise _unreadable(
                f"{self.title} has the sheets {some(sheets)}, and none has a column "
                f"{some(self.expected.any_of)}. Name the right one in `column`, or keep one sheet.",
                "column",
            )
        if len(sheets) > 1:
            self.warnings.append(
                f"{capital(self.title)} has the sheets {some(sheets)}. Read: {some(chosen)}."
            )
        return [value for name in chosen for value in self._values(sheets[name], starts[name])]

    def text(self, content: bytes) -> list[str]:
        """Read a JSON list, or lines of text."""
        text, warnings = _decoded(content, self.title)
        self.warnings += warnings
        if (values := _from_json(text.strip(), self.title)) is not None:
            return values
        every = io.StringIO(text, newline=None)
        lines = [line for line in every if not line.startswith(("# ", "sep="))]
        file = TextFile(partial(io.BytesIO, "".join(lines).encode()), self.title, "utf-8")
        try:
            dialect, _, start = detect_dialect(file, self.expected)
            numbered = list(filled(dialect.rows(strict=False)))
        except BadQuotes as error:
            raise _unreadable(str(error)) from error
        rows = [_stripped(cells) for _, cells in numbered]
        lines = [lines[number - 1].strip(BLANKS) for number, _ in numbered]
        separator = dialect.separator
        if separator == "," and rows and not _is_wide(rows, start):
            rows = self._with_whole_names(rows, lines, start)
        is_typed = any(f"{separator} " in line for line in lines)
        return self._values(rows, start, may_run_on=separator in ",;", is_typed=is_typed)

    def _with_whole_names(self, rows: Rows, lines: list[str], start: Start | None) -> Rows:
        """Join again what a comma has split of names such as `Müller, Jörg`."""
        has_header = start is not None or (len(rows[0]) == 1 and layout.is_header(rows[0][0]))
        if not (names := layout.lines_of_names(lines, has_header)):
            return rows
        example = next(line for line in lines if line in names)
        rows = [[line] if line in names else row for line, row in zip(lines, rows, strict=True)]
        if other := next(filter(layout.are_words, _wide(rows)), None):
            raise _unreadable(
                f"In {self.title}, {example!r} may be one name, and {', '.join(other)!r} several. "
                + _ONE_A_LINE
            )
        if not has_header:
            self.warnings.append(
                f"{example!r} in {self.title} was read as one name, as was any line like it. "
                "If it is two people, write each on a line of their own."
            )
        return rows

    def _values(
        self, rows: Rows, start: Start | None, *, may_run_on: bool = False, is_typed: bool = False
    ) -> list[str]:
        """Return a table's column, or else every cell but a header."""
        if start and _is_wide(rows, start):
            return self._column(rows, start)
        if self.column and start is None and rows:
            widest = max(rows[:10], key=len)
            raise _unreadable(
                f"{self.title} has no column {self.column!r}. It begins with "
                f"{some(widest)}. Correct `column`, or leave it empty.",
                "column",
            )
        if len(rows) > 1 and (wide := _wide(rows)):
            header = layout.find_wide_header(wide)
            if header or not may_run_on or layout.has_columns(wide, is_typed):
                raise self._no_column(start, header, wide[0])
            if layout.is_grid(rows) and not is_typed:
                self.warnings.append(
                    f"Every cell of {self.title} was read as a value. If it is a table, keep only "
                    "the column that you mean."
                )
        at = start.titles if start else layout.find_lone_header(rows)
        if at is None:
            return _cells(rows)
        values = _cells(rows[at + 1 :])
        above = [row for row in rows[:at] if not layout.is_title(row, values)]
        if left_out := _cells(row for row in rows[: at + (start is None)] if row not in above):
            self.warnings.append(
                f"{some(left_out)} in {self.title} was taken for a heading, and left out. If it "
                "is a value, move it to the end of the list."
            )
        return _cells(above) + values

    def _no_column(
        self, start: Start | None, header: list[str] | None, first: list[str]
    ) -> InvalidInput:
        if start:
            return self._too_many_cells()
        cause = (
            f"{self.title} has several columns, and none is headed {some(self.expected.any_of)}: "
            f"they begin with {some(filter(None, header or first))}."
        )
        if header:
            return _unreadable(f"{cause} Name the right one in `column`.", "column")
        return _unreadable(f"{cause} Keep only the column that you mean. {_ONE_A_LINE}")

    def _too_many_cells(self) -> InvalidInput:
        return _unreadable(
            f"{self.title} has a line with more cells than its header. "
            "Put quotes around a value that holds a comma."
        )

    def _column(self, rows: Rows, start: Start) -> list[str]:
        wanted = set(map(fold, self.expected.any_of))
        names = [name for name in start.names if fold(name) in wanted]
        if len(names) > 1:
            raise _unreadable(
                f"{self.title} has the columns {some(names)}. Keep the one that you mean, or name "
                "it in `column`.",
                "column",
            )
        header = rows[start.titles]
        body = [row for row in rows[start.titles :] if row != header]
        if any(any(row[len(header) :]) for row in body):
            raise self._too_many_cells()
        at = start.names.index(names[0])
        return [row[at] for row in body if len(row) > at and row[at]]


def _is_wide(rows: Rows, start: Start | None) -> bool:
    """Tell whether a header was found, and has several cells."""
    return start is not None and len(rows[start.titles]) > 1


def _wide(rows: Rows) -> Rows:
    return [row for row in rows if sum(map(bool, row)) > 1]


def _cells(rows: Iterable[list[str]]) -> list[str]:
    return [cell for row in rows for cell in row if cell]


def _stripped(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells]


def _sheets(content: bytes, title: str) -> dict[str, Rows]:
    """Return the rows of each sheet of a workbook that has any."""
    most = min(_MOST_GROWTH * len(content), _MOST_LOADED_BYTES)
    with damage_errors(title), zipfile.ZipFile(io.BytesIO(content)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise _unreadable(f"{title} is an archive, and no xlsx file. Save it as xlsx or CSV.")
        unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > most or sum(workbooks.loaded_sizes(archive, title)) > most:
            raise _unreadable(f"{title} spans too many cells. Copy the list into a new file.")
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {
            sheet.name: [_stripped(cells) for _, cells in filled(workbooks.rows_of(sheet))]
            for sheet in map(book.get_sheet_by_name, book.sheet_names)
        }
    except CalamineError as error:
        raise _unreadable(f"{title} cannot be read as a workbook. Save it again.") from error
    return {name: rows for name, rows in sheets.items() if rows}


def _decoded(content: bytes, title: str) -> tuple[str, list[str]]:
    """Return a file's text, and a warning if its encoding is a guess.

    It decodes strictly, since a replaced character would name another person.
    """
    guess = guess_encoding(io.BytesIO(content), _ENCODINGS)
    try:
        if guess is None or "\0" in (text := content.decode(guess.encoding)):
            raise _unreadable(f"{title} is not a text file. Save it as xlsx, CSV or UTF-8 text.")
    except UnicodeDecodeError as error:
        raise _unreadable(
            f"{title} has bytes that are not valid text, first at byte {error.start + 1}. "
            "Save it again as UTF-8."
        ) from error
    return text, guess.warnings(title, "save it as UTF-8")


def _from_json(text: str, title: str) -> list[str] | None:
    if not (text.startswith("[") and text.endswith("]")):
        return None
    try:
        values = json.loads(text, parse_int=str, parse_float=str)
    except RecursionError:
        values = [[]]  # refused below, like any list of lists
    except ValueError:
        return None
    if not all(isinstance(value, str) for value in values):
        raise _unreadable(f"The JSON list in {title} may hold only texts and numbers.")
    return list(values)
