"""Reads a table file once: tidies its cells, profiles its columns and keeps them on disk."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unlearnd.contracts.datasets import INDEX_COLUMN, ReadOptions
from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data.arrays import Index
from unlearnd.data.charset import guess_encoding
from unlearnd.data.delimited.header import Expected
from unlearnd.data.delimited.textfile import TextFile
from unlearnd.data.ingest.archives import DiskBudget
from unlearnd.data.ingest.context import IngestContext
from unlearnd.data.ingest.formats import WHAT_WORKS, Source
from unlearnd.data.ingest.tables.delimited import read_delimited
from unlearnd.data.ingest.tables.parquet import read_parquet
from unlearnd.data.ingest.tables.profile import Profile
from unlearnd.data.ingest.tables.raw import NoRows, RawBatch, RawTable
from unlearnd.data.ingest.tables.records import is_json, read_json
from unlearnd.data.ingest.tables.xlsx import read_xlsx
from unlearnd.data.names import BLANKS, Names, capital, fold, tidy
from unlearnd.data.notations import MISSING, MISSING_AMONG_NUMBERS, POINT

_TOTALS = {"total", "totals", "grandtotal", "sum", "summe", "gesamt"}
USUAL_TEXT_COLUMNS = (
    {"prompt": "prompt", "completion": "completion"},
    {"messages": "messages"},
    {"messages": "conversations"},
    {"text": "text"},
)
"""The forms of a dataset for generation: its options, and the columns that TRL reads for them."""
# What pandas, pyarrow and R's readr call a column without a name.
UNNAMED = re.compile(r"(?i:unnamed:?[ _])\d+(\.\d+)*|__index_level_\d+__|\.\.\.\d+")


@dataclass(frozen=True)
class MissingMarks:
    """The texts that stand for a missing value."""

    anywhere: list[str]
    among_numbers: list[str]

    @classmethod
    def of(cls, given: list[str] | None) -> "MissingMarks":
        """Return the marks for the `missing` option, or the defaults if it is not given."""
        if given is None:
            return cls(MISSING, MISSING + MISSING_AMONG_NUMBERS)
        marks = list(dict.fromkeys(["", *map(tidy, given)]))
        return cls(marks, marks)


@dataclass(frozen=True, eq=False)
class Spool:
    """A table file's tidied cells in a scratch file, with a profile of each column."""

    source: Source
    raw: RawTable
    """What the file's reader found out about it. Its batches have been read."""
    profiles: dict[str, Profile]
    lines: Index
    path: Path

    @property
    def title(self) -> str:
        """The file's name in messages."""
        return self.source.title

    @property
    def has_index(self) -> bool:
        """Whether its batches have a DataFrame's index, in a column that has no profile."""
        return INDEX_COLUMN in self.raw.names

    def __len__(self) -> int:
        return len(self.lines)

    def at(self, line: int) -> str:
        """Describe a line for a message, as in `line 12 of the file`."""
        return f"{self.raw.unit} {line} of {self.title}"

    def batches(self, only: str | None = None) -> Iterator[pa.RecordBatch]:
        """Yield batches of all columns, or `only` one, as dictionary-encoded text without nulls."""
        with pa.OSFile(str(self.path)) as file:
            fields = None if only is None else [pa.ipc.open_stream(file).schema.names.index(only)]
            file.seek(0)
            options = pa.ipc.IpcReadOptions(included_fields=fields)
            yield from pa.ipc.open_stream(file, options=options)


def spool_table(
    source: Source, context: IngestContext, header_names: list[str] | None = None
) -> Spool:
    """Read a table file. Its header is the row that names a label, or one of `header_names`."""
    options = context.options
    verbatim = options.text_columns
    if options.generates and not verbatim:
        verbatim = [name for form in USUAL_TEXT_COLUMNS for name in form.values()]
    keys = [*options.named("subject"), *options.named("id"), *verbatim]
    expected = Expected(header_names or options.named("label") or keys, options.columns)
    if options.generates:
        expected = replace(expected, min_width=1, of_texts=True)
    raw = _with_constants(_open(source, expected, options, context.disk), source.constants)
    names = _column_names(raw, source)
    profiles = {name: Profile() for name in names}
    marks = pa.array(MissingMarks.of(options.missing).among_numbers)
    texts = set(map(Names(names).find, verbatim))
    tidied = (_tidied(batch, names, texts) for batch in raw.batches)
    batches = (batch for batch in tidied if len(batch.lines))
    first = last = next(batches, None)
    if first is None:
        advice = "Leave it out if its labels are all -1." if raw.class_names else "Export it again."
        raise NoRows(f"{capital(source.title)} has no rows of data. {advice}")

    path, lines = context.disk.new_file(), []
    schema = pa.record_batch(first.columns, names).schema
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, schema) as writer:
        for last in chain([first], batches):
            for profile, column in zip(profiles.values(), last.columns, strict=True):
                profile.add(column, last.lines, marks)
            writer.write_batch(pa.record_batch(last.columns, names))
            lines.append(last.lines)
            context.disk.check(file.tell(), source.title)
    kept = {name: p for name, p in profiles.items() if p.values or not UNNAMED.fullmatch(name)}
    kept.pop(INDEX_COLUMN, None)
    spool = Spool(source, raw, kept, np.hstack(lines), path)
    if ("separator" in raw.read_as or "sheet" in raw.read_as) and not options.generates:
        assert last is not None
        _check_first_row(spool, first, list(profiles.values()))
        _check_last_row(spool, last)
    return spool


