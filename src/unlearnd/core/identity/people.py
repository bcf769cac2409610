"""People as the ledger is asked about them. An id means a person only within a population."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from unlearnd.core.identity.digests import Digests, load
from unlearnd.core.identity.linked_datasets import DatasetRows
from unlearnd.data.arrays import Index
from unlearnd.store.db.tables import SubjectRequest


@dataclass(frozen=True)
class People:
    """One person or several."""

    digests: Digests
    populations: Collection[str | None]
    are_excluded: bool = True
    """Whether all their rows are to go. If not, a deletion may still ask for some."""

    @classmethod
    def of(cls, request: SubjectRequest) -> Self:
        """Returns the people of a request."""
        return cls(load(request.digests), [request.population], request.status != "withdrawn")

    def rows_in(self, rows: DatasetRows) -> Index:
        """Returns the positions of their rows in a dataset, gone or not."""
        if rows.dataset.population not in self.populations:
            return np.empty(0, np.int64)
        return rows.positions_of(self.digests)
