"""The `where` language: Python's expression syntax, interpreted node by node. Nothing is run."""

import ast
import re
import warnings
from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from unlearnd.contracts.errors import InvalidInput
from unlearnd.data.arrays import Mask
from unlearnd.data.selection import limits
from unlearnd.data.selection.comparisons import (
    COMPARISONS,
    Texts,
    compare,
    holds_part,
    is_column,
    is_in,
    is_missing,
    kind,
)

DEFAULT_MAX_DEPTH = 100

ColumnReader = Callable[[str], NDArray[Any] | Texts]

_ARITHMETIC: dict[type[ast.AST], np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
}
_FUNCTIONS: dict[str, np.ufunc] = {"abs": np.abs, "sqrt": np.sqrt, "exp": np.exp, "log": np.log}
_SEARCHES = {"contains": pc.match_substring, "startswith": pc.starts_with}
# An open quote takes the rest of the rule. Trying again from each later quote would be quadratic.
_TEXT_OR_QUOTED_NAME = re.compile(
    r"""(?s)"(?:\\.|[^"\\])*+"?|'(?:\\.|[^'\\])*+'?|`([^`]+)`|[\r\n#]"""
    r"""|(?i:\b(?:fr?|rf)["'])"""
)
_COLUMNS_KEPT = 8
_GRAMMAR = (
    "A rule may hold columns, numbers, quoted text, + - * / // % **, comparisons, `in [...]`, "
    f"`and`, `or`, `not` and the functions missing, {', '.join([*_SEARCHES, *_FUNCTIONS])}."
)


