"""Redacts purged ids, subjects and class names from names, warnings and error messages."""

import re
from collections.abc import Iterable

from unlearnd.core.identity.digests import distinct_in, only_in
from unlearnd.data.arrays import Mask
from unlearnd.data.dataset import PreparedDataset

_SHORTEST_WORD, _SHORTEST_NUMBER = 3, 5  # shorter ones occur by chance: "v2", "visits 2024"


def words_in(dataset: PreparedDataset, drop: Mask) -> set[str]:
    """Returns the ids, subjects and class names that disappear with the dropped rows."""
    emptied = dataset.emptied_classes(drop)
    subjects = zip(
        dataset.summary.subject_columns, dataset.people, only_in(dataset, drop), strict=True
    )
    words = [
        *distinct_in([dataset.column("id")], drop),
        *(
            name
            for stored, people, is_gone in subjects
            for name in distinct_in([dataset.column(stored), people], is_gone)
        ),
        *(names[t] for names in (dataset.summary.classes, dataset.summary.labels) for t in emptied),
    ]
    return distinctive(words)


def distinctive(words: Iterable[str]) -> set[str]:
    """Returns the words that are too long to occur by chance."""
    return {w for w in words if len(w) >= (_SHORTEST_NUMBER if w.isdigit() else _SHORTEST_WORD)}


def occurring(words: Iterable[str], texts: Iterable[str]) -> list[str]:
    """Returns the words that are part of some of the texts, in any case."""
    lower = "\n".join(texts).lower()
    return [word for word in words if word.lower() in lower]


def redacted(text: str, words: Iterable[str]) -> str:
    """Replaces each of the words with `[purged]`, as a whole word and in any case."""
    for word in sorted(occurring(words, [text]), key=len, reverse=True):
        alone = rf"(?<![^\W_]){re.escape(word)}(?![^\W_])"
        text = re.sub(alone, "[purged]", text, flags=re.IGNORECASE)
    return text
