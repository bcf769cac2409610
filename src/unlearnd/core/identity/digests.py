"""Computes keyed digests of ids and subjects, which find a person again without naming them.

A set of digests is a sorted array of 64-bit numbers, stored as its bytes.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.requests import ForgetRule
from unlearnd.data.arrays import Index, Mask
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.people import person_id, spellings
from unlearnd.store.db.tables import Project

Digests = NDArray[np.uint64]
Kind = Literal["id", "subject", "content", "concerned", "matched", "class", "reference"]
"""What a digest is of.

A `subject` is forgotten altogether. A `concerned` subject has at least one row in a request, or
is named by it. Where a request also names people who have no rows, the others are `matched`.
"""

_TYPE = np.dtype("<u8")
_SCANS_BEFORE_SORTING = 16
_NOBODY = bytes(_TYPE.itemsize)


def load(stored: bytes | None) -> Digests:
    """Reads stored bytes as an array of digests."""
    return np.frombuffer(stored or b"", _TYPE)


def sharing(stored: Sequence[bytes | None], wanted: Digests) -> list[int]:
    """Returns the positions of those stored sets that have one of the wanted digests."""
    sizes = np.fromiter((len(each or b"") // _TYPE.itemsize for each in stored), np.int64)
    is_wanted = np.isin(load(b"".join(filter(None, stored))), wanted)
    positions: list[int] = np.unique(np.repeat(np.arange(len(stored)), sizes)[is_wanted]).tolist()
    return positions


@dataclass(frozen=True)
class Digester:
    """Computes digests with one project's secret."""

    secret: bytes

    @classmethod
    def of(cls, session: Session, project_id: str) -> Self:
        """Returns the digester of a project."""
        return cls(session.scalars(select(Project.secret).filter_by(id=project_id)).one())

    def digests(self, kind: Kind, values: Iterable[str | None]) -> Digests:
        """Returns a digest for each value, and zero for None."""
        keyed = hashlib.blake2b(key=self.secret, person=kind.encode(), digest_size=_TYPE.itemsize)

        def digest_of(value: str) -> bytes:
            digest = keyed.copy()
            digest.update(value.encode(errors="surrogatepass"))
            return digest.digest()

        return load(b"".join(_NOBODY if value is None else digest_of(value) for value in values))

    def text(self, kind: Kind, value: str) -> str:
        """Returns one value's digest in hexadecimal."""
        return self.digests(kind, [value]).tobytes().hex()

    def of_rows(self, dataset: PreparedDataset) -> bytes:
        """Returns the digests of every row, in the stored form that `RowDigests` reads."""
        return self._of_rows(dataset, np.ones(len(dataset), dtype=bool)).tobytes()

    def of_subjects(self, dataset: PreparedDataset) -> bytes:
        """Returns the digests of each row's subjects, or nothing if the dataset names none."""
        encoded = pa.concat_arrays(dataset.people).dictionary_encode()
        if not len(encoded.dictionary):
            return b""
        distinct = self.digests("subject", [*encoded.dictionary.to_pylist(), None])
        by_column = distinct[np.asarray(encoded.indices.fill_null(-1))].reshape(-1, len(dataset))
        return bytes(by_column.T.tobytes())

    def of_names(self, names: Iterable[str], kind: Kind = "subject") -> Digests:
        """Returns the digests that find these people, also in what an earlier release stored."""
        return self.digests(kind, (each for name in names for each in spellings(name)))

    def among(self, names: Iterable[str], known: Digests) -> Mask:
        """Tells for each name whether `known` has one of its `of_names` digests."""
        each = list(map(spellings, names))
        wanted = self.digests("subject", (spelling for own in each for spelling in own))
        name_of = np.repeat(np.arange(len(each)), np.fromiter(map(len, each), int))
        return np.isin(np.arange(len(each)), name_of[np.isin(wanted, known)])

    def _of_rows(self, dataset: PreparedDataset, rows: Mask) -> Digests:
        """Returns the digests of each chosen row's id, subject and content."""
        digests, start, done = np.empty((rows.sum(), 3), dtype=_TYPE), 0, 0
        for batch in dataset.batches("id", "subject", "label", "fingerprint"):
            chosen = batch.filter(rows[start : start + len(batch)])
            ids, subjects, *content = (column.to_pylist() for column in chosen.columns)
            contents = (f"{s}\0{y}\0{f}" for s, y, f in zip(subjects, *content, strict=True))
            own = digests[done : done + len(chosen)]
            own[:, 0], own[:, 1] = self.digests("id", ids), self.digests("subject", subjects)
            own[:, 2] = self.digests("content", contents)
            start, done = start + len(batch), done + len(chosen)
        return digests

    def of_request(
        self, dataset: PreparedDataset, rule: ForgetRule, rows: Mask, *, by_position: bool
    ) -> bytes:
        """Returns the set of digests that finds a request's rows in linked datasets.

        It includes what the rule names and this dataset lacks, since a later dataset may hold it.
        Where ids are only positions, another dataset may give them to other people. Unless the rule
        names it, such an id counts only together with its row's content.
        """
        subjects = list(map(person_id, rule.subjects or []))
        ids, _, contents = self._of_rows(dataset, rows).T
        present = distinct_in(dataset.people, rows)
        digests = [
            ids ^ contents if by_position else ids,
            contents,
            self.digests("id", rule.ids or []),
            self.digests("subject", subjects or _taken_whole(dataset, rule, rows)),
            self.digests("concerned", [*present, *subjects]),
            self.digests("matched", present if set(subjects) - set(present) else []),
        ]
        return np.unique(np.concatenate(digests)).tobytes()


