"""Reduces a forget rule to rows, counts and keyed digests. The rule's own text is never stored."""

import hmac
import json
from dataclasses import dataclass
from typing import Self

import numpy as np

from unlearnd.contracts.requests import ForgetRule
from unlearnd.core.identity.digests import Digester, Digests, people_in
from unlearnd.core.identity.linked_datasets import DatasetRows
from unlearnd.data.arrays import Mask, pack
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.selection import rules
from unlearnd.store.db.tables import Json


def without_rule(request: Json) -> Json:
    """Returns the body of a request without its forget rule."""
    return {name: value for name, value in request.items() if name != "forget"}


@dataclass(frozen=True)
class Intake:
    """What is stored of a deletion request in place of its rule."""

    matches: Json
    """The fields of the report's `forget` that need the rule."""
    selection: bytes
    """The selected rows, packed."""
    training_rows: int
    digests: bytes
    people: bytes
    """The selected rows that bind other models too, packed."""

    @classmethod
    def of(
        cls,
        digester: Digester,
        dataset: PreparedDataset,
        rule: ForgetRule,
        selection: rules.Selection,
        *,
        by_position: bool,
        purged_rows: int = 0,
    ) -> Self:
        """Computes the counts, digests and binding rows of a resolved rule."""
        rows = selection.rows
        matches = {
            "held_out_only": selection.held_out_only,
            "not_found": len(selection.unmatched),
            "purged_rows": purged_rows,
            "digest": _digest(digester, dataset, rows),
        }
        people = pack(people_in(dataset, rule, rows))
        digests = digester.of_request(dataset, rule, rows, by_position=by_position)
        return cls(matches, pack(rows), int((rows & dataset.train).sum()), digests, people)

    @classmethod
    def of_people(cls, digester: Digester, rows: DatasetRows, people: Digests) -> Self:
        """Computes the same for all of a dataset's rows that belong to these people."""
        everything = rows.mask_of(rows.positions_of(people))
        own = everything[: rows.count]
        present = np.intersect1d(rows.people_in(own), people)
        matches = {
            "held_out_only": len(np.setdiff1d(present, rows.people_in(own & rows.train))),
            "not_found": 0,
            "purged_rows": int((everything & rows.all_train)[rows.count :].sum()),
            "digest": hmac.new(digester.secret, present.tobytes(), "sha256").hexdigest(),
        }
        return cls(
            matches, pack(everything), int((own & rows.train).sum()), present.tobytes(), pack(own)
        )


def _digest(digester: Digester, dataset: PreparedDataset, rows: Mask) -> str:
    ids = sorted(dataset.column("id").take(np.flatnonzero(rows)).to_pylist())
    return hmac.new(digester.secret, json.dumps(ids).encode(), "sha256").hexdigest()