def evaluate_where(
    expression: str, read_column: ColumnReader, rows: int, *, max_depth: int = DEFAULT_MAX_DEPTH
) -> Mask:
    """Evaluate a `where` expression, and return the mask of the rows that it matches.

    `read_column` must return a column's numbers, dates or texts, and refuse unknown names.
    """
    limits.check_length(expression)
    quoted_names: dict[str, str] = {}

    def plain(match: re.Match[str]) -> str:
        if match[0] == "#":  # Python would drop the rest of the rule as a comment
            raise InvalidInput(f"`where` cannot hold # outside quotes. {_GRAMMAR}")
        if match[0][0] in "fFrR":  # Python takes quadratic time to parse one
            raise InvalidInput(f"`where` does not allow f-strings. {_GRAMMAR}")
        if match[1] is None:
            return match[0].strip() or " "
        placeholder = f"_quoted_{len(quoted_names)}_"
        quoted_names[placeholder] = match[1]
        return f" {placeholder} "

    tree = _parse(_TEXT_OR_QUOTED_NAME.sub(plain, expression).strip(), max_depth)

    limits.check_terms(terms := limits.count_terms(tree), rows)

    @lru_cache(_COLUMNS_KEPT)
    def column(name: str) -> NDArray[Any] | Texts:
        values = read_column(quoted_names.get(name, name))
        if isinstance(values, Texts):
            limits.check_terms(terms, values.values.nbytes // limits.BYTES_OF_TEXT_A_ROW)
        return values

    with np.errstate(all="ignore"):
        return np.broadcast_to(_Interpreter(column).condition(tree), rows).copy()


def _parse(source: str, max_depth: int) -> ast.expr:
    too_deep = InvalidInput(
        f"`where` nests more than {max_depth} levels deep. "
        "Simplify it, or raise UNLEARND_MAX_RULE_DEPTH."
    )
    try:
        with warnings.catch_warnings(action="ignore"):  # they would print the rule to the log
            tree = ast.parse(source, mode="eval").body
    except (RecursionError, MemoryError) as error:
        raise too_deep from error
    except (SyntaxError, ValueError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else "it holds an invalid character"
        raise InvalidInput(
            f"`where` cannot be read: {cause}. Compare with ==, and put a column name that holds "
            "blanks or dashes, or is a word of Python's such as class, in backticks."
        ) from error
    level: list[ast.AST] = [tree]
    for _ in range(max_depth):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise too_deep
    return tree


class _Interpreter:
    def __init__(self, read_column: ColumnReader) -> None:
        self._read_column = read_column

    def condition(self, node: ast.expr) -> Mask:
        """Evaluate a node that must give a truth value."""
        value = self._value(node)
        if kind(value) != "condition":
            raise InvalidInput(
                f"`where` needs a condition but has a {kind(value)} value. "
                "Compare it with something, as in `label == 1 or label == 2`."
            )
        return np.asarray(value)

    def _number(self, node: ast.expr) -> Any:
        value = self._value(node)
        if kind(value) != "number":
            raise InvalidInput(f"`where` calculates with a {kind(value)} value. Use numbers.")
        # Use floats: they cannot wrap around, and a huge power overflows instead of hanging.
        if isinstance(value, np.ndarray | np.generic):
            return value if value.dtype.kind == "f" else value.astype(np.float64)
        return float(value)

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() as whole) if whole >= 2**63:
                raise InvalidInput("`where` holds a number beyond 64 bits. Quote it if it is text.")
            case ast.Constant(value=str() as text) if re.search("[\ud800-\udfff]", text):
                raise InvalidInput("`where` holds half of a character. Write it without escapes.")
            case ast.Constant(value=int() | float() | str() | None as constant):
                return constant
            case ast.Name(id=name):
                return self._read_column(name)
            case ast.BoolOp(op=op, values=parts):
                join = np.logical_and if isinstance(op, ast.And) else np.logical_or
                return reduce(join, map(self.condition, parts))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return ~self.condition(operand)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -self._number(operand)
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self._number(operand)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](self._number(left), self._number(right))
            case ast.Call(func=ast.Name(id=name), args=[only], keywords=[]) if name in _FUNCTIONS:
                return _FUNCTIONS[name](self._number(only))
            case ast.Call(func=ast.Name(id="missing"), args=[only], keywords=[]):
                return is_missing(self._value(only))
            case (
                ast.Call(func=ast.Name(id=name), args=[text, part], keywords=[])
                | ast.Call(func=ast.Attribute(value=text, attr=name), args=[part], keywords=[])
            ) if name in _SEARCHES:
                return holds_part(self._value(text), self._value(part), _SEARCHES[name])
            case ast.Compare(left=left, ops=ops, comparators=rights):
                value, holds = self._value(left), np.True_
                for comparison, right in zip(ops, rights, strict=True):
                    value, link = self._compare(value, comparison, right)
                    holds = holds & link
                return holds
        raise InvalidInput(f"`where` does not allow `{ast.unparse(node)[:80]}`. {_GRAMMAR}")

    def _compare(self, value: Any, op: ast.cmpop, right: ast.expr) -> tuple[Any, Any]:
        """Return the right side's value, which a chain compares next, and the result."""
        if isinstance(value, list):
            raise InvalidInput("In `where`, a list ends its comparison. Go on with `and` or `or`.")
        if isinstance(op, ast.In | ast.NotIn):
            if not isinstance(right, ast.List | ast.Tuple | ast.Set):
                raise InvalidInput(
                    "In `where`, `in` needs a list, as in `label in [1, 2]`. For a part of a text, "
                    'write `contains(name, "P01")`.'
                )
            choices = [self._value(item) for item in right.elts]
            if any(map(is_column, choices)):
                raise InvalidInput("In `where`, a list holds numbers or quoted text, not columns.")
            return choices, is_in(value, choices) ^ isinstance(op, ast.NotIn)
        other = self._value(right)
        if type(op) in COMPARISONS:
            return other, compare(value, type(op), other)
        if other is not None:
            raise InvalidInput(f"`where` does not allow `is`, other than `is None`. {_GRAMMAR}")
        return None, is_missing(value) ^ isinstance(op, ast.IsNot)