def _column_names(raw: RawTable, source: Source) -> list[str]:
    """Tidy the names, and give a column without one the name that pandas would."""
    written = list(map(tidy, raw.names))
    counts = Counter(name for name in written if name and not UNNAMED.fullmatch(name))
    if repeated := [name for name, times in counts.items() if times > 1]:
        raise InvalidInput(f"{capital(source.title)} has two columns {some(repeated)}. Rename.")
    names: dict[str, None] = {}
    for position, name in enumerate(written):
        if not name or name in names:
            stem, taken = f"Unnamed: {position}", {*written, *names}
            choices = chain([stem], (f"{stem}.{n}" for n in count(1)))
            name = next(choice for choice in choices if choice not in taken)
        names[name] = None
    return list(names)


def _open(source: Source, expected: Expected, options: ReadOptions, disk: DiskBudget) -> RawTable:
    if source.format == "parquet":
        return read_parquet(source, options, disk)
    if source.format == "xlsx":
        return read_xlsx(source, expected, options.sheet, disk)
    file = _text_file(source, options.encoding, may_quote=not expected.of_texts)
    if is_json(file):
        return read_json(file, keeps_lists=options.is_unlabelled)
    return read_delimited(file, expected, options)


def _text_file(source: Source, given: str | None, *, may_quote: bool) -> TextFile:
    """Choose a file's encoding: its byte-order mark's, else the `given` one, else a guess."""
    open_bytes = partial(source.path.open, "rb")
    guess = guess_encoding(source.path.open("rb"))
    if given is not None and not (guess and guess.encoding in ("utf-8-sig", "utf-16", "utf-32")):
        try:
            "a".encode(given)
        except (LookupError, UnicodeError):
            raise InvalidInput(
                f"`encoding` is {given!r}, which is not known. Use a name such as cp1252."
            ) from None
        return TextFile(open_bytes, source.title, given)
    if guess is None:
        raise InvalidInput(
            f"{capital(source.title)} is in no known format. {WHAT_WORKS} "
            "If it is text, give its `encoding`."
        )
    warnings = guess.warnings(source.title, "give `encoding`", may_quote=may_quote)
    return TextFile(open_bytes, source.title, guess.encoding.removesuffix("-sig"), warnings)


def _with_constants(raw: RawTable, constants: dict[str, str]) -> RawTable:
    added = {name: value for name, value in constants.items() if name not in raw.names}
    batches = (
        RawBatch(lines, [*columns, *(pa.repeat(value, len(lines)) for value in added.values())])
        for lines, columns in raw.batches
    )
    return replace(raw, names=[*raw.names, *added], batches=batches)


def _tidied(batch: RawBatch, names: list[str], verbatim: set[str | None]) -> RawBatch:
    """Drop empty rows and `tidy` the cells. `verbatim` columns stay as they are written."""
    columns, filled = [], np.zeros(len(batch.lines), dtype=bool)
    for column, name in zip(batch.columns, names, strict=True):
        encoded = column.fill_null("").dictionary_encode()
        texts = pc.utf8_trim(encoded.dictionary, BLANKS)
        if not pc.all(pc.string_is_ascii(texts)).as_py():
            texts = pa.array(map(tidy, texts.to_pylist()), pa.string())
        if name != INDEX_COLUMN:
            filled |= np.asarray(pc.not_equal(texts, ""))[np.asarray(encoded.indices)]
        texts = encoded.dictionary if name in verbatim else texts
        columns.append(pa.DictionaryArray.from_arrays(encoded.indices, texts))
    if filled.all():
        return RawBatch(batch.lines, columns)
    return RawBatch(batch.lines[filled], [column.filter(filled) for column in columns])


def _check_first_row(spool: Spool, batch: RawBatch, profiles: list[Profile]) -> None:
    """Refuse a first row of units or names, which would turn number columns into categories."""
    line, words, numbers = int(batch.lines[0]), [], 0
    for column, profile in zip(batch.columns, profiles, strict=True):
        odd = profile.signs.get("no number")
        if odd and odd.line == line and 2 <= profile.values - 1 == profile.numbers:
            words.append(odd.text)
        elif profile.numbers > profile.values / 2:
            numbers += POINT.fits(column[:1].dictionary_decode())[0].as_py()
    if len(words) > 1 and not numbers:
        raise InvalidInput(
            f"{capital(spool.at(line))} has {some(words)} where the other rows have numbers. "
            "If it holds units, remove it. If it is the header, leave `columns` out."
        )


def _check_last_row(spool: Spool, batch: RawBatch) -> None:
    column, *others = batch.columns
    word = column[-1].as_py()
    if fold(word).rstrip(":") not in _TOTALS or column.to_pylist().count(word) > 1:
        return
    if all(re.fullmatch(r"[-+\d.,\s]*", other[-1].as_py()) for other in others):
        raise InvalidInput(
            f"{capital(spool.at(batch.lines[-1]))} starts with {word!r}, and looks like a row "
            "of totals. Remove it; if it is data, move it up."
        )
