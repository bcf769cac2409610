"""Reads a list of chat messages from a table's cell, and writes it as a dataset stores it."""

import ast
import json
import re
import warnings
from typing import Any

Message = dict[str, Any]

_SHAREGPT_KEYS = {"from": "role", "value": "content"}
_LIST_OF_OBJECTS = re.compile(r"\s*\[\s*\{")


def parsed(cell: str) -> Any:
    """Parse JSON, or what Python and NumPy print, as pandas saves it in CSV. None if neither."""
    try:
        return json.loads(cell, strict=False)
    except (ValueError, RecursionError):
        pass
    try:
        with warnings.catch_warnings(action="ignore"):  # they would print the cell to the log
            return ast.literal_eval(re.sub(r"\}\r?\n +\{", "}, {", cell.strip()))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def messages_in(cell: str) -> list[Message] | None:
    """Return the messages in a cell, or None if it holds anything else.

    Keys without a value are dropped, since Parquet gives each message the keys of all others.
    """
    listed = parsed(cell) if _LIST_OF_OBJECTS.match(cell) else None
    if not (isinstance(listed, list) and all(isinstance(item, dict) for item in listed)):
        return None
    messages = [
        {key: item[key] for key in sorted(item, key=str) if item[key] is not None}
        for item in listed
    ]
    return messages if all(map(_is_message, with_usual_keys(messages))) else None


def _is_message(message: Message) -> bool:
    says_something = isinstance(message.get("content"), str | list) or "tool_calls" in message
    return isinstance(message.get("role"), str) and says_something


def with_usual_keys(messages: list[Message]) -> list[Message]:
    """Rename ShareGPT's `from` and `value` to `role` and `content`, as TRL does."""
    return [{_SHAREGPT_KEYS.get(key, key): one[key] for key in one} for one in messages]


def as_json(value: object) -> str:
    """Write JSON in which a rule finds accented words as they are typed."""
    written = json.dumps(value, ensure_ascii=False, skipkeys=True, default=str)
    return written.encode(errors="replace").decode()  # JSON can hold half of a character
