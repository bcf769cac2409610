"""Saves data that is in memory as a file that the service reads.

It recognises objects by duck typing, and imports a library only when given one of its objects.
"""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unlearnd.client.memory import tables
from unlearnd.contracts.datasets import MOST_PARTIES
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.resources import File

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    "test": "test",
}
_KEYS = ("id", "subject")

SavedData = tuple[Path, dict[str, Any]]
"""A saved file, and the options of the dataset's request that follow from its content."""


def is_in_memory(data: object) -> bool:
    """Tells whether this is data, and not a path or an uploaded file."""
    return not (data is None or isinstance(data, str | os.PathLike | File))


def may_name_columns(given: Any) -> bool:
    """Tells whether a `subject` has the form of a list of columns."""
    is_short = isinstance(given, list | tuple) and len(given) <= MOST_PARTIES
    return is_short and all(isinstance(name, str) for name in given)


def save(data: Any, split: str, options: Mapping[str, Any], folder: Path) -> SavedData:
    """Saves one split's data, or a mapping of splits, in `folder`.

    The options `id` and `subject` may hold a value for each row, or such values by split.
    """
    names = list(map(str, data)) if isinstance(data, Mapping) else []
    is_npz = any(name.lower().endswith(("_train", "_test", "_images")) for name in names)
    if is_npz and _SPLITS.keys().isdisjoint(names):
        from unlearnd.client.memory import arrays

        return arrays.save_named(data, folder), {}
    parts = dict(data) if "train" in names else {split: data}
    for name in parts:
        if isinstance(data, Mapping) and name not in _SPLITS and not hasattr(data, "num_rows"):
            raise InvalidInput(f"{name!r} is no split. Name them train, val and test.")
    keys = {name: _keys_of(name, part, options) for name, part in parts.items()}
    if all(map(tables.is_table, parts.values())):
        return _save_tables(parts, keys, options, folder)

    from unlearnd.client.memory import arrays

    named: dict[str, Any] = {}
    for name, part in parts.items():
        if name in _SPLITS:
            named |= arrays.arrays_of_split(part, _SPLITS[name], keys[name], options, folder)
    return arrays.save_named(named, folder), dict.fromkeys(("label", *_KEYS))


def _keys_of(split: str, data: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the ids and subjects that were passed as values for this split's rows."""
    keys = {}
    for role in _KEYS:
        given: Any = options.get(role)
        if is_in_memory(given) and not (may_name_columns(given) and tables.has_any(data, given)):
            by_split = given if isinstance(given, Mapping) else {"train": given}
            if split not in by_split:
                raise InvalidInput(
                    f"`{role}` has no values for the {split} rows. Give them for each split, as "
                    f'in {role}={{"train": ..., "{split}": ...}}.'
                )
            keys[role] = by_split[split]
    return keys


def _save_tables(
    parts: dict[str, Any], keys: dict[str, dict[str, Any]], options: Mapping[str, Any], folder: Path
) -> SavedData:
    paths = []
    implied: dict[str, Any] = {}
    for name, part in parts.items():
        stem = "".join(letter if letter.isalnum() else "_" for letter in name)
        path, own = tables.save(part, keys[name], options, folder / stem)
        paths.append(path)
        implied = own | implied
    if len(paths) == 1:
        return paths[0], implied
    with zipfile.ZipFile(folder / "tables.zip", "w") as archive:
        for path in paths:
            archive.write(path, path.name)
    return folder / "tables.zip", implied