def ids_are_positions(dataset: PreparedDataset) -> bool:
    """Tells whether the ids are only row positions. Valid only until a purge leaves gaps."""
    if any(column.role == "id" for column in dataset.summary.columns):
        return False
    return dataset.summary.ids_from_index or dataset.training_ids_are_positions()


def distinct_in(columns: Iterable[pa.Array], rows: Mask | None = None) -> list[str]:
    """Returns the distinct non-null values of some columns, in these rows or in all."""
    chosen = [column if rows is None else column.filter(rows) for column in columns]
    values: list[str] = pa.concat_arrays(chosen).drop_null().unique().to_pylist()
    return values


def only_in(dataset: PreparedDataset, rows: Mask) -> list[Mask]:
    """Tells, for each subject column and row, whether all of that person's rows are in `rows`."""
    encoded = pa.concat_arrays(dataset.people).dictionary_encode()
    codes = np.asarray(encoded.indices.fill_null(-1)).reshape(-1, len(dataset))
    return list((codes >= 0) & ~np.isin(codes, codes[:, ~rows]))


def _taken_whole(dataset: PreparedDataset, rule: ForgetRule, rows: Mask) -> list[str]:
    """Returns the people whom a rule of `classes` or `where` removes altogether.

    Someone whose rows all go only because they share them with another such person is not meant.
    """
    if rule.ids or not (rows := people_in(dataset, rule, rows)).any():
        return []
    whole = list(zip(dataset.people, only_in(dataset, rows), strict=True))
    if len(whole) == 1:
        return distinct_in(dataset.people, rows)
    cells = (pc.if_else(is_whole, ids, None).filter(rows).to_pylist() for ids, is_whole in whole)
    parties = (set(row) - {None} for row in zip(*cells, strict=True))
    return [alone.pop() for alone in parties if len(alone) == 1]


def people_in(dataset: PreparedDataset, rule: ForgetRule, rows: Mask) -> Mask:
    """Returns the rows of a deletion that bind other models too.

    A region binds them only where it is someone's whole data. A class is no person, unless the
    classes are the subjects.
    """
    if rule.ids or rule.subjects:
        return rows
    if rule.classes and not classes_are_subjects(dataset.subject_codes, dataset.targets):
        return np.zeros_like(rows)
    return np.asarray(np.any(only_in(dataset, rows), axis=0))


def classes_are_subjects(subjects: Index, targets: Index) -> bool:
    """Tells whether each class has one subject, and each subject one class."""
    if targets.ndim != 1:
        return False
    pairs = np.unique(np.stack([subjects, targets]), axis=1)
    return bool(pairs.shape[1] == len(np.unique(subjects)) == len(np.unique(targets)))


class DigestIndex:
    """Finds rows by the digests in any of some columns.

    It scans them for the first few questions, and then sorts them, so that many cost little more.
    """

    def __init__(self, *columns: Digests) -> None:
        self._digests = np.concatenate(columns)
        self._rows = max(1, len(columns[0]))
        self._scans_left = _SCANS_BEFORE_SORTING

    @cached_property
    def _sorted(self) -> tuple[Index, Digests]:
        order = np.argsort(self._digests)
        return order, self._digests[order]

    def find(self, wanted: Digests) -> Index:
        """Returns the positions of the rows that have one of these digests, each once."""
        wanted = wanted[wanted != 0]
        if self._scans_left:
            self._scans_left -= 1
            return np.unique(np.flatnonzero(np.isin(self._digests, wanted)) % self._rows)
        order, digests = self._sorted
        end = np.searchsorted(digests, wanted, "right")
        sizes = end - np.searchsorted(digests, wanted)
        if not sizes.any():
            return order[:0]
        places = np.repeat(end - np.cumsum(sizes), sizes) + np.arange(sizes.sum())
        return np.unique(order[places] % self._rows)


class RowDigests:
    """The digests of a dataset's rows, which match requests made on a linked dataset."""

    def __init__(self, stored: bytes) -> None:
        self._digests = load(stored).reshape(-1, 3)
        self._ids, self._subjects, self._contents = self._digests.T

    @cached_property
    def _by_id(self) -> DigestIndex:
        return DigestIndex(self._ids, self._ids ^ self._contents, self._subjects)

    @cached_property
    def _by_content(self) -> DigestIndex:
        return DigestIndex(self._contents, self._subjects)

    def matching(self, request: bytes | None, *, same_ids: bool) -> Mask:
        """Returns the rows that match a request by subject, and by id (`same_ids`) or content."""
        mask = np.zeros(len(self._digests), dtype=bool)
        mask[(self._by_id if same_ids else self._by_content).find(load(request))] = True
        return mask

    def keeps_ids_of(self, earlier: Self) -> bool | None:
        """Tells whether the rows that both datasets hold have the same ids. None if none do."""
        shared = np.isin(earlier._contents, self._contents)
        in_place = np.isin(earlier._ids ^ earlier._contents, self._ids ^ self._contents)
        return bool(in_place[shared].all()) if shared.any() else None

    def without(self, drop: Mask) -> bytes:
        """Returns the stored form without the dropped rows."""
        return self._digests[~drop].tobytes()


def of_people(digester: Digester, names: list[str]) -> Digests:
    """Returns the digests that find these people in datasets and in deletions."""
    return np.union1d(digester.of_names(names), digester.of_names(names, "concerned"))
