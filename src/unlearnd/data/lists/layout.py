"""Tells from the look of a list's cells what is a header, a person's name, or a table."""

import re
from itertools import pairwise, zip_longest

from unlearnd.data.names import fold

Rows = list[list[str]]

_SAMPLE_ROWS = 100
_MOST_TITLES = 5
_FEWEST_ALIKE = 3
_LONGEST_HEADER = 40
# What heads a column of people or rows, in English, German, French, Spanish, Italian and Dutch.
_HEADER_WORDS = re.compile(
    "(?:(?:customer|client|cliente|user|person|people|patient|member|employee|account|subscriber"
    "|contact|student|participant|applicant|requester|subject|data|row|record|ticket|full|last"
    "|first|sur|name|id|uuid|identifier|key|number|no|nr|nbr|email|mail|address|login|kunden?"
    "|benutzer|nutzer|mitglied|vor|nach|nummer|adresse|nom|prénom|utilisateur|numéro|nombre"
    r"|usuario|correo|nome|utente|klant|naam)s?[.,:#]*){1,4}"
)
_HEADER_END = re.compile(r".+(?:[ _-](?i:id|no|nr|number|name|e-?mail)|[a-z]I[dD]|nummer)s?\.?")
_WORDS = r'[^\d@",;\t]+'
_LAST_AND_FIRST = re.compile(rf"{_WORDS},{_WORDS}(?:, (?:[JS]r|II|III|IV)\.?)?")
_NUMBERED = re.compile(r"(\D*)\d+")


def _kind(cell: str) -> str:
    """Return what the ids of one column have in common, such as a prefix or a number of digits."""
    if "@" in cell:
        return "address"
    if numbered := _NUMBERED.fullmatch(cell):
        return f"after {numbered[1].casefold()}" if numbered[1] else f"{len(cell)} digits"
    return "code" if any(map(str.isdigit, cell)) else "words"


def is_header(cell: str) -> bool:
    """Tell whether a cell reads like a column's name, as `Customer` and `Case no.` do."""
    return (
        len(cell) <= _LONGEST_HEADER
        and _kind(cell) == "words"
        and bool(_HEADER_WORDS.fullmatch(fold(cell)) or _HEADER_END.fullmatch(cell))
    )


def find_lone_header(rows: Rows) -> int | None:
    """Return the row that heads a single column under a name that no dataset has."""
    for at, row in enumerate(rows[: _MOST_TITLES + 2][:-1]):
        first, *others = filter(None, row)
        if others:
            break
        below = [cell for cells in rows[at + 1 : _SAMPLE_ROWS] for cell in cells if cell]
        is_first = all(is_title(above, below) for above in rows[:at])
        if is_header(first) or (is_first and _stands_out(first, below)):
            return at
        if " " not in first:
            break
    return None


def _stands_out(cell: str, below: list[str]) -> bool:
    """Tell whether a capitalised word stands above several ids that are no words."""
    is_word = _kind(cell) == "words" and cell[0].isupper() and not re.search("[ ,]", cell)
    return is_word and len(below) >= _FEWEST_ALIKE and "words" not in map(_kind, below)


def is_title(row: list[str], values: list[str]) -> bool:
    """Tell whether a line above the header is a phrase, while no value below it is one."""
    return any(" " in cell for cell in row) and not any(" " in value for value in values)


def lines_of_names(lines: list[str], has_header: bool) -> set[str]:
    """Return the lines that are one name with a comma in it, such as `Müller, Jörg`.

    Under a header, any two words may be. Without one, `alice, bob` and `Alice,Bob` are two ids.
    """
    names = set(filter(_LAST_AND_FIRST.fullmatch, lines))
    is_sure = has_header or any(", " in name and not name.islower() for name in names)
    return names if is_sure else set()


def are_words(row: list[str]) -> bool:
    """Tell whether a row has no digit and no e-mail address."""
    return all(_kind(cell) == "words" for cell in row)


def find_wide_header(wide: Rows) -> list[str] | None:
    """Return the row that names the columns, among a list's rows of several cells."""
    sample = wide[:_SAMPLE_ROWS]
    named = [row for row in sample if any(map(is_header, row))]
    if named:
        return max(named, key=lambda row: sum(map(bool, row)))
    has_ids_below = any("words" not in map(_kind, column) for column in _columns(sample[1:]))
    return sample[0] if are_words(sample[0]) and has_ids_below else None


def has_columns(wide: Rows, is_typed: bool) -> bool:
    """Tell whether rows of several cells are a table, and not one run of ids over several lines.

    `is_typed` says that a blank follows each separator, which no program's export has.
    """
    sample = wide[:_SAMPLE_ROWS]
    fewest = 2 if is_typed or len(sample) > 1 else 1
    columns = [column for column in _columns(sample) if len(column) >= fewest]
    kinds = [set(map(_kind, column)) for column in columns]
    if any(len(own) == 1 and own.isdisjoint(other) for own in kinds for other in kinds):
        return True
    if is_typed or not is_grid(sample):
        return False
    return all(map(are_words, sample)) or any(map(_counts_up, columns))


def is_grid(rows: Rows) -> bool:
    """Tell whether several rows all have the same number of cells."""
    return len(rows) > 1 and len(set(map(len, rows))) == 1


def _columns(rows: Rows) -> Rows:
    columns = zip_longest(*(row[:_SAMPLE_ROWS] for row in rows), fillvalue="")
    return [cells for column in columns if (cells := list(filter(None, column)))]


def _counts_up(column: list[str]) -> bool:
    are_numbers = all(cell.isdecimal() and len(cell) < 20 for cell in column)
    return are_numbers and all(int(b) == int(a) + 1 for a, b in pairwise(column))
