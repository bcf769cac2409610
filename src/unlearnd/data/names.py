"""Matches the names that a user types with those in a file."""

import difflib
import re
import unicodedata
from collections.abc import Iterable

from unlearnd.contracts.errors import some

_MOST_COMPARED = 2000
BLANKS = " \t\r\n\v\f\0\u00a0\u2007\u2009\u202f\u200b\u3000\ufeff"


def tidy(text: str) -> str:
    """Normalise a text as cells are stored: trimmed, in NFC, and with no-break spaces as plain."""
    text = text.strip(BLANKS)
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ").replace("\u202f", " ")


def capital(text: str) -> str:
    """Upper-case the first letter only. `str.capitalize` would lower the names that follow."""
    return text[:1].upper() + text[1:]


def fold(name: str) -> str:
    """Reduce a name to a key that ignores case and separators: `Patient Nbr` is `patient_nbr`."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", tidy(name)).casefold())


class Names:
    """Looks up a typed name among known names, ignoring case and separators if need be."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = dict.fromkeys(names)
        self._folded: dict[str, list[str]] = {}
        for name in self._exact:
            self._folded.setdefault(fold(name), []).append(name)

    def find(self, wanted: str) -> str | None:
        """Return the exact name, else the only one with the same `fold`, else None."""
        if wanted in self._exact:
            return wanted
        alike = self._folded.get(fold(wanted), [])
        return alike[0] if len(alike) == 1 else None

    def guess(self, wanted: str) -> str:
        """Return a question that offers the closest name, or nothing if none is close."""
        close = difflib.get_close_matches(fold(wanted[:255]), [*self._folded][:_MOST_COMPARED], 1)
        return f"Did you mean {self._folded[close[0]][0]!r}? " if close else ""

    def hint(self, wanted: str) -> str:
        """Return sentences for an error message: the closest name, and the known names."""
        return f"{self.guess(wanted)}The columns are {some(self._exact, 20)}."
