"""Reads JSON Lines, and a JSON list of objects."""

import json
import re
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.delimited.header import NumberedRow
from unlearnd.data.delimited.textfile import TextFile
from unlearnd.data.ingest.tables.raw import RawTable, in_batches
from unlearnd.data.names import BLANKS, capital, fold

_MOST_KEYS = 100_000
# Numbers stay as they are written, so a long id keeps its digits.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)
_TYPED_DECODER = json.JSONDecoder(strict=False)
_BETWEEN_RECORDS = re.compile(rf"[\s,\[\]{BLANKS}]*")
_LONGEST_RECORD = 2**26


def is_json(file: TextFile) -> bool:
    """Return whether the file starts with a JSON object, or a list of them.

    Leading comments are skipped, so that such a file gets an error about JSON rather than CSV.
    """
    with file.open() as text:
        return re.match(r'\s*((#|//|```).*\n\s*)*(\[\s*)?\{\s*["}]', text.read(4096)) is not None


def read_json(file: TextFile, *, keeps_lists: bool = False) -> RawTable:
    """Read JSON objects as rows, with nested keys flattened to names such as `user.id`.

    A key that a record lacks is a missing value, so a first pass collects the keys. With
    `keeps_lists`, each list's JSON reads back as that very list.
    """
    lists: set[str] | None = set() if keeps_lists else None
    names: list[str] = []
    positions: dict[str, int] = {}
    by_fold: dict[str, int] = {}
    for _, record in _records(file, lists):
        for key in [key for key in record if key not in positions]:
            position = by_fold.setdefault(fold(key), len(names))
            if position == len(names) or names[position] in record:
                position = len(names)
                names.append(key)
            positions[key] = position
        if len(names) > _MOST_KEYS:
            raise InvalidInput(
                f"{capital(file.title)} has over {_MOST_KEYS} different keys. Write "
                'one object for each row, as pandas does with orient="records".'
            )

    if not names:
        raise InvalidInput(f"{capital(file.title)} has only empty objects. Export it again.")

    def rows() -> Iterator[NumberedRow]:
        for line, record in _records(file, lists):
            cells = [""] * len(names)
            for key, value in record.items():
                cells[positions[key]] = value
            yield line, cells

    read_as = {"format": "jsonl", "encoding": file.encoding}
    return RawTable(
        names,
        in_batches(rows(), len(names)),
        read_as,
        "line",
        file.warnings,
        lists=set(lists or ()),
    )


def _records(file: TextFile, lists: set[str] | None) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each object with its line number, whether or not it spans lines or is in a list."""
    decoder = _DECODER if lists is None else _TYPED_DECODER
    text, start, line = "", 0, 1
    with closing(file.chunks()) as chunks:
        while True:
            gap = _BETWEEN_RECORDS.match(text, start)
            assert gap is not None
            line, start = line + gap[0].count("\n"), gap.end()
            try:
                value, end = decoder.raw_decode(text, start)
                record = dict(_flat(value, "", lists)) if isinstance(value, dict) else None
            except (ValueError, RecursionError) as error:
                if len(text) - start < _LONGEST_RECORD and (more := next(chunks, "")):
                    text, start = text[start:] + more, 0
                    continue
                if start == len(text):
                    return
                raise _not_a_record(file, line, getattr(error, "msg", "too deep")) from error
            if record is None:
                raise _not_a_record(file, line, "no object")
            yield line, record
            line, start = line + text.count("\n", start, end), end


def _not_a_record(file: TextFile, line: int, cause: str) -> InvalidInput:
    return InvalidInput(
        f"Line {line} of {file.title} is not a whole JSON object ({cause}). "
        "Write one object for each row."
    )


def _flat(record: dict[str, Any], prefix: str, lists: set[str] | None) -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        name = _storable(prefix + key)
        if isinstance(value, dict):
            yield from _flat(value, f"{name}.", lists)
        elif isinstance(value, list) and lists is not None:
            lists.add(name)
            yield name, json.dumps(value)  # tidying changes nothing within ASCII
        elif isinstance(value, str):
            yield name, _storable(value)
        else:
            yield name, "" if value is None else _storable(json.dumps(value, ensure_ascii=False))


def _storable(text: str) -> str:
    """Replace lone surrogates, which JSON can hold and UTF-8 cannot."""
    return text if text.isascii() else text.encode(errors="replace").decode()
