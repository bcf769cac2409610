"""Matches the names that a user types with those in a file."""

import difflib
import re
import unicodedata
from collections.abc import Iterable

from unlearnd.contracts.errors import some

BLANKS = " \t\r\n\v\f\0\u00a0\u2007\u2009\u202f\u200b\u3000\ufeff"


def tidy(text: str) -> str:
    """As cells are stored: no blanks at the ends, and one spelling of each accent and blank."""
    text = text.strip(BLANKS)
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ").replace("\u202f", " ")


def capital(text: str) -> str:
    """For the start of a sentence. `str.capitalize` would lower the names within it."""
    return text[:1].upper() + text[1:]


def fold(name: str) -> str:
    """The same for `Patient Nbr` and `patient_nbr`."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", tidy(name)).casefold())


class Names:
    def __init__(self, names: Iterable[str]) -> None:
        self._exact = dict.fromkeys(names)
        self._folded: dict[str, list[str]] = {}
        for name in self._exact:
            self._folded.setdefault(fold(name), []).append(name)

    def find(self, wanted: str) -> str | None:
        """The name itself, or else the only one that differs by no more than case and blanks."""
        if wanted in self._exact:
            return wanted
        alike = self._folded.get(fold(wanted), [])
        return alike[0] if len(alike) == 1 else None

    def hint(self, wanted: str) -> str:
        close = difflib.get_close_matches(fold(wanted), self._folded, n=1)
        guess = f"Did you mean {self._folded[close[0]][0]!r}? " if close else ""
        return f"{guess}The columns are {some(self._exact, 20)}."
