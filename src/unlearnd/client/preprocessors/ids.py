"""Translates the maps from ids to rows of embedding tables into a model's `input`."""

import operator
from collections.abc import Mapping
from typing import Any

from unlearnd.contracts.errors import InvalidInput

_MOST_POSITIONS = 2**24
_WHAT_WORKS = (
    "Give a dict from each id to its position, the ids in the order of their positions (such as "
    "the second result of `factorize`), a fitted LabelEncoder, or None if ids are positions."
)


def input_from_ids(
    ids: Mapping[str, Any], *, unknown: Mapping[str, int] | None = None
) -> dict[str, Any]:
    """Returns the `input` of a model that looks these columns up in embedding tables.

    Each column's value is a dict from id to position, the ids in the order of their positions, or
    a fitted `LabelEncoder`. `None` passes a column's numbers as they are. `unknown` gives, by
    column, the position of the ids that are not listed.
    """
    columns: list[Any] = []
    for name, known in ids.items():
        if known is None:
            columns.append(name)
            continue
        column = {"name": name, "categories": _categories(name, known), "encoding": "index"}
        columns.append(column | ({"unknown": unknown[name]} if unknown and name in unknown else {}))
    return {"columns": columns}


def _categories(name: str, known: Any) -> list[Any]:
    from unlearnd.client.preprocessors.features import text_of

    groups: dict[int, list[str]] = {}
    for id, position in _positions(name, known):
        groups.setdefault(position, []).append(text_of(id))
    if not groups or min(groups) < 0 or max(groups) > _MOST_POSITIONS:
        raise InvalidInput(
            f"The positions of {name!r} must lie from 0 to {_MOST_POSITIONS}. {_WHAT_WORKS}"
        )
    listed = (groups.get(position, []) for position in range(max(groups) + 1))
    return [group if len(group) > 1 else next(iter(group), None) for group in listed]


def _positions(name: str, known: Any) -> list[tuple[Any, int]]:
    known = getattr(known, "classes_", known)
    refusal = f"The {type(known).__name__} for {name!r} is no map of ids. {_WHAT_WORKS}"
    # A pandas Series may be a list of ids, or a map from its index.
    if isinstance(known, str | set | frozenset) or hasattr(known, "iloc"):
        raise InvalidInput(refusal)
    try:
        if isinstance(known, Mapping):
            return [(id, operator.index(position)) for id, position in known.items()]
        ids = known.tolist() if hasattr(known, "tolist") else list(known)
        set(ids)  # fails for the pair of arrays that `factorize` gives
    except TypeError as error:
        raise InvalidInput(refusal) from error
    return [(id, position) for position, id in enumerate(ids)]
