"""Infers from a file's name whether it is a table, and which split it holds."""

import re
from pathlib import PurePosixPath

from unlearnd.data.ingest.keys import SPLIT_WORDS, TRAIN, VAL

_TABLE_SUFFIXES = {".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx", ".arrow"}
_PLAIN_SUFFIXES = {".txt", ".data", ".train", ".test", ".dev", ".tab", ".feather"}
# A submission's labels are placeholders or guesses. The others are Hugging Face's bookkeeping.
_NO_DATA = re.compile(
    r"(?i).*submission.*|(readme|license).*|cache-\w+\.arrow"
    r"|(dataset[-_](dict|infos?|metadata)|state)\.json"
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def is_table(path: PurePosixPath, plain: bool = False) -> bool:
    """Return whether a file is named like a table of data. `plain` admits `.txt` and the like."""
    suffixes = _TABLE_SUFFIXES | _PLAIN_SUFFIXES if plain else _TABLE_SUFFIXES
    named = not suffixes.isdisjoint(map(str.lower, path.suffixes))
    return named and not _NO_DATA.fullmatch(path.name)


def split_in(*names: str) -> int | None:
    """Return the split of the last name that has one, as `trainLabels.csv` or `split=test` do."""
    for name in reversed(names):
        words = (re.sub("(set|data)$", "", word.lower()) for word in _WORD.findall(name))
        named = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
        if len(named) == 1 or named == {TRAIN, VAL}:
            return min(named)
    return None
