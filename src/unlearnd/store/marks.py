"""Keyed digests of ids and subjects: they find a person again without naming them.

A set of marks is a sorted array of 64-bit numbers, stored as its bytes.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.requests import ForgetRule
from unlearnd.data.arrays import Index, Mask
from unlearnd.data.dataset import PreparedDataset
from unlearnd.store.tables import Project

Marks = NDArray[np.uint64]
Kind = Literal["id", "subject", "concerned", "class", "reference"]
"""A `subject` is forgotten altogether. One who is `concerned` has at least a row in a request."""

_TYPE = np.dtype("<u8")
_NOBODY = bytes(_TYPE.itemsize)


def load(stored: bytes | None) -> Marks:
    return np.frombuffer(stored or b"", _TYPE)


def contains(marks: Marks, mark: np.uint64) -> bool:
    at = np.searchsorted(marks, mark)
    return bool(at < len(marks) and marks[at] == mark)


@dataclass(frozen=True)
class Marker:
    secret: bytes

    @classmethod
    def of(cls, session: Session, project_id: str) -> Self:
        return cls(session.scalars(select(Project.secret).filter_by(id=project_id)).one())

    def marks(self, kind: Kind, values: Iterable[str | None]) -> Marks:
        keyed = hashlib.blake2b(key=self.secret, person=kind.encode(), digest_size=_TYPE.itemsize)

        def mark(value: str) -> bytes:
            digest = keyed.copy()
            digest.update(value.encode(errors="surrogatepass"))
            return digest.digest()

        return load(b"".join(_NOBODY if value is None else mark(value) for value in values))

    def text(self, kind: Kind, value: str) -> str:
        return self.marks(kind, [value]).tobytes().hex()

    def of_rows(self, dataset: PreparedDataset) -> bytes:
        """For `RowMarks`."""
        kinds: tuple[Kind, Kind] = ("id", "subject")
        return np.stack([self.marks(k, dataset.column(k).to_pylist()) for k in kinds], 1).tobytes()

    def of_request(self, dataset: PreparedDataset, rule: ForgetRule, rows: Mask) -> bytes:
        """Also marks what the rule names and the dataset lacks: a later cut may hold it."""
        subjects = rule.subjects or []
        named = rule.ids or rule.subjects
        whole = [] if named else values_of(dataset, "subject", whole_subjects(dataset, rows))
        marks = [
            self.marks("id", [*values_of(dataset, "id", rows), *(rule.ids or [])]),
            self.marks("subject", [*whole, *subjects]),
            self.marks("concerned", [*values_of(dataset, "subject", rows), *subjects]),
        ]
        return np.unique(np.concatenate(marks)).tobytes()


def values_of(dataset: PreparedDataset, column: str, rows: Mask) -> list[str]:
    values: list[str] = dataset.column(column).filter(rows).drop_null().unique().to_pylist()
    return values


def whole_subjects(dataset: PreparedDataset, rows: Mask) -> Mask:
    """The rows of the named subjects who have none outside `rows`."""
    codes, named = dataset.subject_codes, np.asarray(dataset.column("subject").is_valid())
    return np.asarray(named & ~np.isin(codes, codes[~rows]))


def people_in(dataset: PreparedDataset, rule: ForgetRule, rows: Mask) -> Mask:
    """The rows of a request that bind every model on the dataset.

    A class or a region that is nobody's whole data is the decision of one model alone.
    """
    return rows if rule.ids or rule.subjects else whole_subjects(dataset, rows)


class RowMarks:
    """The marks of each row's id and subject, to find the rows of a request on another dataset."""

    def __init__(self, stored: bytes) -> None:
        self._marks = load(stored).reshape(-1, 2)

    @cached_property
    def _sorted(self) -> tuple[Index, Marks]:
        order = np.argsort(self._marks, axis=None)
        return order // 2, self._marks.ravel()[order]

    def matching(self, request: bytes | None) -> Mask:
        (rows, marks), wanted = self._sorted, load(request)
        first, end = np.searchsorted(marks, wanted), np.searchsorted(marks, wanted, "right")
        sizes = end - first
        places = np.repeat(end - np.cumsum(sizes), sizes) + np.arange(sizes.sum())
        mask = np.zeros(len(self._marks), dtype=bool)
        mask[rows[places]] = True
        return mask

    def without(self, drop: Mask) -> bytes:
        return self._marks[~drop].tobytes()
