"""Decides which spellings of an id are one person, and which only may be."""

import re
import unicodedata

from unlearnd.data.names import BLANKS, tidy

_BLANKS = BLANKS + "".join(filter(str.isspace, map(chr, range(0x3000))))
# 1.000 may be a thousand, so it is only a near match of 1.
_WHOLE_FLOAT = re.compile(r"(?!-?\d{1,3}[.,]000$)(-?\d+)[.,]0+")
_ZEROS = re.compile(r"^(-?)0+(?=\w)|(?<=\d)[.,]000$")
_EMAIL = re.compile(r"[^@\s]+@[^@\s]+\.[^@\s]+")

MAY_CHANGE = r"[^ -~]|^ | $|[A-Z].*@|@.*[A-Z]|[.,]0+$"
"""`person_id` leaves a text as it is unless this pattern occurs in it."""


def person_id(written: str) -> str:
    """Return the one spelling that stands for a person wherever ids are compared.

    It ignores blanks around the id, its Unicode normal form, the `.0` of a whole number, and the
    letter case of an e-mail address.
    """
    text = tidy(written.strip(_BLANKS))
    if "@" in text and _EMAIL.fullmatch(text):
        return tidy(text.lower())
    whole = _WHOLE_FLOAT.fullmatch(text)
    return whole[1] if whole else text


def near_key(person: str) -> str:
    """Reduce a `person_id` to what it shares with its near matches.

    Those differ in letter case or leading zeros, and may be the same person or a stranger.
    """
    return _ZEROS.sub(r"\1", unicodedata.normalize("NFKC", person).casefold())


def spellings(written: str) -> set[str]:
    """Return a person's id, and the likely spellings under which release c75221a stored them."""
    person = person_id(written)
    as_float = f"{person}.0" if person.isdecimal() else person
    return {person, written, tidy(written), as_float, unicodedata.normalize("NFD", person)}
