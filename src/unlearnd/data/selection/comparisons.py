"""The values of the `where` language, and how they compare.

As in pandas, a missing value is unequal to everything, and neither less nor greater.
"""

import ast
import operator
import unicodedata
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.arrays import Mask
from unlearnd.data.cells import MILLISECONDS_A_DAY
from unlearnd.data.names import tidy
from unlearnd.data.notations import YEAR_FIRST
from unlearnd.data.people import person_id

COMPARISONS: dict[type[ast.AST], tuple[Callable[[Any, Any], Any], str]] = {
    ast.Eq: (operator.eq, "equal"),
    ast.NotEq: (operator.ne, "not_equal"),
    ast.Lt: (operator.lt, "less"),
    ast.LtE: (operator.le, "less_equal"),
    ast.Gt: (operator.gt, "greater"),
    ast.GtE: (operator.ge, "greater_equal"),
}


@dataclass(frozen=True)
class Texts:
    """A column of text. It stays in Arrow, since numpy would pad every value to the longest."""

    values: pa.Array
    marks: Collection[str] = ("",)
    """The file's marks for a missing value, which a rule may use too."""
    people: Sequence[pa.Array] = ()
    """Set for subjects: the columns of `person_id`s, of which any may equal a listed id."""


def kind(value: object) -> str:
    """Return a value's type in the language: missing, text, condition, date or number."""
    if value is None:
        return "missing"
    if isinstance(value, Texts | str):
        return "text"
    return {"b": "condition", "M": "date"}.get(np.asarray(value).dtype.kind, "number")


def is_column(value: object) -> bool:
    """Return whether a value is a column rather than a constant."""
    return isinstance(value, Texts) or (isinstance(value, np.ndarray) and value.ndim > 0)


def is_missing(value: Any) -> Mask:
    """Return the mask of missing values."""
    if isinstance(value, Texts):
        return np.asarray(value.values.is_null())
    return np.asarray(value is None or value != value)


def is_in(value: Any, choices: list[Any]) -> Mask:
    """Return the mask of values that equal one of `choices`. A choice of None matches missing."""
    listed = [choice for choice in choices if choice is not None]
    if kind(value) == "date":  # all at once, as a list may be long
        texts = [choice for choice in listed if isinstance(choice, str)]
        listed = [*_dates(texts), *(choice for choice in listed if not isinstance(choice, str))]
    listed = [_like(value, choice) for choice in listed]
    if isinstance(value, Texts):
        # A text is stored as it was written, and a category tidied.
        listed += [tidy(text) for text in listed]
        found = np.asarray(pc.is_in(value.values, pa.array(listed, value.values.type)))
        for people in value.people:
            wanted = pa.array(map(person_id, listed), people.type)
            found = found | np.asarray(pc.is_in(people, wanted))
        wants_missing = None in choices or not set(listed).isdisjoint(value.marks)
    else:
        dtype = np.asarray(value).dtype
        found = np.isin(value, np.array(listed, dtype=dtype if dtype.kind in "fM" else None))
        wants_missing = None in choices
    return found | is_missing(value) if wants_missing else found


def holds_part(value: Any, part: Any, search: Callable[..., pa.Array]) -> Mask:
    """Return the mask of texts in which `search` finds `part`. A missing text holds nothing."""
    if not (isinstance(value, Texts) and isinstance(part, str) and part):
        raise InvalidInput(
            "In `where`, contains and startswith take a column of text and some quoted text, as in "
            '`contains(name, "P01")`. The dataset\'s `columns` show each type.'
        )
    forms = {unicodedata.normalize(form, part) for form in ("NFC", "NFD")} | {part}
    return np.asarray(np.any([search(value.values, f).fill_null(False) for f in forms], axis=0))


def compare(left: Any, op: type[ast.AST], right: Any) -> Any:
    """Apply a comparison to columns or constants, and refuse types that cannot be compared."""
    in_numpy, in_arrow = COMPARISONS[op]
    if op in (ast.Eq, ast.NotEq):
        for value, other in ((left, right), (right, left)):
            if other is None or (isinstance(value, Texts) and not is_column(other)):
                return is_in(value, [other]) ^ (op is ast.NotEq)
    if not is_column(left) and kind(right) in ("date", "number") and is_column(right):
        left = _like(right, left)
    elif not isinstance(left, Texts):
        right = _like(left, right)
    if kind(left) != kind(right) or left is None:
        raise _mismatch(left, right)
    if not isinstance(left, Texts) and not isinstance(right, Texts):
        return in_numpy(left, right)
    sides = [side.values if isinstance(side, Texts) else side for side in (left, right)]
    _refuse_dates_as_text(*sides)
    _refuse_dates_as_text(*reversed(sides))
    return np.asarray(pc.call_function(in_arrow, sides).fill_null(op is ast.NotEq))


def _like(value: Any, given: Any) -> Any:
    """Convert `given` to the type of `value`. Ids are text, but `id == 7` plainly means "7"."""
    match kind(value), given:
        case wanted, _ if wanted == kind(given):
            return given
        case "text", bool() if is_column(value):
            return str(given).lower()
        case "text", int() | float() if is_column(value):
            return str(given).removesuffix(".0")
        case "number", bool():
            return float(given)
        case "number", str() if given.lower() in ("true", "false"):
            return float(given.lower() == "true")
        case "date", str():
            return _dates([given])[0]
    raise _mismatch(value, given)


def _dates(texts: list[str]) -> NDArray[np.datetime64]:
    days = YEAR_FIRST.read(pa.array([text.strip() for text in texts], pa.string()))
    if np.isnan(days).any():
        raise InvalidInput("In `where`, write a date like '2024-01-31 13:45'.")
    return np.round(days * MILLISECONDS_A_DAY).astype(np.int64).astype("M8[ms]")


def _mismatch(left: Any, right: Any) -> InvalidInput:
    """Build the error for a comparison of two types, which would silently match nothing."""
    return InvalidInput(
        f"`where` compares a {kind(left)} value with a {kind(right)} value. Quote text and dates, "
        "leave numbers bare, and find empty cells with missing(column). The dataset's `columns` "
        "show each type; to select a class by name, use `classes`."
    )


def _refuse_dates_as_text(column: Any, given: Any) -> None:
    """Refuse to order text by a date unless it sorts like dates: as text, 02/01/2025 < 2024."""
    if not isinstance(given, str) or isinstance(column, str):
        return
    sortable = pc.all(pc.match_substring_regex(column, r"^\d{4}-\d\d-\d\d"), min_count=0).as_py()
    if YEAR_FIRST.fits(pa.array([given]))[0].as_py() and not sortable:
        raise InvalidInput(
            "`where` orders a column by date, but it was read as categories. "
            "Add the dataset again, with all its dates written like 2024-01-31."
        )
