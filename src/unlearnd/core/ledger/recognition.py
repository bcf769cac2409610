"""Recognises known weights in an upload or an `init`, by the digests of their tensors.

A match is all of a version's tensors, or any one that its training is known to have moved. A frozen
backbone that two models share is no match.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from unlearnd.data.arrays import TENSOR
from unlearnd.store.db.tables import Exposure, File, Model, Version

_LEAST_SIZE = 8  # a smaller tensor may be equal by chance, once it is rounded
_LONGEST_VECTOR = 2**18  # a fingerprint has only the sizes of tensors, and not their shapes


@dataclass(frozen=True)
class Match:
    """The known weights that were found in a file."""

    parents: list[Exposure] = field(default_factory=list)
    is_copy: bool = False
    """Whether the file holds just the weights of its parents, which are then all equal."""


def _tensors(stored: bytes | None) -> NDArray[Any]:
    return np.frombuffer(stored or b"", TENSOR)


def _digests(stored: bytes | None, precision: int = 0) -> set[int]:
    return set(_tensors(stored)["digests"][:, precision].tolist())


def has_other_matrix(ours: bytes | None, theirs: bytes | None) -> bool:
    """Tells whether a fingerprint is sure to have a matrix that another lacks, even in float16."""
    if not theirs:
        return False
    tensors = _tensors(ours)
    matrices = tensors[tensors["size"] > _LONGEST_VECTOR]
    return not _digests(theirs, 1).issuperset(matrices["digests"][:, 1].tolist())


def originals_of(session: Session, weights: Exposure) -> list[Exposure]:
    """Returns the earlier versions of which an upload is a copy, in any precision."""
    numbers = weights.parents if weights.origin == "uploaded" and weights.tensors else []
    return [
        parent
        for parent in (session.get_one(Exposure, number) for number in numbers)
        if any(_digests(parent.tensors, at) == _digests(weights.tensors, at) for at in range(3))
    ]


def _without_corrected(copies: list[Exposure]) -> list[Exposure]:
    """Leaves out the uploads that were sent again, with the attestation that they lacked."""
    return [
        each
        for each in copies
        if each.origin != "uploaded"
        or not any(
            c.attest and c.attest < each.created_at and each.seq in c.parents for c in copies
        )
    ]


class KnownWeights:
    """The fingerprints of every version that a project has ever had."""

    def __init__(self, session: Session, project_id: str) -> None:
        self._session = session
        self.project_id = project_id
        own = select(Exposure).join(Exposure.model).where(Model.project_id == project_id)
        own = own.where(Exposure.replays.is_(None)).options(undefer(Exposure.tensors))
        self.versions = session.scalars(own.order_by(Exposure.seq)).all()

    def match(self, tensors: bytes | None, sha256: str, before: Exposure | None = None) -> Match:
        """Finds known weights in a file, from all versions or from those older than `before`."""
        known = [e for e in self.versions if before is None or e.seq < before.seq]
        for precision in range(3):  # the finest first, which tells close versions apart
            given = _digests(tensors, precision)
            if given and (same := [e for e in known if _digests(e.tensors, precision) == given]):
                return Match(_without_corrected(same), is_copy=True)
        if same := [e for e in self._with_digest(sha256) if e in known and not e.tensors]:
            return Match(same, is_copy=True)
        everything = set(_tensors(tensors)["digests"].ravel().tolist())
        whole = [
            e for e in known if e.tensors and self._found(_tensors(e.tensors), everything).all()
        ]
        return Match(list(dict.fromkeys([*whole, *self._by_moved_tensors(known, everything)])))

    def update_inits(self) -> bool:
        """Matches every `init` against the known weights, and tells whether that found any anew."""
        inits = select(File).filter_by(project_id=self.project_id).where(File.tensors.is_not(None))
        has_changed = False
        for file in self._session.scalars(inits.options(undefer(File.tensors))).all():
            found = self.match(file.tensors, file.sha256)
            # What was made from the file is no ancestor of it, and a later copy adds nothing.
            parents = [each.seq for each in found.parents if each.init != file.id]
            if file.copy_of is None and (new := set(parents) - set(file.ancestors or ())):
                file.ancestors = (
                    parents[:1] if found.is_copy else sorted(new.union(file.ancestors or ()))
                )
                file.copy_of = parents[0] if found.is_copy else None
                has_changed = True
        return has_changed

    @staticmethod
    def _found(tensors: NDArray[Any], given: set[int]) -> NDArray[np.bool_]:
        return np.array([not given.isdisjoint(own) for own in tensors["digests"].tolist()], bool)

    def _with_digest(self, sha256: str) -> Iterable[Exposure]:
        """Finds versions by the digest of their file, for those purged before they had tensors."""
        uploaded = (Version.number == 1) & Model.checkpoint_id.in_(
            select(File.id).filter_by(sha256=sha256)
        )
        query = select(Exposure).join(Exposure.model).join(Exposure.published)
        return self._session.scalars(query.where((Version.sha256 == sha256) | uploaded))

    def _by_moved_tensors(self, known: list[Exposure], given: set[int]) -> list[Exposure]:
        """For each trained tensor that the file has, returns each model's last version with it."""
        moved: defaultdict[str, set[int]] = defaultdict(set)
        last: dict[tuple[str, int], Exposure] = {}
        for each in known:
            tensors = _tensors(each.tensors)
            tensors = tensors[tensors["size"] >= _LEAST_SIZE]
            if shared := set(tensors["digests"][self._found(tensors, given), 0].tolist()):
                moved[each.model_id] |= shared - self._unmoved(each)
                last |= {(each.model_id, digest): each for digest in shared & moved[each.model_id]}
        return list(last.values())

    def _unmoved(self, weights: Exposure) -> set[int]:
        """Returns the digests that the weights began from. If those are unknown, all their own."""
        start = None
        if weights.origin != "uploaded" and weights.parents:
            parent = self._session.get_one(Exposure, weights.parents[0])
            if parent.replays:  # no file is matched against a stage, so its moves count here
                return self._unmoved(parent)
            start = parent.tensors
        elif weights.init:
            start = self._session.scalar(select(File.tensors).filter_by(id=weights.init))
        elif weights.origin == "trained":
            return set()
        return set(_tensors(start or weights.tensors)["digests"].ravel().tolist())
