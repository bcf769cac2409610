"""Finds the rows of a text dataset that hold a given text, such as a person's name."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unlearnd.contracts.datasets import TEXT_ROLES
from unlearnd.data.arrays import Mask
from unlearnd.data.dataset import PreparedDataset, stored_name

_ROWS_A_BATCH = 1024
# Scripts without letter case, such as Chinese, have no blanks between words either.
_NO_PART_OF_A_WORD = r"[^\p{Lu}\p{Ll}\pN\pM]"
_JSON_AROUND_THE_WORDS = r'\\\\|\\[nrtf]|"(?:role|from|type)": "\w*"|"\w+": '


def rows_with(dataset: PreparedDataset, text: str) -> Mask:
    """Return the rows whose texts hold `text` as whole words.

    Letter case, Unicode's forms of a letter and the kind of blank between words do not count.
    """
    pattern, found, done = _pattern(text), np.zeros(len(dataset), dtype=bool), 0
    names = [stored_name(c) for c in dataset.summary.columns if c.role in TEXT_ROLES]
    for batch in dataset.batches(*names, rows=_ROWS_A_BATCH):
        for column in batch.columns:
            texts = _words_of(column) if dataset.summary.has_messages else column
            texts = pc.utf8_normalize(texts, "NFKD")
            holds = pc.match_substring_regex(texts, pattern, ignore_case=True)
            found[done : done + len(batch)] |= np.asarray(holds)
        done += len(batch)
    return found


def _pattern(text: str) -> str:
    words = unicodedata.normalize("NFKD", text).split()
    pattern = r"\s+".join("".join(rf"\x{{{ord(c):x}}}" for c in word) for word in words)
    if _is_part_of_a_word(words[0][0]):
        pattern = f"(?:^|{_NO_PART_OF_A_WORD}){pattern}"
    if _is_part_of_a_word(words[-1][-1]):
        pattern = f"{pattern}(?:$|{_NO_PART_OF_A_WORD})"
    return re.sub(r"\\x\{(?:27|2019)\}", "['\u2019]", pattern)  # keyboards type either apostrophe


def _is_part_of_a_word(character: str) -> bool:
    return unicodedata.category(character).startswith(("Lu", "Ll", "N", "M"))


def _words_of(messages: pa.Array) -> pa.Array:
    """Blank out the keys, roles and escapes of messages in JSON."""
    return pc.replace_substring(
        pc.replace_substring_regex(messages, _JSON_AROUND_THE_WORDS, " "), '\\"', '"'
    )
