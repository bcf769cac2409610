"""Finds ids that differ from a person's only in letter case or leading zeros, from digests."""

from collections.abc import Iterable, Sequence
from datetime import datetime

import numpy as np

from unlearnd.contracts.people import NearMatchAnswer
from unlearnd.core.identity.digests import Digester, DigestIndex, Digests, load
from unlearnd.data.people import near_key, person_id
from unlearnd.store.db.tables import Dataset, Json, SubjectRequest, utc_now


def keys_of(digester: Digester, names: Iterable[str]) -> Digests:
    """Returns the digest of each name's `near_key`."""
    return digester.digests("subject", (near_key(person_id(name)) for name in names))


def pairs_of(digester: Digester, people: Iterable[str]) -> bytes:
    """Returns a dataset's `near_digests`, given its distinct `person_id`s."""
    keys = {person: key for person in people if (key := near_key(person)) != person}
    columns = [digester.digests("subject", keys), digester.digests("subject", keys.values())]
    return np.stack(columns, axis=1).tobytes()


class NearKeys:
    """The near keys of everyone in some datasets. Whoever is not listed is their own key."""

    def __init__(self, datasets: Sequence[Dataset]) -> None:
        stored = b"".join(dataset.near_digests or b"" for dataset in datasets)
        self._people, self._keys = load(stored).reshape(-1, 2).T
        self._by_person = DigestIndex(self._people)
        self._by_key = DigestIndex(self._keys)

    def of(self, people: Digests) -> Digests:
        """Returns digests that include the near keys of these people."""
        return np.concatenate([people, self._keys[self._by_person.find(people)]])

    def alike(self, people: Digests, keys: Digests) -> Digests:
        """Returns digests that include everyone else who has these people's keys, or `keys`."""
        keys = np.concatenate([keys, self.of(people)])
        return np.setdiff1d(np.concatenate([keys, self._people[self._by_key.find(keys)]]), people)


def answered(
    answers: list[Json] | None, answer: NearMatchAnswer, after: datetime | None = None
) -> Digests:
    """Returns the near matches that got this answer, among a request's `near_answers`."""
    own = (each for each in answers or () if each["answer"] == answer)
    since = (each for each in own if after is None or datetime.fromisoformat(each["at"]) > after)
    return load(b"".join(bytes.fromhex(each["people"]) for each in since))


def counts(request: SubjectRequest) -> dict[NearMatchAnswer, int]:
    """Counts a request's near matches by their answer."""
    answers = {each["answer"] for each in request.near_answers or ()}
    return {answer: len(answered(request.near_answers, answer)) for answer in sorted(answers)}


def record_answer(
    request: SubjectRequest, found: Digests, answer: NearMatchAnswer, keys: NearKeys
) -> None:
    """Stores the answer to some near matches. Included ones become people of the request."""
    entry = {"answer": answer, "at": utc_now().isoformat(), "people": found.tobytes().hex()}
    request.near_answers = [*(request.near_answers or ()), entry]
    if answer == "include":
        request.digests = np.union1d(load(request.digests), found).tobytes()
        matched = set(np.flatnonzero(np.isin(load(request.near_digests), keys.of(found))).tolist())
        request.not_found_at = [at for at in request.not_found_at if at not in matched]
