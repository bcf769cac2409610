"""Brings stored digests of a spelling under the digest of the person.

Release c75221a digested an id as it was written. The name is not stored, so that can only be undone
once a dataset shows the spelling.
"""

from collections.abc import Iterable

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.core.identity.digests import Digester, DigestIndex, Digests, Kind, load
from unlearnd.data.people import person_id, spellings
from unlearnd.store.catalog import lock_requests
from unlearnd.store.db.tables import Dataset, Deletion, Job, SubjectRequest


def pairs_of(digester: Digester, written: Iterable[str]) -> Digests:
    """Returns a row for each other spelling of these ids: its digest, and then the person's."""
    seen = {text: person_id(text) for text in written}
    likely = {old: new for text, new in seen.items() for old in spellings(text) if old != new}
    seen = {old: new for old, new in seen.items() if old != new}
    kinds: dict[Kind, dict[str, str]] = {"subject": likely, "concerned": seen, "matched": seen}
    return np.concatenate(
        [
            np.stack([digester.digests(kind, ids), digester.digests(kind, ids.values())], axis=1)
            for kind, ids in kinds.items()
        ]
    )


def respell(session: Session, project_id: str, pairs: Digests) -> bool:
    """Applies `pairs_of` to requests, deletions and purged rows. Tells whether any changed."""
    if not len(pairs):
        return False
    old, new = pairs.T
    index = DigestIndex(old)

    def lacking(stored: bytes | None) -> Digests:
        found = new[index.find(load(stored))]
        return np.setdiff1d(found, load(stored)) if len(found) else found

    requests = select(SubjectRequest.seq, SubjectRequest.digests).filter_by(project_id=project_id)
    deletions = select(Deletion.job_id, Deletion.digests).join(Deletion.job)
    outdated = [
        session.get_one(table, key)
        for table, query in (
            (SubjectRequest, requests),
            (Deletion, deletions.where(Job.project_id == project_id)),
        )
        for key, stored in session.execute(query).all()
        if len(lacking(stored))
    ]
    if outdated:
        lock_requests(session, project_id)
    for each in outdated:
        assert isinstance(each, SubjectRequest | Deletion)
        session.refresh(each, ["digests"])
        each.digests = np.union1d(load(each.digests), lacking(each.digests)).tobytes()

    has_changed = bool(outdated)
    for dataset in session.scalars(select(Dataset).filter_by(project_id=project_id)).all():
        for column in ("gone_subjects", "purged_digests", "purged_owners"):
            stored = load(getattr(dataset, column))
            if len(found := index.find(stored)):
                person_of = dict(pairs[found].tolist())
                people = [person_of.get(digest, digest) for digest in stored.tolist()]
                setattr(dataset, column, np.array(people, stored.dtype).tobytes())
                has_changed = True
    return has_changed
