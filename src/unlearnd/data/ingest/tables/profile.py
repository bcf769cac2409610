"""Collects, batch by batch, the evidence for a column's type."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unlearnd.data.arrays import Index, Mask
from unlearnd.data.notations import COMMA, NOTATIONS, POINT, Notation

_FEW_WORDS = 12
_SIGNS = {
    "code": r"^(0\d+|\d{16,})$",  # as a number it would lose a zero, or its last digits
    "point": r"\.",
    "comma": ",",
}
_LIKE_A_NUMBER = r"^[-(]?[$€£¥]? ?-?[\d.,]+ ?[%$€£¥]?[-)]?$"
_LIKE_A_DATE = r"^(\d{1,4}|[A-Za-z]{3,9})[-/. ](\d\d?|[A-Za-z]{3,9}),?[-/. ]\d{2,4}([ T]\d.*)?$"


class Cell(NamedTuple):
    """A cell's text and line, for messages to quote."""

    line: int
    text: str


@dataclass
class Profile:
    """The evidence for one column's type, from its values that are not missing."""

    values: int = 0
    misfits: dict[Notation, Cell] = field(default_factory=dict)
    """For each notation, the first cell that rules it out."""
    signs: dict[str, Cell] = field(default_factory=dict)
    """The first cell that shows each of `_SIGNS`, or is `no number`."""
    numbers: int = 0
    dates: int = 0
    """How many values look like numbers, and like dates, in any notation."""
    marks: set[str] = field(default_factory=set)
    """The missing-value marks that were seen."""
    words: set[str] | None = field(default_factory=set)
    """The different values, or None once they are more than a few."""

    def add(self, column: pa.DictionaryArray, lines: Index, marks: pa.Array) -> None:
        """Add a batch of the column's cells, testing each distinct text once."""
        texts, codes = column.dictionary, np.asarray(column.indices)
        marked = pc.is_in(texts, marks)
        self.marks.update(texts.filter(marked).to_pylist())
        real = ~np.asarray(marked)
        counts = np.bincount(codes, minlength=len(texts)) * real
        self.values += int(counts.sum())
        if self.words is not None:
            self.words.update(texts.filter(counts > 0)[: _FEW_WORDS + 1].to_pylist())
            self.words = self.words if len(self.words) <= _FEW_WORDS else None
        if not real.any():
            return

        def first(found: Mask) -> Cell | None:
            code = int((found & real).argmax())  # a dictionary is in order of appearance
            if not (found[code] and real[code]):
                return None
            return Cell(int(lines[(codes == code).argmax()]), texts[code].as_py()[:80])

        def matching(pattern: str) -> Mask:
            return np.asarray(pc.match_substring_regex(texts, pattern))

        def note(sign: str, found: Mask) -> None:
            if sign not in self.signs and (cell := first(found)):
                self.signs[sign] = cell

        # A pattern is compiled at each use, which for a wide table takes longer than the search.
        digits = bool((np.asarray(pc.ascii_is_decimal(texts)) | ~real).all())
        for notation in NOTATIONS:
            if digits and notation.type == "number":
                continue
            if notation not in self.misfits and (cell := first(~matching(notation.pattern))):
                self.misfits[notation] = cell
        if POINT not in self.misfits or COMMA not in self.misfits:
            self.numbers += int(counts.sum())
            for sign in ({"code"} if digits else _SIGNS.keys()) - self.signs.keys():
                note(sign, matching(_SIGNS[sign]))
            return
        numbers = matching(f"{POINT.pattern}|{COMMA.pattern}")
        note("no number", ~numbers)
        self.numbers += int(counts[numbers | matching(_LIKE_A_NUMBER)].sum())
        self.dates += int(counts[matching(_LIKE_A_DATE)].sum())

    def notations(self, type: str) -> list[Notation]:
        """Return the notations of a type that fit every value so far."""
        return [n for n in NOTATIONS if n.type == type and n not in self.misfits]
