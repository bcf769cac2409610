"""Reads a file of ids or subjects, in the forms that people save such lists."""

import io
import json
import re
from collections.abc import Collection, Iterable
from functools import partial

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.contracts.people import ReadList
from unlearnd.data.charset import guess_encoding
from unlearnd.data.delimited.dialect import BadQuotes, detect_dialect
from unlearnd.data.delimited.header import Expected, Start, filled
from unlearnd.data.delimited.textfile import TextFile
from unlearnd.data.names import capital, fold

# A list may be too short to show another code page, or UTF-16 without a byte-order mark.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]
_REWRITTEN_NUMBER = re.compile(r"\d+[.,]0|\d[.,]\d+[eE]\+\d+")


def headers_for(role: str, columns: Iterable[str]) -> list[str]:
    """Return what may head a list of subjects or ids, given the datasets' columns of that role."""
    return list(dict.fromkeys([*columns, role, f"{role}s"]))


def _unreadable(message: str) -> InvalidInput:
    return InvalidInput(capital(message), code="unreadable_list")


def read_list(content: bytes, headers: Collection[str], title: str) -> ReadList:
    """Return the distinct values of a list file, in order. `title` names the file in messages.

    The file may hold one value a line, one line of values, a JSON list, or a table with a column
    named like one of `headers`.
    """
    text, warnings = _decoded(content, title)
    text = text.strip()
    values = _from_json(text, title)
    if values is None:
        values = _from_rows(text, headers, title)
    if not values:
        raise _unreadable(f"{title} lists nothing. Write one value on each line.")
    if odd := next(filter(_REWRITTEN_NUMBER.fullmatch, values), None):
        warnings.append(
            f"{odd!r} in {title} looks like a number that a program rewrote. It is sent as it is."
        )
    return ReadList(values=list(dict.fromkeys(values)), warnings=warnings)


def _decoded(content: bytes, title: str) -> tuple[str, list[str]]:
    """Return a file's text, and a warning if its encoding is a guess.

    It decodes strictly, since a replaced character would name another person.
    """
    guess = guess_encoding(io.BytesIO(content), _ENCODINGS)
    try:
        if guess is None or "\0" in (text := content.decode(guess.encoding)):
            raise _unreadable(f"{title} is not a text file. Save it as CSV or text, in UTF-8.")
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


def _from_rows(text: str, headers: Collection[str], title: str) -> list[str]:
    lines = io.StringIO(text, newline=None)
    content = "".join(line for line in lines if not line.startswith(("# ", "sep="))).encode()
    file = TextFile(partial(io.BytesIO, content), title, "utf-8")
    try:
        dialect, _, start = detect_dialect(file, Expected(list(headers), min_width=1))
        rows = [list(map(str.strip, cells)) for _, cells in filled(dialect.rows(strict=False))]
    except BadQuotes as error:
        raise _unreadable(str(error)) from error
    if start is not None:
        return _column(rows, start, headers, title)
    if len(rows) > 1 and (wide := next((row for row in rows if sum(map(bool, row)) > 1), None)):
        raise _unreadable(
            f"{title} has several columns, and none is headed {some(headers)}: they begin with "
            f"{some(wide)}. Keep one, or rename it. Put quotes around a value that holds a comma."
        )
    return [cell for row in rows for cell in row if cell]


def _column(rows: list[list[str]], start: Start, headers: Collection[str], title: str) -> list[str]:
    wanted = set(map(fold, headers))
    names = [name for name in start.names if fold(name) in wanted]
    if len(names) > 1:
        raise _unreadable(f"{title} has the columns {some(names)}. Keep the one that you mean.")
    width = len(rows[start.titles])
    body = rows[start.titles + 1 :]
    if any(any(row[width:]) for row in body):
        raise _unreadable(
            f"{title} has a line with more cells than its header. "
            "Put quotes around a value that holds a comma."
        )
    if width == 1:  # nothing tells a title from a value here, and no value may be lost
        body = rows[: start.titles] + body
    column = start.names.index(names[0])
    return [row[column] for row in body if len(row) > column and row[column]]
