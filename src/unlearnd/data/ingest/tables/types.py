"""Decides each column's type, and the notation that each file writes it in."""

from dataclasses import dataclass

from unlearnd.contracts.datasets import ColumnType
from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.data.ingest.tables.profile import Cell, Profile
from unlearnd.data.ingest.tables.spool import Spool
from unlearnd.data.notations import COMMA, MISSING, NOTATIONS, POINT, Notation

_PARSED: tuple[ColumnType, ...] = ("number", "boolean", "date")


@dataclass(frozen=True)
class ColumnPart:
    """The part of a column that one file holds."""

    spool: Spool
    name: str

    @property
    def profile(self) -> Profile:
        """The column's profile in this file."""
        return self.spool.profiles[self.name]

    def quote(self, cell: Cell) -> str:
        """Quote a cell and its place for a message."""
        return f"{cell.text!r} in {self.spool.at(cell.line)}"


def infer_type(name: str, parts: list[ColumnPart], warnings: list[str]) -> ColumnType:
    """Return a type that every value fits, or else `category`.

    Where the values nearly fit a type, the reason is appended to `warnings`.
    """
    profiles = [part.profile for part in parts]
    values = sum(profile.values for profile in profiles)
    marks = sorted(set().union(*(profile.marks for profile in profiles)) - set(MISSING))
    if not values:
        if not marks:
            warnings.append(f"The column {name!r} has no values.")
        return "category" if marks else "number"
    fitting = [type for type in _PARSED if all(p.notations(type) for p in profiles)]
    as_categories = f"The column {name!r} was read as categories"

    if "number" in fitting and (code := _first_sign(parts, "code")):
        warnings.append(
            f"{as_categories}, since as a number {code} would lose digits. `types` can say "
            "otherwise."
        )
    elif "date" in fitting and any(p.values and len(p.notations("date")) > 1 for p in profiles):
        warnings.append(
            f"{as_categories}, since its dates could start with the day or with the month. "
            "Write them like 2024-01-31."
        )
    elif fitting:
        return fitting[0]
    elif sum(profile.dates for profile in profiles) > values / 2:
        warnings.append(f"{as_categories}. If it holds dates, write them all like 2024-01-31.")
    elif sum(profile.numbers for profile in profiles) > values / 2:
        cause = _first_sign(parts, "no number")
        cause = f"{cause} is not a number" if cause else "it mixes decimal points and commas"
        warnings.append(
            f"{as_categories}, since {cause}. That is right for codes. If it holds numbers, fix "
            "such cells or list them in `missing`."
        )
    return "category"


def _first_sign(parts: list[ColumnPart], sign: str) -> str | None:
    shown = (part.quote(part.profile.signs[sign]) for part in parts if sign in part.profile.signs)
    return next(shown, None)


def choose_notation(part: ColumnPart, type: ColumnType, decimal: str | None) -> Notation:
    """Choose the notation in which a file writes a number, boolean or date column.

    Raises `InvalidInput` if none fits, or if several fit and nothing decides between them.
    """
    profile = part.profile
    fitting = profile.notations(type)
    if not fitting:
        cell = max(profile.misfits[notation] for notation in NOTATIONS if notation.type == type)
        raise InvalidInput(
            f"`types` says that {part.name!r} is a {type}, but {part.quote(cell)} is none. "
            "Correct it, or list it in `missing`."
        )
    if len(fitting) == 1 or not profile.values:
        return fitting[0]
    if type == "date":
        raise InvalidInput(
            f"The dates in {part.name!r} could start with the day or with the month. "
            "Write them like 2024-01-31."
        )
    return _point_or_comma(part, decimal)


def _point_or_comma(part: ColumnPart, decimal: str | None) -> Notation:
    """Choose the decimal mark of a column whose values are all ambiguous, like 1,234 or 1.234."""
    signs, separator = part.profile.signs, part.spool.raw.read_as.get("separator")
    if "comma" not in signs and ("point" not in signs or separator is None):
        return POINT  # formats without a separator write real numbers with a point
    if decimal is not None:
        return POINT if decimal == "." else COMMA
    fitting = (profile.notations("number") for profile in part.spool.profiles.values())
    elsewhere = {only[0] for only in fitting if len(only) == 1}
    if elsewhere == {POINT} or (elsewhere == {COMMA} and (separator == ";" or "comma" in signs)):
        return elsewhere.pop()
    if "comma" not in signs and separator != ";" and elsewhere != {COMMA}:
        return POINT
    raise InvalidInput(
        f"In the column {part.name!r}, {part.quote(signs.get('comma') or signs['point'])} could "
        'have a decimal mark or a thousands mark. Send "decimal": "." or "decimal": ",".'
    )


def marks_warning(columns: dict[str, list[ColumnPart]]) -> list[str]:
    """Return a warning if words such as None were read as missing values in these columns."""
    seen = {
        name: set().union(*(part.profile.marks for part in parts)) - set(MISSING)
        for name, parts in columns.items()
    }
    if not (marks := sorted(set().union(*seen.values()))):
        return []
    names = [name for name in seen if seen[name]]
    return [
        f"{some(marks)} stood for a missing value in the columns {some(names)}. "
        "`missing` lists the marks, if these are not."
    ]
